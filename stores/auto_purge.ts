import { toStoreError } from "./errors.ts";
import type { Store } from "./types.ts";

const BATCH_SIZE = 1000;
const INTERVAL_MS = 60_000;
/** After a full batch, the delay is this multiple of the batch's duration: a duty cycle of 5%. */
const BACKLOG_DELAY_FACTOR = 19;

/**
 * Returns a function that purges one batch of expired records if one is due. A store calls it on each
 * `reserve`, so purging needs no timer and keeps no idle process alive.
 */
export function createAutoPurger(store: Pick<Store, "purge">): () => void {
  let dueAt = 0;
  return () => {
    const startedAt = performance.now();
    if (startedAt < dueAt) return;
    dueAt = startedAt + INTERVAL_MS;
    store.purge(BATCH_SIZE).then((purgedCount) => {
      const now = performance.now();
      if (purgedCount === BATCH_SIZE) dueAt = now + (now - startedAt) * BACKLOG_DELAY_FACTOR;
    }, (error) => {
      const { code, message } = toStoreError(error);
      if (code !== "closed") console.error(`oncekey: cannot purge expired records: ${message}`);
    });
  };
}
