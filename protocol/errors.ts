// Every error code that a caller can get. The types of rejections and errors are derived from this list.

/**
 * The message of each code.
 *
 * @internal
 */
export const MESSAGES = {
  key_missing:
    "Send an Idempotency-Key header with a unique value, such as a UUID, and repeat it in every retry.",
  key_invalid: "The key must be a string of 1 to 255 characters.",
  scope_missing: "The caller is not identified. Authenticate, then try again.",
  request_too_large: "Send a smaller body. Nothing was done.",
  request_incomplete:
    "The body is incomplete. Nothing was done, so send it again with the same key.",
  overloaded:
    "Too many large requests are being received. Nothing was done. Try again shortly with the same key.",
  in_progress:
    "The first attempt with this key is still running. Try again shortly with the same key.",
  already_completed: "This key has already been used. Use a new key for a new operation.",
  response_unavailable:
    "The operation ran, but its result was not kept. Look up its effect instead of trying again.",
  payload_mismatch:
    "This key was used with another payload. Repeat that payload, or use a new key for a new operation.",
  outcome_unknown:
    "The operation failed midway and may have taken effect. Check that before using a new key.",
  store_unavailable:
    "The state of this key cannot be checked now. Try again shortly with the same key.",
  lease_lost: "The lease on this key is lost, and another attempt may be running.",
  timed_out: 'The operation took longer than "maxRunMs".',
  not_committed: "The handler continued, but its transaction did not commit.",
} as const;

/**
 * The codes with which a running attempt is aborted, as opposed to rejected.
 *
 * @internal
 */
export const ABORT_CODES = ["lease_lost", "timed_out", "not_committed"] as const;

/** The code of a rejection: why a request or call was neither run nor replayed. The reference explains each. */
export type RefusalCode = Exclude<keyof typeof MESSAGES, typeof ABORT_CODES[number]>;

/** Why a call of a `once` function has no result, or why an operation was stopped. */
export type IdempotencyErrorCode = Exclude<
  keyof typeof MESSAGES,
  "key_missing" | "request_too_large" | "request_incomplete" | "overloaded"
>;

/** Thrown by a `once` function, `atomically` and `step`, and the reason of an operation's `signal`. */
export class IdempotencyError extends Error {
  /** Always `"IdempotencyError"`. */
  override readonly name: string = "IdempotencyError";
  /** What happened. */
  readonly code: IdempotencyErrorCode;

  /** Creates the error for `code`. The `cause` of `store_unavailable` is a `StoreError`. */
  constructor(code: IdempotencyErrorCode, options?: ErrorOptions) {
    super(MESSAGES[code], options);
    this.code = code;
  }
}
