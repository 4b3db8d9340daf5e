// A large payload is encoded in time slices, so that it delays neither other requests nor lease renewals.

import { setImmediate } from "node:timers";

/** A computation that yields whenever its `WorkBudget` is exhausted. */
export type Work<Result = void> = Generator<void, Result, void>;

/** The budget of one slice, which takes 1 to 2 ms. Parsing one byte costs 1. */
export const SLICE_COST = 256 * 1024;
/** The cost per byte of copying, searching or comparing, which are faster than parsing. */
export const SCAN_COST = 1 / 4;

/** Counts estimated cost instead of time, because reading the clock is slow. */
export class WorkBudget {
  #remaining = SLICE_COST;

  get isExhausted(): boolean {
    return this.#remaining <= 0;
  }

  spend(cost: number): void {
    this.#remaining -= Math.ceil(cost);
  }

  /** Runs the first slice of `work` synchronously, and each later one in its own event loop turn. */
  run<Result>(work: Work<Result>): Result | Promise<Result> {
    const { done, value } = work.next();
    return done ? value : this.#runRemainingSlices(work);
  }

  async #runRemainingSlices<Result>(work: Work<Result>): Promise<Result> {
    while (true) {
      await new Promise((resolve) => setImmediate(resolve));
      this.#remaining = SLICE_COST;
      const { done, value } = work.next();
      if (done) return value;
    }
  }
}
