// Load shedding: the limits on what one process sends to, and holds for, one store.

import type { Clock, Timer } from "../internal/clock.ts";
import type { Store } from "../stores/types.ts";

/** No new attempt starts while the pending writes exceed either limit. Running ones add theirs. */
const MAX_PENDING_BYTES = 64 * 1024 * 1024;
const MAX_PENDING_WRITES = 16 * 1024;

/** The number of in-flight reservations from which they count as a queue. */
const MIN_QUEUE_LENGTH = 64;
/** A queue counts as a burst for this many ticks, each a hundredth of `storeTimeoutMs`. */
const BURST_TICKS = 10;
/** While the store does not respond, this many reservations are sent to detect its recovery. */
const PROBE_COUNT = 4;

const loads = new WeakMap<Store, StoreLoad>();

export function getStoreLoad(store: Store): StoreLoad {
  const load = loads.get(store) ?? new StoreLoad();
  loads.set(store, load);
  return load;
}

/** What all requests of this process know about the load on one store. */
export class StoreLoad {
  readonly reservations: ConcurrencyLimiter = new ConcurrencyLimiter();
  /** When this process last failed to reach the store. */
  unreachableAt = -Infinity;
  /** When the large write that the store most recently accepted was sent, and when it returned. */
  latestLargeWrite = { sentAt: -Infinity, returnedAt: -Infinity };
  /** The final writes that are being retried, and their total size. */
  pendingWriteCount = 0;
  pendingBytes = 0;
  /** The failed reservations that are being released in the background. */
  pendingReleaseCount = 0;

  get isOverBudget(): boolean {
    return this.pendingWriteCount >= MAX_PENDING_WRITES || this.pendingBytes >= MAX_PENDING_BYTES;
  }
}

/**
 * An adaptive limit on in-flight reservations. A burst is admitted whole. Once a queue has lasted for
 * `BURST_TICKS`, the limit is the number of replies in a recent third of `timeoutMs`: more calls would
 * only time out, and delay the others.
 */
class ConcurrencyLimiter {
  #inFlightCount = 0;
  /** The queue's age. Ticks are counted, so that a busy event loop is not taken for a slow store. */
  #tickCount = 0;
  #tickTimer: Timer | undefined;
  #rejectedAt = -Infinity;
  #windowEndsAt = 0;
  #replyCount = 0;
  #previousReplyCount = 0;

  /** Whether another reservation may be sent. If so, `release` must follow. */
  tryAcquire(clock: Clock, now: number, timeoutMs: number): boolean {
    this.#advanceWindow(now, timeoutMs);
    const limit = Math.max(PROBE_COUNT, this.#replyCount, this.#previousReplyCount);
    if (this.#tickCount === BURST_TICKS && this.#inFlightCount >= limit) {
      this.#rejectedAt = now;
      return false;
    }
    this.#inFlightCount++;
    const isQueue = this.#inFlightCount >= MIN_QUEUE_LENGTH;
    if (isQueue && !this.#tickTimer) this.#scheduleTick(clock, timeoutMs / 100);
    return true;
  }

  release(now: number, timeoutMs: number, hasReply: boolean): void {
    this.#inFlightCount--;
    this.#advanceWindow(now, timeoutMs);
    if (hasReply) this.#replyCount++;
  }

  #scheduleTick(clock: Clock, tickMs: number): void {
    this.#tickTimer = clock.after(tickMs, () => {
      this.#tickCount++;
      if (this.#tickCount < BURST_TICKS) this.#scheduleTick(clock, tickMs);
    });
  }

  #advanceWindow(now: number, timeoutMs: number): void {
    const windowMs = timeoutMs / 3;
    if (now >= this.#windowEndsAt) {
      this.#previousReplyCount = now < this.#windowEndsAt + windowMs ? this.#replyCount : 0;
      this.#replyCount = 0;
      this.#windowEndsAt = now + windowMs;
    }
    // The limit stays while requests are being rejected, or they would flood the store again.
    const hasQueueEnded = this.#inFlightCount < MIN_QUEUE_LENGTH &&
      now - this.#rejectedAt > windowMs;
    if (this.#tickTimer && hasQueueEnded) {
      this.#tickTimer.cancel();
      this.#tickTimer = undefined;
      this.#tickCount = 0;
    }
  }
}
