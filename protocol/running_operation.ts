import { runAtomically } from "./atomic.ts";
import type { RunningAttempt } from "./attempt.ts";
import type { Operation } from "./operation.ts";
import { parseStepCall } from "./steps/step_call.ts";

/**
 * The public facade of an attempt. Its functions are bound, so that they can be destructured. It is a
 * class because V8 retains an object literal's getter, and so the request, until a full collection.
 */
export class RunningOperation<T> implements Operation<T> {
  readonly key: string;
  readonly id: string;
  readonly attempt: number;
  readonly #running: RunningAttempt<T>;

  constructor(key: string, running: RunningAttempt<T>) {
    this.key = key;
    this.id = running.lease.id;
    this.attempt = running.lease.attempt;
    this.#running = running;
  }

  get signal(): AbortSignal {
    return this.#running.signal;
  }

  readonly release = (): void => {
    this.#running.classifier.isReleaseRequested = true;
  };

  readonly atomically: Operation<T>["atomically"] = (transaction, work) =>
    runAtomically(this.#running, transaction, work) as Promise<Awaited<ReturnType<typeof work>>>;

  readonly step: Operation<T>["step"] = (name: string, second: unknown, third?: unknown) =>
    this.#runStep(name, second, third);

  // deno-lint-ignore no-explicit-any -- The overloads of `step` have the types.
  async #runStep(name: string, second: unknown, third: unknown): Promise<any> {
    const call = parseStepCall(name, second, third);
    return await this.#running.getStepRunner().run(call);
  }
}
