import { discardBody, type PreparedRequest, prepareRequest } from "./request.ts";
import { getRetryDelayMs, isRetryableError, isRetryableResponse } from "./retry_policy.ts";

/** Options of {@linkcode idempotentFetch}: those of `fetch`, and two timeouts. */
export interface IdempotentInit extends RequestInit {
  /**
   * The timeout of the entire call, with all its retries. The default exceeds the 45 seconds for which
   * a dead server holds a key under the default lease.
   *
   * @default {2 minutes}
   */
  deadlineMs?: number;
  /**
   * The timeout of one attempt, after which the request is aborted and sent again with the same key. It
   * covers the upload, the response's headers, and the response's body if that is JSON.
   *
   * @default {30 seconds}
   */
  attemptTimeoutMs?: number;
}

/** A response of {@linkcode idempotentFetch}. */
export interface IdempotentResponse extends Response {
  /** The key that was sent. Send it again to continue the same operation. */
  readonly idempotencyKey: string;
}

/** It has either `response` or `error`. */
type AttemptResult = { response?: Response; error?: unknown; isRetryable: boolean };

/** A timer with a longer delay fires at once. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/**
 * Sends a request with an `Idempotency-Key`, the caller's own if it has one. It retries after a network
 * error, after `attemptTimeoutMs`, and after the statuses 408, 409, 425, 429, 500, 502 to 504 and 520 to
 * 524. It stops at a replay and at a final rejection. The request's body is held in memory, so that it
 * can be sent again.
 *
 * If the next retry would start after the deadline, it returns the last response or throws the last
 * error. A request that is in flight at the deadline is aborted with a `TimeoutError`. The operation may
 * have run in each case, so the response or error has an `idempotencyKey` with which to retry later.
 */
export async function idempotentFetch(
  input: string | URL | Request,
  { deadlineMs = 120_000, attemptTimeoutMs = 30_000, ...init }: IdempotentInit = {},
): Promise<IdempotentResponse> {
  checkTimeout("deadlineMs", deadlineMs);
  checkTimeout("attemptTimeoutMs", attemptTimeoutMs);
  const usesRequestSignal = init.signal === undefined && input instanceof Request;
  const callerSignal = usesRequestSignal ? input.signal : init.signal;
  callerSignal?.throwIfAborted();

  const deadline = performance.now() + deadlineMs;
  return await runWithTimeout("deadlineMs", deadlineMs, callerSignal, async (signal) => {
    const request = await raceWithSignal(prepareRequest(input, { ...init, signal }), signal);
    const { idempotencyKey } = request;
    try {
      const response = await sendWithRetries(request, attemptTimeoutMs, deadline, signal);
      return Object.assign(response, { idempotencyKey });
    } catch (error) {
      // The caller's abort reason may be shared by several calls, so it gets no key.
      callerSignal?.throwIfAborted();
      throw Object.assign(error as Error, { idempotencyKey });
    }
  });
}

async function sendWithRetries(
  request: PreparedRequest,
  attemptTimeoutMs: number,
  deadline: number,
  signal: AbortSignal,
): Promise<Response> {
  const send = (attemptSignal: AbortSignal) => sendOnce(request, attemptSignal);
  for (let attemptCount = 1;; attemptCount++) {
    const result = await runWithTimeout("attemptTimeoutMs", attemptTimeoutMs, signal, send);
    const { response, error, isRetryable } = result;
    signal.throwIfAborted();
    if (response) request.checkRedirect(response);

    const delayMs = getRetryDelayMs(response, attemptCount);
    if (!isRetryable || performance.now() + delayMs >= deadline) {
      if (response) return response;
      throw error;
    }
    if (response) discardBody(response);
    await sleep(delayMs, signal);
  }
}

async function sendOnce(request: PreparedRequest, signal: AbortSignal): Promise<AttemptResult> {
  try {
    const response = await request.send(signal);
    return { response, isRetryable: await isRetryableResponse(response) };
  } catch (error) {
    // A runtime may reject an aborted read of the body with an error other than `signal.reason`.
    if (signal.aborted) return { error: signal.reason, isRetryable: true };
    return { error, isRetryable: isRetryableError(error as Error) };
  }
}

/**
 * Calls `run` with a signal that aborts after `timeoutMs`, or when `parentSignal` does. The timer stops
 * when `run` settles, so that only `parentSignal` can abort a body that is still streaming.
 */
function runWithTimeout<T>(
  option: string,
  timeoutMs: number,
  parentSignal: AbortSignal | null | undefined,
  run: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const timeout = new AbortController();
  const message = `No response within ${timeoutMs} ms (${option})`;
  const abort = () => timeout.abort(new DOMException(message, "TimeoutError"));
  const timer = setTimeout(abort, timeoutMs);
  const signal = parentSignal ? AbortSignal.any([parentSignal, timeout.signal]) : timeout.signal;
  return run(signal).finally(() => clearTimeout(timer));
}

/** Settles as `promise` does, or rejects with the signal's reason. */
function raceWithSignal<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
    if (signal.aborted) abort();
  });
}

function sleep(ms: number, signal: AbortSignal): Promise<unknown> {
  let timer: ReturnType<typeof setTimeout>;
  const delay = new Promise((resolve) => timer = setTimeout(resolve, ms));
  return raceWithSignal(delay, signal).finally(() => clearTimeout(timer));
}

function checkTimeout(name: string, value: unknown): void {
  if (typeof value === "number" && value >= 1 && value <= MAX_TIMEOUT_MS) return;
  throw new RangeError(`"${name}" must be a number from 1 to ${MAX_TIMEOUT_MS}, not ${value}`);
}
