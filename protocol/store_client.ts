import { DecryptionError } from "../formats/encryption.ts";
import type { Labels } from "../formats/labels.ts";
import { getBackoffMs } from "../internal/backoff.ts";
import { sleep } from "../internal/clock.ts";
import { createCorruptError, StoreError, toStoreError } from "../stores/errors.ts";
import { TrackedRequest } from "../stores/in_flight.ts";
import { emitEvent, type IdempotencyEvent, logFailureEvent } from "./events.ts";
import type { Context } from "./options.ts";
import { StoreCall } from "./store_call.ts";

const FIRST_RETRY_DELAY_MS = 10;
const MAX_RETRY_DELAY_MS = 1000;

/** Makes one request's store calls, with their timeout and retries, and emits the request's events. */
export class StoreClient {
  /** The record's id and the attempt's number, for events. */
  id: string;
  attempt = 0;
  readonly context: Context;
  readonly tracked: TrackedRequest;
  readonly #labels: Labels | undefined;
  #storeMs = 0;

  constructor(context: Context, id: string, labels: Labels | undefined) {
    this.context = context;
    this.id = id;
    this.tracked = new TrackedRequest(context.inFlight);
    this.#labels = labels;
  }

  /** Makes one call. If it fails or times out, emits `store_failed` and throws a `StoreError`. */
  send<T>(call: () => Promise<T>): Promise<T> {
    return this.start(call).result.catch((cause) => {
      throw this.reportCallFailure(cause);
    });
  }

  /** As `send`, with one promise fewer. The caller passes a rejection to `reportCallFailure`. */
  start<T>(call: () => Promise<T>): StoreCall<T> {
    const { clock, onEvent } = this.context;
    // Only the application's own listener reads `storeMs`.
    if (onEvent === logFailureEvent) return new StoreCall(this.context, call);

    const sentAt = clock.now();
    const addDuration = (): void => {
      this.#storeMs += clock.now() - sentAt;
    };
    const storeCall = new StoreCall(this.context, call);
    storeCall.result.then(addDuration, addDuration);
    return storeCall;
  }

  /** As `reportFailure`, for the rejection of a `StoreCall`. */
  reportCallFailure(cause: unknown): StoreError {
    const { clock, load } = this.context;
    const error = toStoreError(cause);
    if (error.code === "unavailable") load.unreachableAt = clock.now();
    return this.reportFailure(error);
  }

  /**
   * Retries a failed write with backoff until it resolves with something other than `undefined`. It
   * stops after `timeoutMs`, when `drain` times out, or at an error that a retry cannot fix.
   */
  async retry<T>(timeoutMs: number, write: () => Promise<T | undefined>): Promise<T | undefined> {
    const { clock, leaseMs } = this.context;
    const { drainTimeoutCount } = this.tracked;
    const deadline = clock.now() + timeoutMs;
    const backoff = {
      firstMs: FIRST_RETRY_DELAY_MS,
      maxMs: Math.min(MAX_RETRY_DELAY_MS, leaseMs / 4),
    };
    for (let failureCount = 1; clock.now() < deadline; failureCount++) {
      if (this.tracked.drainTimeoutCount !== drainTimeoutCount) break;
      await sleep(getBackoffMs(failureCount, backoff), clock);
      try {
        const result = await write();
        if (result !== undefined) return result;
      } catch (error) {
        const { code } = error as StoreError;
        if (code === "closed" || code === "corrupt") break;
      }
    }
    return undefined;
  }

  /** Emits `store_failed`, and returns the error. */
  reportFailure(cause: unknown): StoreError {
    const error = toStoreError(cause);
    this.emit("store_failed", { error });
    return error;
  }

  /** As `reportFailure`, for a record that cannot be decoded or decrypted. */
  reportUnreadable(cause: unknown): StoreError {
    if (!(cause instanceof DecryptionError)) return this.reportFailure(createCorruptError(this.id));
    const message = `Record ${this.id} is encrypted, and ${cause.message}`;
    return this.reportFailure(new StoreError("corrupt", message));
  }

  emit(outcome: IdempotencyEvent["outcome"], details?: Partial<IdempotencyEvent>): void {
    const { id, attempt } = this;
    const event = Object.assign({ outcome, id, attempt, storeMs: this.#storeMs }, details);
    emitEvent(this.context, this.#labels ? { ...event, labels: this.#labels } : event);
  }
}
