import { MESSAGES, type RefusalCode } from "../protocol/errors.ts";
import type { Header } from "./headers.ts";

/** A rejection as RFC 9457 problem details. It contains no data from another request. */
export interface Problem {
  /** A stable URI that identifies `code`. */
  readonly type: string;
  /** The same short text for every rejection with this code. */
  readonly title: string;
  /** The HTTP status. */
  readonly status: number;
  /** Advice for the client. */
  readonly detail: string;
  /** The machine-readable reason. */
  readonly code: RefusalCode;
}

/** Clients compare a problem's `type`, so this URI has no version and must not change. */
const TYPE_BASE_URI = "https://jsr.io/@oncekey/idempotency";

const PROBLEMS: Record<RefusalCode, [status: number, title: string, detail?: string]> = {
  key_missing: [400, "Idempotency key is missing"],
  key_invalid: [
    400,
    "Idempotency key is invalid",
    "Send one key of 1 to 255 visible ASCII characters, in double quotes if it has a space or a comma.",
  ],
  request_incomplete: [400, "Request is incomplete"],
  scope_missing: [401, "Caller is not identified"],
  in_progress: [409, "Request is still running"],
  already_completed: [409, "Request has already finished"],
  response_unavailable: [410, "Response cannot be replayed"],
  request_too_large: [413, "Request is too large"],
  payload_mismatch: [422, "Idempotency key is already used"],
  outcome_unknown: [500, "Outcome is unknown"],
  store_unavailable: [503, "Idempotency check is unavailable"],
  overloaded: [503, "Server is overloaded"],
};

/** The rejections that a later retry may not get. */
const TRANSIENT_CODES: readonly RefusalCode[] = ["in_progress", "store_unavailable", "overloaded"];

/** With the `key` option, the key does not come from the Idempotency-Key header. */
const CUSTOM_KEY_DETAILS: Partial<Record<RefusalCode, string>> = {
  key_missing: "The request lacks the value that this endpoint uses as its idempotency key.",
  key_invalid: MESSAGES.key_invalid,
};

export function createProblem(code: RefusalCode, { hasCustomKey = false } = {}): Problem {
  const [status, title, defaultDetail = MESSAGES[code]] = PROBLEMS[code];
  const detail = (hasCustomKey && CUSTOM_KEY_DETAILS[code]) || defaultDetail;
  return { type: `${TYPE_BASE_URI}#${code}`, title, status, detail, code };
}

/** Returns the default headers of a rejection. `formatProblem` may have changed its `status`. */
export function getRejectionHeaders(code: RefusalCode, status: number): Header[] {
  const headers: Header[] = [];
  if (TRANSIENT_CODES.includes(code)) headers.push(["retry-after", "1"]);
  // RFC 9110 requires a challenge. Unlike Basic, Bearer opens no password prompt in a browser.
  if (status === 401) headers.push(["www-authenticate", "Bearer"]);
  return headers;
}
