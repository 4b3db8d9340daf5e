// Tracks what this process has in flight on each store object, for `drain` and `close`, and so that the
// process never runs one id twice at once.

import { systemClock } from "../internal/clock.ts";
import { IdMap } from "../internal/id_map.ts";
import { checkInteger, checkNoOthers } from "../internal/validation.ts";
import { checkStore, type Claim, type Store, type StoredRecord } from "./types.ts";

/** Options of `drain` and of a store's `close`. */
export interface DrainOptions {
  /**
   * How long to wait for running handlers and pending writes.
   *
   * @default {30_000}
   */
  timeoutMs?: number;
}

/** An attempt that this process is running or recording. */
export interface LocalAttempt {
  readonly fingerprint: string;
  /** Whether another owner, or the attempt's own transaction, may have finished the record. */
  readonly mayBeFinished: boolean;
}

/**
 * The key of a claim's {@linkcode TrackedRequest}. A wrapper passes it on with the claim, which is how
 * the wrapped store learns of the request.
 */
export const TRACKED_REQUEST = Symbol("tracked request");

export type TrackedClaim = Claim & { readonly [TRACKED_REQUEST]?: TrackedRequest };

const trackers = new WeakMap<Store, InFlightTracker>();

export function getTracker(store: Store): InFlightTracker {
  let tracker = trackers.get(store);
  if (!tracker) {
    tracker = new InFlightTracker();
    trackers.set(store, tracker);
  }
  return tracker;
}

/**
 * Waits until every request and call that this process has in flight on `store`, directly or through a
 * wrapper, has ended and its record is written. Call it at shutdown, after the server has stopped and
 * before your own client or pool is closed. A store's `close` also drains.
 *
 * After `timeoutMs` (30 seconds by default) it resolves with `false`, and stops the retries of pending
 * writes, so that the process can exit.
 *
 * @example
 * ```ts
 * import { drain } from "@oncekey/idempotency";
 * import { openStore } from "@oncekey/idempotency/open";
 *
 * const store = await openStore("memory:");
 * // Serve, then stop the server.
 * if (!await drain(store)) console.error("Some outcomes were not recorded");
 * await store.close();
 * ```
 */
export function drain(
  store: Store,
  { timeoutMs = 30_000, ...others }: DrainOptions = {},
): Promise<boolean> {
  checkNoOthers(others);
  checkInteger("timeoutMs", timeoutMs, 0, 2 ** 31 - 1);
  return getTracker(checkStore(store)).waitUntilIdle(timeoutMs);
}

/** Drains `store`, unless the application's own `drain` has just timed out on the same work. */
export async function drainBeforeClose(store: Store, options?: DrainOptions): Promise<void> {
  if (!getTracker(store).hasDrainTimedOut) await drain(store, options);
}

export class InFlightTracker {
  /** The attempt that is running each id. */
  readonly runningAttempts = new IdMap<LocalAttempt>();
  /** How many drains have timed out. A write is retried only while this stays the same. */
  drainTimeoutCount = 0;
  /** Whether a drain has timed out since the latest request started. */
  hasDrainTimedOut = false;
  /** The trackers of a request whose store wraps no other. */
  readonly asList: readonly InFlightTracker[] = [this];
  readonly #idleListeners = new Set<() => void>();
  #activeCount = 0;

  /** Whether other work is in flight, for a caller that has counted its own. */
  get hasConcurrentWork(): boolean {
    return this.#activeCount > 1;
  }

  /** Counts work that `waitUntilIdle` waits for, until `decrement`. */
  increment(): void {
    this.#activeCount++;
    this.hasDrainTimedOut = false;
  }

  decrement(): void {
    this.#activeCount--;
    if (this.#activeCount > 0 || this.#idleListeners.size === 0) return;
    for (const listener of this.#idleListeners) listener();
  }

  /** Resolves with `true` once nothing is in flight, or with `false` after `timeoutMs`. */
  waitUntilIdle(timeoutMs: number): Promise<boolean> {
    if (this.#activeCount === 0) return Promise.resolve(true);
    return new Promise((resolve) => {
      const onIdle = (): void => {
        this.#idleListeners.delete(onIdle);
        timer.cancel();
        resolve(true);
      };
      const timer = systemClock.after(timeoutMs, () => {
        this.#idleListeners.delete(onIdle);
        this.drainTimeoutCount++;
        this.hasDrainTimedOut = true;
        resolve(false);
      });
      this.#idleListeners.add(onIdle);
    });
  }
}

/** One request, as counted by the store that it was given and by each store that this one wraps. */
export class TrackedRequest {
  /** Whether the latest `reserve` was replaced by a read. */
  wasIntercepted = false;
  #trackers: readonly InFlightTracker[];
  #referenceCount = 0;

  constructor(tracker: InFlightTracker) {
    this.#trackers = tracker.asList;
  }

  get drainTimeoutCount(): number {
    return this.#trackers.reduce((sum, tracker) => sum + tracker.drainTimeoutCount, 0);
  }

  /** Keeps the request in flight until the matching `release`. */
  retain(): void {
    this.#referenceCount++;
    if (this.#referenceCount > 1) return;
    for (const tracker of this.#trackers) tracker.increment();
  }

  release(): void {
    this.#referenceCount--;
    if (this.#referenceCount > 0) return;
    for (const tracker of this.#trackers) tracker.decrement();
  }

  /** The attempt that this process is running under `id`, on any of the request's stores. */
  findAttempt(id: string): LocalAttempt | undefined {
    for (const { runningAttempts } of this.#trackers) {
      const attempt = runningAttempts.get(id);
      if (attempt) return attempt;
    }
  }

  addAttempt(id: string, attempt: LocalAttempt): void {
    this.retain();
    for (const { runningAttempts } of this.#trackers) runningAttempts.set(id, attempt);
  }

  removeAttempt(id: string, attempt: LocalAttempt): void {
    for (const { runningAttempts } of this.#trackers) {
      if (runningAttempts.get(id) === attempt) runningAttempts.delete(id);
    }
    this.release();
  }

  /** Precedes a `reserve` on `store`, which the request may have reached through a wrapper. */
  enterStore(store: Store, claim: Claim): Promise<StoredRecord> | undefined {
    const tracker = getTracker(store);
    if (tracker === this.#trackers[0]) return undefined;
    if (!this.#trackers.includes(tracker)) {
      this.#trackers = [...this.#trackers, tracker];
      if (this.#referenceCount > 0) tracker.increment();
    }
    return this.interceptReserve(store, claim);
  }

  /**
   * If this process is running the id, returns the record to use instead of a `reserve` on `store`: a
   * store that has lost the record would grant the id again.
   */
  interceptReserve(store: Store, claim: Claim): Promise<StoredRecord> | undefined {
    const attempt = this.findAttempt(claim.id);
    this.wasIntercepted = attempt !== undefined;
    return attempt && readWithoutClaim(store, claim, attempt);
  }
}

/** The stored record if it decides the response, and otherwise one that yields `in_progress`. */
async function readWithoutClaim(
  store: Store,
  { id, fingerprint }: Claim,
  attempt: LocalAttempt,
): Promise<StoredRecord> {
  if (attempt.mayBeFinished || attempt.fingerprint !== fingerprint) {
    const record = await store.inspect(id);
    const isOtherPayload = record?.state === "running" && record.fingerprint !== fingerprint;
    if (record?.state === "finished" || isOtherPayload) return { ...record, lapsed: false };
  }
  return { state: "running", fingerprint, owner: "", attempt: 0, lapsed: false, result: "" };
}
