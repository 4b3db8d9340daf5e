// Iterates over all of a store's records without starving the application.

import { sleep } from "../internal/clock.ts";
import type { Store } from "../stores/types.ts";

/** A process that waits for SQLite's write lock polls more often than this, so it gets the lock. */
const MIN_PAUSE_MS = 5;
/** A slow batch may only have been waiting for a lock or for its consumer. */
const MAX_PAUSE_MS = 1000;

/**
 * Pauses after each batch for `pauseRatio` times the time spent fetching and processing it, so a busy
 * store gets longer pauses. With the default ratio, a scan uses at most a quarter of one core.
 */
export async function* throttle<T>(batches: AsyncIterable<T>, pauseRatio = 3): AsyncGenerator<T> {
  let startedAt = performance.now();
  for await (const batch of batches) {
    yield batch;
    const pauseMs = (performance.now() - startedAt) * pauseRatio;
    // The time of a very short batch is carried over to the next one.
    if (pauseMs < MIN_PAUSE_MS) continue;
    await sleep(Math.min(pauseMs, MAX_PAUSE_MS));
    startedAt = performance.now();
  }
}

/** Deletes expired records until none is left, and yields the count of each batch. */
export async function* purgeInBatches(store: Store, batchSize: number): AsyncGenerator<number> {
  for (let count = batchSize; count >= batchSize;) {
    count = await store.purge(batchSize);
    yield count;
  }
}
