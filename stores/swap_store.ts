import {
  MAX_ATTEMPTS,
  retryContention,
  throwUnlessRetryable,
  waitBeforeRetry,
} from "./contention.ts";
import { createLockedError } from "./errors.ts";
import { TRACKED_REQUEST, type TrackedClaim } from "./in_flight.ts";
import { StateMachine, Write } from "./state_machine.ts";
import type {
  Changes,
  Claim,
  Draft,
  Expected,
  InspectedRecord,
  Lease,
  Store,
  StoredRecord,
} from "./types.ts";

/** Returns a call's result or a `Write`, given the current record and the previous `Write`'s draft. */
type Transition<T> = (
  record: StoredRecord | undefined,
  previousDraft: Draft | undefined,
) => T | Write;

/**
 * Implements the {@linkcode Store} contract on a compare-and-swap. A backend adds `swap`, `inspect`
 * and `purge`.
 *
 * Each call starts from the record that it expects, so it usually takes one swap. If the expectation is
 * wrong, the swap returns the actual record, and the transition is applied to that.
 */
export abstract class SwapStore implements Store {
  readonly #machine: StateMachine = new StateMachine(this instanceof ResumableStore);

  /**
   * Atomically writes `draft` if the record matches `expected` (`undefined`: absent or expired),
   * keeping its creation time. Returns the resulting record, whether or not it was written.
   */
  protected abstract swap(
    id: string,
    expected: Expected | undefined,
    draft: Draft,
  ): Promise<StoredRecord | undefined>;

  /** See {@linkcode Store.inspect}. */
  abstract inspect(id: string): Promise<InspectedRecord | undefined>;

  /** See {@linkcode Store.purge}. */
  abstract purge(limit?: number): Promise<number>;

  /** See {@linkcode Store.reserve}. */
  reserve(claim: Claim): Promise<StoredRecord> {
    return (claim as TrackedClaim)[TRACKED_REQUEST]?.enterStore(this, claim) ??
      this.#apply(claim.id, undefined, (record) => this.#machine.reserve(claim, record));
  }

  /** See {@linkcode Store.renew}. */
  renew(lease: Lease): Promise<boolean> {
    const expected = this.#machine.buildExpectedRecord(lease);
    return this.#apply(lease.id, expected, (...args) => this.#machine.renew(lease, ...args));
  }

  /** See {@linkcode Store.complete}. */
  complete(lease: Lease, result: string): Promise<boolean> {
    const expected = this.#machine.buildExpectedRecord(lease);
    return this.#apply(lease.id, expected, (found) => this.#machine.complete(lease, result, found));
  }

  /** See {@linkcode Store.release}. */
  release(lease: Lease): Promise<"released" | "finished" | "lost"> {
    const expected = this.#machine.buildExpectedRecord(lease);
    return this.#apply(lease.id, expected, (record) => this.#machine.release(lease, record));
  }

  /** See {@linkcode Store.forget}. */
  async forget(
    id: string,
    { force = false }: { force?: boolean } = {},
  ): Promise<"forgotten" | "absent" | "running"> {
    const found = await this.inspect(id);
    if (!found) return "absent";
    const options = { force, retentionMs: Math.ceil(found.expiresAt - found.createdAt) };
    return await this.#apply(id, found, (record) => this.#machine.forget(record, options));
  }

  /** Implements {@linkcode Store.checkpoint}, which only a {@linkcode ResumableStore} exposes. */
  protected appendProgress(
    lease: Lease,
    known: string,
    entries: string,
  ): Promise<string | undefined> {
    const machine = this.#machine;
    const expected = machine.buildExpectedRecord(lease, known);
    return this.#apply(
      lease.id,
      expected,
      (...args) => machine.checkpoint(lease, entries, ...args),
    );
  }

  /** Applies `transition` to `record`, and then to the result of each swap, until it writes no more. */
  async #apply<T>(
    id: string,
    record: StoredRecord | undefined,
    transition: Transition<T>,
  ): Promise<T> {
    let previousDraft: Draft | undefined;
    for (let swapCount = 0;; swapCount++) {
      const decision = transition(record, previousDraft);
      if (!(decision instanceof Write)) return decision;
      if (swapCount === MAX_ATTEMPTS) throw createLockedError(id);
      if (swapCount > 0) await waitBeforeRetry(swapCount);
      const { draft } = decision;
      try {
        record = await this.swap(id, record && toExpected(record, draft), draft);
        previousDraft = draft;
      } catch (error) {
        throwUnlessRetryable(error, swapCount + 1);
      }
    }
  }
}

/**
 * A {@linkcode SwapStore} whose backend also stores each record's `marks`, `progress` and `labels`,
 * and reports `lapsedForMs`. It supports grace periods, bound keys and steps. Its `swap` returns the
 * same `draft` object if it wrote it, and never otherwise.
 */
export abstract class ResumableStore extends SwapStore {
  /** See {@linkcode Store.checkpoint}. */
  checkpoint(lease: Lease, known: string, entries: string): Promise<string | undefined> {
    return this.appendProgress(lease, known, entries);
  }

  /** See {@linkcode Store.amend}. */
  async amend(id: string, seen: InspectedRecord, changes: Changes): Promise<boolean> {
    const { state, fingerprint, owner, attempt, lapsed, result, marks } = seen;
    const retentionMs = Math.ceil(seen.expiresAt - seen.leaseEndsAt);
    const unchanged = { state, fingerprint, owner, attempt, result, marks };
    const draft = { ...unchanged, lapsed: false, leaseMs: 0, retentionMs, ...changes };
    const expected = { state, owner, attempt, lapsed, marks };
    return await retryContention(() => this.swap(id, expected, draft)) === draft;
  }
}

/** What must not have changed since `record` was read, for `draft` to be valid. */
function toExpected(record: StoredRecord, draft: Draft): Expected {
  const { state, owner, attempt, lapsed, marks } = record;
  const extendsJournal = draft.state === "running" && draft.progress !== undefined;
  const progress = extendsJournal ? record.progress : undefined;
  return { state, owner, attempt, lapsed, marks, progress };
}
