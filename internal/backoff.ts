/** Exponential backoff between the attempts of one action. */
export interface Backoff {
  readonly firstMs: number;
  readonly maxMs: number;
  /** Shortens each delay by a random factor, so that competing retries spread out. */
  readonly jitter?: boolean;
}

/** The delay after `failureCount` failures. It doubles from `firstMs` up to `maxMs`. */
export function getBackoffMs(failureCount: number, { firstMs, maxMs, jitter }: Backoff): number {
  const delayMs = Math.min(firstMs * 2 ** (failureCount - 1), maxMs);
  return Math.ceil(jitter ? delayMs * Math.random() : delayMs);
}
