// Decides which responses and errors are retried, and after what delay.

import { type Backoff, getBackoffMs } from "../internal/backoff.ts";

/**
 * With steps, a 500 is not recorded, and its retry resumes the operation. A gateway responds with 520
 * to 524 when its origin server fails.
 */
const RETRIED_STATUSES = [408, 409, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524];
/** The rejections that have one of those statuses, and that every retry would get again. */
const FINAL_CODES: unknown[] = ["outcome_unknown", "already_completed"];
/**
 * A redirect loop or a redirect to another scheme, on Deno, Bun and Node. `fetch` rejects with a
 * `TypeError` for these as for a network error, so only the message distinguishes them.
 */
const INVALID_REDIRECT_MESSAGES = [
  /^Fetch failed: (Maximum number of redirects|Can not redirect)/,
  /^(TooManyRedirects|UnsupportedRedirectProtocol)\b/,
  /^(redirect count exceeded|URL scheme must be)/,
];
const JSON_TYPE = /^application\/(?:[^;]+\+)?json\s*(?:;|$)/i;

const BACKOFF: Backoff = { firstMs: 500, maxMs: 5000, jitter: true };
/** Prevents a tight retry loop after `Retry-After: 0` or a date in the past. */
const MIN_DELAY_MS = 100;

/**
 * Reads a JSON body to its end, and rejects if the connection fails during it, so that this is
 * retried too. Any other body may be an endless stream, and is left unread.
 */
export async function isRetryableResponse(response: Response): Promise<boolean> {
  const { status, headers } = response;
  const isJson = JSON_TYPE.test(headers.get("content-type") ?? "");
  const text = isJson ? await response.clone().text() : "";
  if (!RETRIED_STATUSES.includes(status)) return false;
  if (headers.get("idempotent-replayed") === "true") return false;
  return !FINAL_CODES.includes(readErrorCode(text));
}

/** False for an invalid redirect, and for a host that Deno's `--allow-net` does not permit. */
export function isRetryableError({ name, message, cause }: Error): boolean {
  const reason = cause instanceof Error ? cause.message : message;
  return name !== "NotCapable" &&
    !INVALID_REDIRECT_MESSAGES.some((pattern) => pattern.test(reason));
}

/** The code of a problem, or of an envelope such as `{ error: { code } }`. */
function readErrorCode(text: string): unknown {
  try {
    const body = JSON.parse(text);
    return body.error?.code ?? body.code;
  } catch {
    return undefined;
  }
}

/** The delay after `attemptCount` attempts. `response` is undefined if the last one got none. */
export function getRetryDelayMs(response: Response | undefined, attemptCount: number): number {
  const retryAfterMs = response ? parseRetryAfter(response.headers) : undefined;
  return Math.max(retryAfterMs ?? getBackoffMs(attemptCount, BACKOFF), MIN_DELAY_MS);
}

function parseRetryAfter(headers: Headers): number | undefined {
  const value = headers.get("retry-after") ?? "";
  if (/^\d+(?:\.\d+)?$/.test(value)) return Number(value) * 1000;
  // `Date.parse` would also find a date in text such as "-1".
  const retryAt = value.endsWith(" GMT") ? Date.parse(value) : NaN;
  if (Number.isNaN(retryAt)) return undefined;
  // The date is on the server's clock, which may differ greatly from the client's.
  const now = Date.parse(headers.get("date") ?? "") || Date.now();
  return retryAt - now;
}
