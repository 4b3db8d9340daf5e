// The failures that the handler has received, until it acts on them by starting another step. They are
// stored before that step begins, so that later attempts take the same branch.

import type { JournalEntry } from "../../formats/journal.ts";
import type { Attempt } from "../types.ts";
import { codec } from "./codec.ts";
import type { JournalWriter } from "./journal_writer.ts";
import type { StepCall } from "./step_call.ts";
import type { StoredSteps } from "./stored_steps.ts";
import type { TransactionalSteps } from "./transactional.ts";

interface Failure {
  readonly name: string;
  readonly error: unknown;
  readonly isTransient: boolean;
  /** Its index among the failures that this attempt has delivered. */
  readonly sequenceNumber: number;
  readonly time: number;
  readonly after: string | undefined;
  /** The pending failure of the previous call of the same step. */
  readonly previous: Failure | undefined;
  isDiscarded: boolean;
}

interface Dependencies {
  readonly attempt: Attempt;
  readonly writer: JournalWriter;
  readonly storedSteps: StoredSteps;
  readonly transactions: TransactionalSteps;
  /** Whether the handler has thrown, or has returned something that is not recorded. */
  readonly hasHandlerFailed: () => boolean | undefined;
  readonly onStored: (error: unknown) => void;
}

export class PendingFailures {
  readonly #dependencies: Dependencies;
  /** Every failure that this attempt has delivered. The first `#handledCount` are not pending. */
  readonly #failures: Failure[] = [];
  #handledCount = 0;
  /** How many failures had been delivered when the latest new step was called. */
  #observedCount = 0;
  /** The steps whose latest result is a pending failure. */
  readonly #failedSteps = new Map<string, Failure>();
  /** The subsets of `#failedSteps` whose failure is transient, and that are transactional. */
  readonly #transientFailures = new Set<Failure>();
  readonly #rollbacks = new Set<Failure>();
  readonly #storedCounts = new Map<string, number>();
  #latestValueName: string | undefined;
  #latestWrite: Promise<unknown> | undefined;

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
  }

  /** Whether a transactional step has failed, and no step has followed it. */
  get hasRollback(): boolean {
    return this.#rollbacks.size > 0;
  }

  /** Returns how many failures the step `name`, or `atomically`, may be a reaction to. */
  addCall(name: string | undefined): number {
    // Another call of a failed step has the same id, so it has no effect that the first could not have.
    const isRetry = name !== undefined &&
      (this.#failedSteps.has(name) || this.#dependencies.transactions.isUnconfirmed(name));
    if (isRetry) return 0;
    this.#observedCount = this.#failures.length;
    return this.#observedCount;
  }

  /** The step's earlier failures are discarded, unless another step was called after them. */
  addValue(name: string): void {
    let failure = this.#failedSteps.get(name);
    for (; failure && failure.sequenceNumber >= this.#observedCount; failure = failure.previous) {
      failure.isDiscarded = true;
    }
    this.#latestValueName = name;
    this.#removeFailedStep(name);
  }

  addFailure({ name, transaction, isTransient }: StepCall, error: unknown): void {
    const failure = {
      name,
      error,
      isTransient: checkTransient(isTransient, error),
      sequenceNumber: this.#failures.length,
      time: Date.now(),
      after: this.#latestValueName,
      previous: this.#failedSteps.get(name),
      isDiscarded: false,
    };
    this.#removeFailedStep(name);
    this.#failures.push(failure);
    this.#failedSteps.set(name, failure);
    if (failure.isTransient) this.#transientFailures.add(failure);
    if (transaction) this.#rollbacks.add(failure);
  }

  /** Stores the first `failureCount` failures, or throws one of them if the step must not begin. */
  async storeBeforeStep(name: string | undefined, failureCount: number): Promise<void> {
    if (this.#handledCount < failureCount) {
      await this.waitForHandler(name);
      this.#storeFailures(failureCount);
    }
    await this.#latestWrite;
  }

  /** Gives a failure the time to end the handler. A limiter starts its next step before that. */
  async waitForHandler(nextStep: string | undefined): Promise<void> {
    if (this.#dependencies.hasHandlerFailed()) return;
    const { attempt, writer, transactions } = this.#dependencies;
    // The handler's own transaction rethrows a failure only after its rollback.
    if (this.hasRollback) await writer.waitForTransactions();
    await transactions.confirm(nextStep);
    await new Promise<void>((resolve) => attempt.context.clock.defer(resolve));
  }

  #storeFailures(failureCount: number): void {
    if (this.#handledCount >= failureCount) return;
    const [pending] = this.#failedSteps.values();
    if (pending && this.#dependencies.hasHandlerFailed()) throw pending.error;
    const [transient] = this.#transientFailures;
    if (transient && transient.sequenceNumber < failureCount) throw transient.error;

    const failures = this.#failures.slice(this.#handledCount, failureCount)
      .filter(({ isDiscarded }) => !isDiscarded);
    this.#handledCount = failureCount;
    for (const failure of failures) {
      if (this.#failedSteps.get(failure.name) === failure) this.#removeFailedStep(failure.name);
    }
    this.#latestWrite = this.#write(failures, this.#latestWrite);
  }

  async #write(failures: Failure[], previousWrite: Promise<unknown> | undefined): Promise<void> {
    const { writer, onStored } = this.#dependencies;
    await previousWrite;
    if (failures.length === 0) return;
    const lines = await Promise.all(failures.map((failure) => {
      return writer.serialize(this.#toEntry(failure));
    }));
    await writer.append(lines.join(""));
    for (const { error } of failures) onStored(error);
  }

  #toEntry({ name, error, time, after }: Failure): JournalEntry {
    const index = this.#storedCounts.get(name) ??
      this.#dependencies.storedSteps.countFailures(name);
    this.#storedCounts.set(name, index + 1);
    return { kind: "failure", name, text: codec.encodeFailure(error), time, index, after };
  }

  #removeFailedStep(name: string): void {
    const failure = this.#failedSteps.get(name);
    if (!failure) return;
    this.#failedSteps.delete(name);
    this.#transientFailures.delete(failure);
    this.#rollbacks.delete(failure);
  }
}

/** If `isTransient` throws, the failure counts as transient, which makes nothing permanent. */
function checkTransient(isTransient: StepCall["isTransient"], error: unknown): boolean {
  try {
    return Boolean(isTransient?.(error));
  } catch (cause) {
    console.error('oncekey: "isTransient" failed, so the failure counts as transient:', cause);
    return true;
  }
}
