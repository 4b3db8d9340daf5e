// Decides, from how a handler ended, what happens to its record.

import { toError } from "../internal/validation.ts";
import type { StepRunner } from "./steps/runner.ts";
import type { AtomicState, ResultAdapter } from "./types.ts";

/** How a handler ended, or that it exceeded `maxRunMs`. */
export type HandlerResult<T> =
  | { readonly kind: "returned"; readonly value: T }
  | { readonly kind: "threw"; readonly error: unknown }
  | { readonly kind: "timed_out" };

/**
 * - `record`: the handler's value is the outcome.
 * - `unknown`: the handler may have had its effect, and no retry can determine that.
 * - `release`: the handler had no effect, so the key is freed.
 * - `suspend`: steps have begun, so the key and its journal wait for a retry to resume them.
 * - `confirm`: a transaction may have recorded the outcome, and a release shows whether it did.
 */
export type FinalAction<T> =
  | { readonly kind: "record"; readonly value: T }
  | { readonly kind: "unknown" | "release" | "suspend" | "confirm" };

/** The state of an attempt that affects the decision. */
interface AttemptState {
  readonly atomicState: AtomicState;
  /** Set once this attempt or an earlier one has begun a step. */
  readonly steps: Pick<StepRunner, "getPermanence" | "hasUnvisitedSteps"> | undefined;
}

export class Classifier<T> {
  /** Whether the handler has called `operation.release()`. */
  isReleaseRequested = false;
  /** The decision for the latest value or error, so that the `retryable` option is called once. */
  cached: { outcome: T | Error; isRetryable: boolean } | undefined;
  readonly #adapter: ResultAdapter<T>;
  readonly #attempt: AttemptState;

  constructor(adapter: ResultAdapter<T>, attempt: AttemptState) {
    this.#adapter = adapter;
    this.#attempt = attempt;
  }

  classify(result: HandlerResult<T>): FinalAction<T> {
    const { steps, atomicState } = this.#attempt;
    if (result.kind === "timed_out") return { kind: "unknown" };
    const error = result.kind === "threw" ? result.error : this.#adapter.findError?.(result.value);
    const permanence = steps?.getPermanence(error);
    if (permanence === "final") return { kind: "unknown" };
    if (atomicState !== "unused") return { kind: "confirm" };

    if (result.kind === "returned" && this.isRecordable(result.value)) {
      return { kind: "record", value: result.value };
    }
    if (steps) return { kind: permanence === "stored" ? "unknown" : "suspend" };
    if (result.kind === "returned") return { kind: "release" };
    return { kind: this.#isRetryable(toError(error), true) ? "release" : "unknown" };
  }

  /** Whether `value` is an outcome. It is not if it is retryable, or is a 5xx after a step. */
  isRecordable(value: T): boolean {
    const { steps } = this.#attempt;
    const statusClass = steps && this.#adapter.getStatusClass(value);
    if (statusClass === "server_error") return false;
    // A client error says that nothing was done, which a skipped step contradicts.
    if (statusClass === "client_error" && steps!.hasUnvisitedSteps) return false;
    return !this.#isRetryable(value, false);
  }

  /** Whether `value` tells the caller that the operation succeeded. */
  isSuccess(value: T): boolean {
    return this.#adapter.getStatusClass(value) === "success" && !this.#isRetryable(value, false);
  }

  #isRetryable(outcome: T | Error, wasThrown: boolean): boolean {
    if (this.isReleaseRequested) return true;
    if (this.cached && this.cached.outcome === outcome) return this.cached.isRetryable;
    let isRetryable = false;
    try {
      isRetryable = this.#adapter.isRetryable(
        outcome,
        wasThrown,
        this.#attempt.steps !== undefined,
      );
    } catch (error) {
      console.error('oncekey: "retryable" failed, so the outcome is recorded:', error);
    }
    this.cached = { outcome, isRetryable };
    return isRetryable;
  }
}
