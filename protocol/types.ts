// The interfaces between the protocol and its entry points, and between the protocol's own modules.

import type { Labels } from "../formats/labels.ts";
import type { Result } from "../formats/result.ts";
import type { StoreError } from "../stores/errors.ts";
import type { IdempotencyErrorCode, RefusalCode } from "./errors.ts";
import type { LeaseRenewer } from "./lease_renewer.ts";
import type { Operation } from "./operation.ts";
import type { Context } from "./options.ts";
import type { StoreClient } from "./store_client.ts";

/** One request or call, after hashing. `T` is what its handler returns. */
export interface Job<T> {
  readonly key: string;
  readonly id: string;
  readonly fingerprint: string;
  /** The request's id in format version 1, if that differs. */
  readonly version1Id?: string;
  /** Computes the request's fingerprint in format version 1. */
  readonly getVersion1Fingerprint?: () => Promise<string>;
  readonly labels?: Labels;
  readonly handle: (operation: Operation<T>) => T | Promise<T>;
}

/** The rejection codes that every entry point can produce. */
export type RejectionCode = RefusalCode & IdempotencyErrorCode;

/** What a value reports to its caller. For HTTP: a status below 400, a 4xx, or a 5xx. */
export type StatusClass = "success" | "client_error" | "server_error";

/** Converts between an entry point's values, such as responses, and stored results. */
export interface ResultAdapter<T> {
  /**
   * Passes `value` to `recorder` as a result, and resolves with the value to send. For a stream it may
   * resolve first and record later.
   */
  capture(value: T, recorder: Recorder): Promise<T>;
  /** Converts a recorded result to a value. Throws if it belongs to another kind of entry point. */
  replay(result: Result): T | Promise<T>;
  reject(code: RejectionCode, cause?: StoreError): T | Promise<T>;
  getStatusClass(value: T): StatusClass;
  /** Whether the handler had no effect, given what it returned or threw. */
  isRetryable(outcome: T | Error, wasThrown: boolean, hasSteps: boolean): boolean;
  /** The HTTP status of a value, for events. */
  readStatus?(value: T): number;
  /** The HTTP status of a rejection, for events. */
  getRejectionStatus?(code: RejectionCode): number;
  /** The error that the handler threw, if a framework has converted it to `value`. */
  findError?(value: T): unknown;
  /** Whether a framework has caught the handler's error. Its response may follow much later. */
  hasHandlerThrown?(): boolean;
}

/** Receives the result that a `ResultAdapter` has captured. */
export interface Recorder {
  /** True in a transaction, where even a stream must be recorded before any of it is sent. */
  readonly isAtomic: boolean;
  /**
   * Only the first call has an effect. It rejects if a transaction fails, a step is incomplete or the
   * owner was replaced. The result must then not reach the caller.
   */
  record(result: Result): Promise<unknown>;
  /** Called instead of `record` for a stream that has failed. */
  abortStream(): Promise<unknown>;
  /**
   * Called before a streamed body is read. `isGeneratedByHandler` is whether code that may run steps produces
   * it, and is called only with steps. `onTimeout` is called if `maxRunMs` passes before `record`.
   */
  startStream(isGeneratedByHandler: () => boolean, onTimeout: (reason: Error) => void): void;
}

/**
 * The progress of `atomically`. Unless it is `unused`, only a transaction records the attempt.
 *
 * - `open`: the record is being locked, or the work is running.
 * - `completed`: the result is written, and commits or rolls back with the transaction.
 * - `rolled_back`: the work threw or returned a retryable value, and its writes are undone.
 */
export type AtomicState = "unused" | "open" | "completed" | "rolled_back";

/** One run of a handler under a lease, as steps and transactions use it. */
export interface Attempt {
  readonly context: Context;
  readonly client: StoreClient;
  readonly renewer: LeaseRenewer;
  readonly signal: AbortSignal;
  /** Whether the handler has returned. A stream that it returned may still run steps. */
  readonly hasReturned: boolean;
  /** Whether the final write has started. */
  readonly isFinalizing: boolean;
  /** Whether the final write has started, or the lease is lost or presumed lost. */
  readonly isStopped: boolean;
  atomicState: AtomicState;
  /** The number of transactions that hold the record's lock while their work runs. */
  activeTransactionCount: number;
  /** Throws once the final write has started, so that a handler that is still running writes nothing. */
  throwIfFinalizing(): void;
  /** Aborts `signal`, emits `lease_lost`, and returns the error to throw. */
  loseLease(): Error;
  /** Calls `listener` if the attempt outlasts `maxRunMs`. */
  onTimeout(listener: (reason: Error) => void): void;
  /** For `TestStore`: ends the request with `error`, without waiting for the handler. */
  simulateCrash(error: Error): void;
}
