// Relates what a handler throws to the step that caused it.

import type { StepSummary } from "../events.ts";

/**
 * - `retryable`: the retry runs the step again.
 * - `stored`: the step's own failure, which later attempts get from the journal.
 * - `final`: an error of this library that every later attempt would get too.
 */
export type Permanence = "retryable" | "stored" | "final";

export interface StepError {
  readonly step: StepSummary;
  permanence: Permanence;
}

export class StepErrors {
  /** The step that failed last, unless it has succeeded since. */
  latest: StepError | undefined;
  readonly #byError = new Map<unknown, StepError>();

  add(step: StepSummary, permanence: Permanence): void {
    this.latest = { step, permanence };
    // `undefined` also stands for a handler that has not thrown.
    if (step.error !== undefined) this.#byError.set(step.error, this.latest);
  }

  markStored(error: unknown): void {
    const stepError = this.#byError.get(error);
    if (stepError?.permanence === "retryable") stepError.permanence = "stored";
  }

  /** Searches `thrown` and its chain of causes. */
  find(thrown: unknown): StepError | undefined {
    const seen = new Set<unknown>();
    for (let error = thrown; !seen.has(error); error = (error as Error | undefined)?.cause) {
      const stepError = this.#byError.get(error) ?? this.#findAggregated(error);
      if (stepError) return stepError;
      seen.add(error);
    }
    return undefined;
  }

  /** The error of `Promise.any` is permanent only if all of its errors are. */
  #findAggregated(error: unknown): StepError | undefined {
    if (!(error instanceof AggregateError)) return undefined;
    const stepErrors = error.errors.map((member) => this.#byError.get(member));
    if (stepErrors.includes(undefined)) return undefined;
    return stepErrors.find((member) => member!.permanence === "retryable") ?? stepErrors[0];
  }
}
