/**
 * Idempotency for queue consumers and jobs.
 *
 * @example
 * ```ts
 * import { MemoryStore } from "@oncekey/idempotency";
 * import { once } from "@oncekey/idempotency/once";
 *
 * const sendReceipt = once(
 *   (_operation, message: { id: string; to: string }) => ({ to: message.to, sentAt: new Date() }),
 *   { store: new MemoryStore(), name: "send-receipt", key: (message) => message.id },
 * );
 * await sendReceipt({ id: "m1", to: "ada@example.com" }); // runs
 * await sendReceipt({ id: "m1", to: "ada@example.com" }); // gets the first result
 * ```
 *
 * @module
 */

import { encodeCustomPayload, isKey, isScope } from "../formats/identity.ts";
import { checkLabels, type GivenLabels } from "../formats/labels.ts";
import { type Result, UNAVAILABLE } from "../formats/result.ts";
import type { StoredValue } from "../formats/stored_value.ts";
import { decodeValue, encodeValue } from "../formats/value.ts";
import { waitForImmediate } from "../internal/clock.ts";
import { checkType } from "../internal/validation.ts";
import { ABORT_CODES, IdempotencyError } from "../protocol/errors.ts";
import { emitEventWithoutRecord } from "../protocol/events.ts";
import { type Submission, submit } from "../protocol/execute.ts";
import type { Operation } from "../protocol/operation.ts";
import {
  checkLabelsOption,
  type Context,
  createContext,
  decideRetryable,
  type SharedOptions,
} from "../protocol/options.ts";
import type { ResultAdapter } from "../protocol/types.ts";

/** Options of {@linkcode once}. `Args` are the arguments of the function that it returns. */
export interface OnceOptions<Args extends unknown[], Value = unknown> extends SharedOptions {
  /** The namespace of this function's keys. Changing it makes all keys new. */
  name: string;
  /** Returns the key of a call, such as a message's id: 1 to 255 characters. */
  key: (...args: Args) => string | Promise<string>;
  /**
   * Returns the tenant of a call, if keys are unique only within a tenant.
   *
   * @default {one scope for all calls}
   */
  scope?: (...args: Args) => string | null | undefined | Promise<string | null | undefined>;
  /**
   * Returns the text or bytes that must be equal in a duplicate.
   *
   * @default {nothing is compared, since redeliveries differ}
   */
  fingerprint?: (...args: Args) => string | Uint8Array | Promise<string | Uint8Array>;
  /**
   * Short strings by which operators search for the record. They are stored as plaintext.
   *
   * @default {none}
   */
  labels?: (...args: Args) => GivenLabels | Promise<GivenLabels>;
  /**
   * Receives the function's result or error. Returns true if the function had no effect, which
   * releases the key, or `undefined` for the default.
   *
   * @default {any error that is thrown, since a queue redelivers for that reason}
   */
  retryable?: (outcome: Value | Error) => boolean | undefined;
}

/** The errors that `once` functions have thrown, as opposed to those of the running call's steps. */
const thrownByCalls = new WeakSet<IdempotencyError>();

/**
 * Returns a function that runs `work` once for each key. A duplicate gets its result, or an
 * `IdempotencyError` whose `code` gives the reason.
 *
 * The first caller gets the result itself, and a duplicate its stored form, in which an instance of a
 * class is plain data. If it has a member that is not data, such as a function or a `Response`, a
 * duplicate gets `response_unavailable`.
 */
export function once<Args extends unknown[], Value>(
  work: (operation: Operation<unknown>, ...args: Args) => Value | Promise<Value>,
  options: NoInfer<OnceOptions<Args, Value>>,
): (...args: Args) => Promise<Value | StoredValue<Value>> {
  checkType("work", work, "function");
  const { name, key: getKey, scope: getScope, fingerprint, labels, retryable, ...shared } =
    options ?? {};
  const context = createContext(shared);
  if (!checkType("name", name, "string")) throw new RangeError('"name" must not be empty');
  checkType("key", getKey, "function");
  for (const [option, callback] of Object.entries({ scope: getScope, fingerprint, retryable })) {
    if (callback !== undefined) checkType(option, callback, "function");
  }
  checkLabelsOption(labels, context.store);
  const adapter = createResultAdapter(context, retryable);

  function reject(code: "key_invalid" | "scope_missing"): never {
    emitEventWithoutRecord(context, { outcome: "refused", code });
    throw new IdempotencyError(code);
  }

  async function runWork(operation: Operation<Value>, args: Args): Promise<Value> {
    try {
      return await work(operation as Operation<unknown>, ...args);
    } catch (cause) {
      // Without a wrapper, the caller would mistake a nested call's rejection for this call's.
      if (!isNestedRejection(cause)) throw cause;
      throw new Error(`A call inside "${name}" was refused: ${cause.code}`, { cause });
    }
  }

  return async (...args) => {
    context.inFlight.increment();
    try {
      const scope = getScope ? await getScope(...args) : "";
      if (getScope && !isScope(scope)) reject("scope_missing");
      const key = await getKey(...args);
      if (!isKey(key)) reject("key_invalid");
      const submission: Submission<Value> = {
        identity: { scope: scope!, name, key },
        payload: fingerprint && encodeCustomPayload(await fingerprint(...args)),
        labels: labels && checkLabels(await labels(...args)),
        handle: (operation) => runWork(operation, args),
      };
      // As in `Exchange.shouldDefer`, concurrent calls then pass through each phase together.
      if (context.inFlight.hasConcurrentWork) await waitForImmediate();
      return await submit(context, adapter, submission);
    } catch (error) {
      if (error instanceof IdempotencyError) thrownByCalls.add(error);
      throw error;
    } finally {
      context.inFlight.decrement();
    }
  };
}

function createResultAdapter<Value>(
  { maxResponseBytes }: Context,
  retryable: OnceOptions<[], Value>["retryable"],
): ResultAdapter<Value> {
  return {
    async capture(value, recorder) {
      await recorder.record(toResult(value, maxResponseBytes));
      return value;
    },
    replay(result) {
      if (result.kind !== "value") throw new SyntaxError("Not a value");
      return decodeValue(result.text) as Value;
    },
    reject: (code, cause) => Promise.reject(new IdempotencyError(code, cause && { cause })),
    getStatusClass: () => "success",
    isRetryable: (outcome, wasThrown) => decideRetryable(retryable?.(outcome), wasThrown),
  };
}

function toResult(value: unknown, maxBytes: number): Result {
  try {
    const text = encodeValue(value);
    return text.length > maxBytes ? UNAVAILABLE : { kind: "value", text };
  } catch {
    return UNAVAILABLE;
  }
}

function isNestedRejection(error: unknown): error is IdempotencyError {
  if (!(error instanceof IdempotencyError) || !thrownByCalls.has(error)) return false;
  return !ABORT_CODES.some((code) => code === error.code);
}
