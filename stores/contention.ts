// The retry policy for an operation that had no effect because it conflicted with another one.

import { type Backoff, getBackoffMs } from "../internal/backoff.ts";
import { sleep } from "../internal/clock.ts";

/** A wrong expectation and a lost race are common. More conflicts than this indicate a lock. */
const IMMEDIATE_RETRY_COUNT = 2;
/** The delays add up to 1.3 s on average, which outlasts any lock but an open transaction's. */
export const MAX_ATTEMPTS = 20;
const BACKOFF: Backoff = { firstMs: 1, maxMs: 256, jitter: true };

/** Requests a retry. After `MAX_ATTEMPTS` attempts, the caller gets `cause` instead. */
export class ContentionError extends Error {
  constructor(cause: unknown) {
    super("The operation conflicted with another one", { cause });
  }
}

/** Waits before the next attempt, given the number of attempts so far. */
export async function waitBeforeRetry(attemptCount: number): Promise<void> {
  const failureCount = attemptCount - IMMEDIATE_RETRY_COUNT;
  if (failureCount > 0) await sleep(getBackoffMs(failureCount, BACKOFF));
}

/** Rethrows `error` unless it is a `ContentionError` and another attempt is allowed. */
export function throwUnlessRetryable(error: unknown, attemptCount: number): void {
  if (!(error instanceof ContentionError)) throw error;
  if (attemptCount === MAX_ATTEMPTS) throw error.cause;
}

/** Retries an operation other than a record's transition, which `SwapStore` retries in its own loop. */
export async function retryContention<T>(run: () => Promise<T>): Promise<T> {
  for (let attemptCount = 1;; attemptCount++) {
    try {
      return await run();
    } catch (error) {
      throwUnlessRetryable(error, attemptCount);
      await waitBeforeRetry(attemptCount);
    }
  }
}
