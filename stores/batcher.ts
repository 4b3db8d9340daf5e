import process from "node:process";
import { setImmediate } from "node:timers";
import { systemClock } from "../internal/clock.ts";

/** A call in a batch, with the functions that settle its caller's promise. */
export interface BatchItem<Call, Result> {
  readonly call: Call;
  resolve(result: Result | Promise<Result>): void;
  reject(error: unknown): void;
}

export interface BatcherOptions<Call, Result> {
  /** Settles each item of `batch`. If it throws, the unsettled items are rejected with that error. */
  send(batch: BatchItem<Call, Result>[]): Promise<void>;
  /** The number of batches that may be pending at once. Further calls are queued. */
  maxConcurrency: number;
  countBytes(call: Call): number;
  /** After this long a batch stops counting towards `maxConcurrency`: its connection may be dead. */
  stallTimeoutMs?: number;
  /**
   * Whether a lone call, or a group of calls from one callback, is sent without waiting for the rest of
   * the event loop's iteration. It suits only a `send` that waits for I/O.
   */
  flushesEagerly?: boolean;
  /** A queue of up to this many calls is not split into concurrent batches. */
  minSplitCalls?: number;
}

const MAX_BATCH_CALLS = 256;
const MAX_BATCH_BYTES = 1024 * 1024;
const DEFAULT_MIN_SPLIT_CALLS = 24;
const MIN_EAGER_CALLS = 4;
const DEFAULT_STALL_TIMEOUT_MS = 250;

/** The options for large calls, which are slow and would otherwise occupy every connection. */
export const LARGE_BATCH_OPTIONS = { maxConcurrency: 1, stallTimeoutMs: 5000 };

/** Batches concurrent calls. A single call is sent in the same iteration of the event loop. */
export class Batcher<Call, Result> {
  readonly #options: BatcherOptions<Call, Result>;
  readonly #queue: BatchItem<Call, Result>[] = [];
  #freeSlotCount: number;
  #isFlushScheduled = false;
  #previousBatchSize = 1;

  constructor(options: BatcherOptions<Call, Result>) {
    this.#options = options;
    this.#freeSlotCount = options.maxConcurrency;
  }

  add(call: Call): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#queue.push({ call, resolve, reject });
      this.#scheduleFlush();
    });
  }

  #scheduleFlush(): void {
    if (this.#isFlushScheduled || this.#queue.length === 0 || this.#freeSlotCount === 0) return;
    this.#isFlushScheduled = true;
    if (this.#options.flushesEagerly) process.nextTick(this.#flushIfWorthwhile);
    else setImmediate(this.#flush);
  }

  /** Runs after the pending microtasks. A few calls under load wait for the rest of the iteration. */
  readonly #flushIfWorthwhile = (): void => {
    const isIdle = this.#freeSlotCount === this.#options.maxConcurrency &&
      this.#previousBatchSize === 1;
    if (isIdle || this.#queue.length >= MIN_EAGER_CALLS) this.#flush();
    else setImmediate(this.#flush);
  };

  readonly #flush = (): void => {
    this.#isFlushScheduled = false;
    const batch = this.#dequeueBatch();
    this.#previousBatchSize = batch.length;
    this.#sendBatch(batch);
    this.#scheduleFlush();
  };

  #dequeueBatch(): BatchItem<Call, Result>[] {
    // A long queue is split, so that the server runs one batch while this process handles another's results.
    const { minSplitCalls = DEFAULT_MIN_SPLIT_CALLS } = this.#options;
    const callsPerSlot = Math.max(this.#queue.length / this.#freeSlotCount, minSplitCalls);
    const maxCount = Math.min(this.#queue.length, callsPerSlot, MAX_BATCH_CALLS);
    let count = 0;
    for (let bytes = 0; count < maxCount && bytes < MAX_BATCH_BYTES; count++) {
      bytes += this.#options.countBytes(this.#queue[count]!.call);
    }
    return this.#queue.splice(0, count);
  }

  async #sendBatch(batch: BatchItem<Call, Result>[]): Promise<void> {
    let hasSlot = true;
    const releaseSlot = (): void => {
      if (hasSlot) this.#freeSlotCount++;
      hasSlot = false;
      this.#scheduleFlush();
    };
    this.#freeSlotCount--;
    const { stallTimeoutMs = DEFAULT_STALL_TIMEOUT_MS } = this.#options;
    const stallTimer = systemClock.after(stallTimeoutMs, releaseSlot);
    try {
      await this.#options.send(batch);
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
    stallTimer.cancel();
    releaseSlot();
  }
}
