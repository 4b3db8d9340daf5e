// The transitions of a record, as pure functions. Every rule about grace periods, bound keys and erased
// records is here. The Postgres functions that write inside a transaction repeat a few of them in SQL.

import { decodeFlags, encodeFlags, type Flags } from "../formats/flags.ts";
import { encodeEntry, ERASED_JOURNAL } from "../formats/journal.ts";
import { createCorruptError } from "./errors.ts";
import {
  type Changes,
  type Claim,
  type Draft,
  isRunningUnder,
  type Lease,
  type StoredRecord,
} from "./types.ts";

/** A transition's decision to write `draft`, as opposed to returning a result. */
export class Write {
  readonly draft: Draft;

  constructor(draft: Draft) {
    this.draft = draft;
  }
}

/** Who writes a draft, and for how long. */
type Writer = Pick<Claim, "fingerprint" | "owner" | "leaseMs" | "retentionMs">;

/** The optional parts of a draft. */
type RecordOverrides =
  & Pick<Flags, "bound" | "erased">
  & Partial<Pick<StoredRecord, "result" | "progress" | "labels">>;

/** The assumed lease of a record of format version 1, which does not store its duration. */
const DEFAULT_LEASE_MS = 30_000;

/** Decodes the flags of the record under `id`, or throws a `StoreError` with the code `corrupt`. */
export function readFlags(id: string, record: StoredRecord): Flags {
  const flags = decodeFlags(record.marks);
  if (!flags) throw createCorruptError(id);
  return flags;
}

/** A grace period lasts half of the owner's lease, in which a live owner renews twice. */
export function getGracePeriodMs(flags: Flags, fallbackLeaseMs = DEFAULT_LEASE_MS): number {
  return Math.ceil((flags.leaseMs ?? fallbackLeaseMs) / 2);
}

/** Whether the key is used and has nothing to replay. A live attempt is still in progress. */
export function isErased(id: string, record: StoredRecord): boolean {
  const isLive = record.state === "running" && !record.lapsed;
  return record.result === "" && !isLive && readFlags(id, record).erased === true;
}

/**
 * One method for each write of the `Store` contract. Each takes the current record, and returns either
 * the call's result or a `Write`. `previousDraft` is the draft of the same call's previous `Write`.
 */
export class StateMachine {
  readonly #isResumable: boolean;

  /** Without `isResumable`, records have no flags, journal or labels. */
  constructor(isResumable: boolean) {
    this.#isResumable = isResumable;
  }

  reserve(claim: Claim, record: StoredRecord | undefined): StoredRecord | Write {
    if (!record) return this.#grant(claim, undefined, false);
    // The claim's own token means that its swap has succeeded, or that it was resent or released.
    if (record.owner === claim.owner || record.state === "finished") return record;

    const flags = readFlags(claim.id, record);
    const isSamePayload = record.fingerprint === claim.fingerprint;
    if (flags.erased) return record;
    if (record.state === "free") {
      if (claim.stopsAtProgress && record.progress) return record;
      return flags.bound && !isSamePayload ? record : this.#grant(claim, record, flags.bound);
    }
    if (!record.lapsed || !isSamePayload) return record;

    const isSameGracePeriod = (claim.afterNotice ?? flags.graceToken) === flags.graceToken;
    if (claim.takeover && isSameGracePeriod) return this.#grant(claim, record, true);
    if (!claim.givesNotice || !this.#isResumable || flags.graceToken === claim.owner) return record;

    const { leaseMs, marks } = planGracePeriod(flags, claim.owner, claim.leaseMs);
    const { progress, labels } = record;
    const writer = { ...record, leaseMs, retentionMs: claim.retentionMs };
    const extended = this.#createDraft("running", writer, record.attempt, { progress, labels });
    return new Write({ ...extended, marks });
  }

  renew(lease: Lease, record: StoredRecord | undefined, previousDraft?: Draft): boolean | Write {
    if (!record || !isRunningUnder(record, lease)) return false;
    // The swap wrote nothing if the lease is still expired, if `attempt` differs (a resent reserve has
    // acquired the key again) or if `marks` differ (a grace period has started).
    const isRenewed = record.attempt === previousDraft?.attempt &&
      record.marks === previousDraft.marks &&
      !record.lapsed;
    if (isRenewed) return true;
    const { bound, erased } = readFlags(lease.id, record);
    const overrides = { bound: bound || lease.bound, erased };
    return new Write(this.#createDraft("running", lease, record.attempt, overrides));
  }

  complete(lease: Lease, result: string, record: StoredRecord | undefined): boolean | Write {
    if (record && !isRunningUnder(record, lease)) {
      return record.state === "finished" && record.owner === lease.owner;
    }
    const progress = lease.keepsProgress ? undefined : "";
    const overrides = record && readFlags(lease.id, record).erased
      ? { erased: true, progress: "" }
      : { result, progress, labels: record ? undefined : lease.labels };
    return new Write(this.#createDraft("finished", lease, (record ?? lease).attempt, overrides));
  }

  release(
    lease: Lease,
    record: StoredRecord | undefined,
  ): "released" | "finished" | "lost" | Write {
    if (!record) return this.#free(lease, lease.attempt, { bound: lease.bound });
    const isOwn = record.owner === lease.owner;
    if (isOwn && record.state === "finished") return "finished";
    if (isOwn && record.state === "free") return "released";

    // A release of attempt 0 takes a free record over, so that its own delayed reserve is rejected.
    const isFencingReserve = record.state === "free" && lease.attempt === 0;
    if (!isOwn && !isFencingReserve) return "lost";
    const flags = readFlags(lease.id, record);
    const bound = flags.bound || lease.bound;
    if (flags.erased && !isOwn) return "lost";
    // An unbound attempt had no effect, so its erasure does not keep the key used.
    if (flags.erased) {
      return this.#free(lease, record.attempt, { bound, erased: bound, progress: "" });
    }
    // A key that is bound to another payload already rejects this owner's reserve.
    if (flags.bound && record.fingerprint !== lease.fingerprint) return "lost";
    return this.#free(lease, record.attempt, { bound });
  }

  /** Leaves a free record, because the previous owner's late `complete` would recreate an absent one. */
  forget(
    record: StoredRecord | undefined,
    { force, retentionMs }: { force: boolean; retentionMs: number },
  ): "forgotten" | "absent" | "running" | Write {
    if (!record) return "absent";
    if (record.state === "running" && !force) return "running";
    const writer = { ...record, leaseMs: 0, retentionMs };
    const draft = this.#createDraft("free", writer, record.attempt, { progress: "" });
    return record.state === "free" && record.marks === draft.marks ? "forgotten" : new Write(draft);
  }

  checkpoint(
    lease: Lease,
    entries: string,
    record: StoredRecord | undefined,
    previousDraft?: Draft,
  ): string | undefined | Write {
    if (!record || !isRunningUnder(record, lease)) return undefined;
    // Only a successful write proves that no transaction is still appending to the journal.
    if (record === previousDraft) return previousDraft.progress;
    const stored = record.progress ?? "";
    const { erased } = readFlags(lease.id, record);
    const progress = erased || stored.includes(entries) ? stored : stored + entries;
    const overrides = { bound: true, erased, progress };
    return new Write(this.#createDraft("running", lease, record.attempt, overrides));
  }

  /** The record as the owner of `lease` expects to find it. */
  buildExpectedRecord(lease: Lease, progress?: string): StoredRecord {
    return this.#createDraft("running", lease, lease.attempt, { bound: lease.bound, progress });
  }

  #grant(claim: Claim, record: StoredRecord | undefined, bound: boolean | undefined): Write {
    // A bound key is one operation, which keeps its labels if a process without labels resumes it.
    const labels = (bound && record?.labels) || (claim.labels ?? "");
    const overrides = { bound, progress: record?.progress ?? "", labels };
    return new Write(this.#createDraft("running", claim, (record?.attempt ?? 0) + 1, overrides));
  }

  #free(lease: Lease, attempt: number, overrides: RecordOverrides): Write {
    // The record of an unbound key only has to fence late writes, so it is kept for one lease. A store
    // without flags cannot distinguish such a key from one that was taken over.
    const isShortLived = this.#isResumable && !overrides.bound;
    const retentionMs = Math.min(isShortLived ? lease.leaseMs : Infinity, lease.retentionMs);
    return new Write(this.#createDraft("free", { ...lease, retentionMs }, attempt, overrides));
  }

  #createDraft(
    state: Draft["state"],
    writer: Writer,
    attempt: number,
    { bound, erased, result = "", progress, labels }: RecordOverrides,
  ): Draft {
    const { fingerprint, owner, retentionMs } = writer;
    const leaseMs = state === "running" ? writer.leaseMs : 0;
    const lapsed = false;
    if (!this.#isResumable) {
      return { state, fingerprint, owner, attempt, lapsed, result, leaseMs, retentionMs };
    }
    const marks = encodeFlags({ leaseMs, bound, erased });
    // deno-fmt-ignore
    return {
      state, fingerprint, owner, attempt, lapsed, result, leaseMs, retentionMs,
      marks, progress, labels,
    };
  }
}

/** The changes that extend an expired lease by a grace period, which `graceToken` identifies. */
export function planGracePeriod(
  flags: Flags,
  graceToken: string,
  fallbackLeaseMs?: number,
): { marks: string; leaseMs: number } {
  const marks = encodeFlags({ ...flags, graceToken });
  return { marks, leaseMs: getGracePeriodMs(flags, fallbackLeaseMs) };
}

/**
 * The changes that a step's transaction commits. Unlike `checkpoint`, it appends to an erased record
 * too, because the owner learns from the journal whether the transaction has committed.
 */
export function planTransactionalCheckpoint(
  { id, leaseMs }: Lease,
  entries: string,
  record: StoredRecord,
): Changes {
  const marks = encodeFlags({ ...readFlags(id, record), bound: true, graceToken: undefined });
  return { marks, leaseMs, progress: record.progress + entries };
}

/**
 * The next write that erases `record`. The last one clears `labels`, so that an interrupted erasure
 * finds the record again.
 *
 * A running record keeps `finishedSteps`, from which its owner learns that a step's transaction has
 * committed. `amend` does not compare the journal, and would drop a step that finished after the read.
 * So a first write only sets `token` as the grace token. Any write of the owner clears that token, and
 * thereby fails the second write.
 */
export function planErasure(
  record: StoredRecord,
  flags: Flags,
  { finishedSteps, token }: { finishedSteps: string[]; token: string },
): Changes {
  const isFree = record.state === "free";
  if (isFree && !flags.bound) return { labels: "" };
  if (record.state !== "running") {
    const marks = encodeFlags({ leaseMs: 0, bound: isFree, erased: true });
    return { fingerprint: "", result: "", progress: "", labels: "", marks };
  }

  const erased = { leaseMs: flags.leaseMs ?? DEFAULT_LEASE_MS, bound: flags.bound, erased: true };
  const leaseMs = record.lapsed ? 0 : erased.leaseMs;
  if (flags.graceToken !== token) {
    return { leaseMs, marks: encodeFlags({ ...erased, graceToken: token }) };
  }
  const entries = finishedSteps.map((name) => encodeEntry({ kind: "value", name, text: "" }));
  const progress = ERASED_JOURNAL + entries.join("");
  const fingerprint = record.lapsed ? "" : record.fingerprint;
  return { leaseMs, fingerprint, progress, labels: "", marks: encodeFlags(erased) };
}
