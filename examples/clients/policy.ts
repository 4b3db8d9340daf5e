/**
 * With steps, a 500 is not recorded, and its retry resumes the operation. A gateway responds with 520
 * to 524 when its origin server fails.
 */
export const RETRIED_STATUSES = [408, 409, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524];

/** A request that has no response after this long is sent again, with the same key. */
export const ATTEMPT_TIMEOUT_MS = 30_000;

/** A minute in all. Under the default lease, a dead owner's key is free after 45 seconds. */
export const MAX_RETRIES = 60;
export const RETRY_MS = 1000;

/** Whether every retry would get this response again, regardless of its status and `Retry-After`. */
export function isFinal(replayedHeader: unknown, body: unknown): boolean {
  const code = (body as { code?: unknown } | undefined)?.code;
  return replayedHeader === "true" || code === "outcome_unknown" || code === "already_completed";
}
