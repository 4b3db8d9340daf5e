// Runs the steps of one attempt, or returns the results that an earlier attempt has stored for them.

import { computeStepId } from "../../formats/identity.ts";
import type { JournalEntry } from "../../formats/journal.ts";
import { LockTimeoutError, ReadWriteLock } from "../../internal/read_write_lock.ts";
import type { Transaction } from "../../stores/types.ts";
import type { AcquiredLease } from "../acquire.ts";
import { IdempotencyError } from "../errors.ts";
import type { IdempotencyEvent, ResultSummary } from "../events.ts";
import type { Attempt, ResultAdapter } from "../types.ts";
import { codec, loadCodec } from "./codec.ts";
import { crashPlans } from "./crash_plan.ts";
import { DeliveryQueue } from "./delivery_queue.ts";
import { JournalWriter } from "./journal_writer.ts";
import { PendingFailures } from "./pending_failures.ts";
import { createDuplicateStepError, describeStep, type StepCall } from "./step_call.ts";
import { type Permanence, StepErrors } from "./step_errors.ts";
import { type StoredResult, StoredSteps } from "./stored_steps.ts";
import { TransactionalSteps } from "./transactional.ts";
import {
  isInsideStep,
  runWork,
  type StepRun,
  UnserializableValueError,
  waitForever,
} from "./work.ts";

export const MAX_STEPS = 1000;

type ErrorObserver = Pick<ResultAdapter<unknown>, "hasHandlerThrown">;

export class StepRunner {
  readonly writer: JournalWriter;
  readonly deliveries: DeliveryQueue;
  /** Set if a non-refusing step has failed since the handler returned, and none has started since. */
  lateFailure: { error: unknown } | undefined;
  readonly #attempt: Attempt;
  /** Plain steps take it shared, and transactional steps exclusively. */
  readonly #lock: ReadWriteLock;
  readonly #storedSteps: StoredSteps;
  readonly #transactions: TransactionalSteps;
  readonly #pendingFailures: PendingFailures;
  readonly #errors = new StepErrors();
  /** For each step that this attempt has called, whether it may be called again. */
  readonly #isCallableByName = new Map<string, boolean>();
  /** The error of a step that failed because of the lease, the store or a lock, and not its own work. */
  #interruption: unknown;
  #hasHandlerFailed = false;
  #handlerError: unknown;
  #stepCount: number;

  constructor(
    attempt: Attempt & { readonly adapter: ErrorObserver },
    { record: { progress = "" }, journal = [] }: AcquiredLease,
  ) {
    const { clock, leaseMs } = attempt.context;
    this.writer = new JournalWriter(attempt, progress, journal);
    this.deliveries = new DeliveryQueue(clock, leaseMs);
    this.#attempt = attempt;
    this.#lock = new ReadWriteLock(leaseMs, clock);
    this.#storedSteps = new StoredSteps(journal);
    this.#transactions = new TransactionalSteps(attempt, this.writer);
    this.#pendingFailures = new PendingFailures({
      attempt,
      writer: this.writer,
      storedSteps: this.#storedSteps,
      transactions: this.#transactions,
      hasHandlerFailed: () => this.#hasHandlerFailed || attempt.adapter.hasHandlerThrown?.(),
      onStored: (error) => this.#errors.markStored(error),
    });
    this.#stepCount = this.#storedSteps.size;
  }

  /** Whether an earlier attempt has stored a step that this one has not called. */
  get hasUnvisitedSteps(): boolean {
    return this.#storedSteps.unvisitedNames.size > 0;
  }

  async run(call: StepCall): Promise<unknown> {
    const run = this.#register(call);
    const stored = this.#storedSteps.visit(run.name);
    const failureCount = stored ? 0 : this.#pendingFailures.addCall(run.name);
    let entry: JournalEntry;
    this.lateFailure = undefined;
    this.deliveries.addRunningStep();
    try {
      if (!codec) await loadCodec();
      entry = stored?.entry ?? await this.#runWithLock(run, failureCount);
    } catch (error) {
      this.deliveries.removeRunningStep();
      return await this.#deliverError(run, error);
    }
    this.deliveries.removeRunningStep();
    await (stored
      ? this.deliveries.waitForStoredResult(stored.position)
      : this.deliveries.waitForNewResult());
    return this.#decodeResult(run, entry, stored);
  }

  /** Called when the handler has thrown `error`, or has returned something that is not recorded. */
  noteHandlerFailure(error: unknown): void {
    this.#handlerError = error;
    this.#hasHandlerFailed = true;
  }

  /** Waits for earlier steps. If one needs confirming, that locks the record in `transaction`. */
  async prepareAtomically(transaction: Transaction): Promise<"locked" | "unlocked"> {
    const failureCount = this.#pendingFailures.addCall(undefined);
    await this.#lock.runExclusive(
      () => this.#prepareToBegin(undefined, failureCount),
      () => this.#formatLockTimeout("atomically()"),
    );
    if (!this.#transactions.hasUnconfirmed) return "unlocked";
    await this.#transactions.lockAndConfirm(transaction);
    return "locked";
  }

  /**
   * Throws if the handler has swallowed an error that left a step incomplete, so that its result is not
   * recorded. A client error may follow a step's rollback, but a success may not.
   */
  async throwIfIncomplete({ isSuccess }: { isSuccess: boolean }): Promise<void> {
    if (this.#interruption) throw this.#interruption;
    crashPlans.get(this.#attempt.context.store)?.throwIfUnused();
    if (!isSuccess) return;
    await this.#transactions.confirm();
    if (this.#pendingFailures.hasRollback) throw new IdempotencyError("not_committed");
  }

  /** Throws inside a step's work, where `subject` would deadlock waiting for that step. */
  throwIfInsideStep(subject: string): void {
    if (!isInsideStep(this.#attempt)) return;
    throw new TypeError(`${subject} is inside a step. Call it before or after that step`);
  }

  /** Runs before a release, so that later attempts know of a step whose transaction stored nothing. */
  async writeStartMarker(): Promise<void> {
    const name = this.#transactions.firstName;
    if (name === undefined || !this.writer.isEmpty) return;
    await this.writer.tryAppend(this.writer.encodeStartMarker(name));
  }

  /** Whether later attempts would get `error`, or the step's error that caused it, as well. */
  getPermanence(error: unknown): Permanence {
    return this.#errors.find(error)?.permanence ?? "retryable";
  }

  /** Adds to the members of the attempt's last event, which have no `result` if it is suspended. */
  describeEnd(summary: ResultSummary | undefined): Partial<IdempotencyEvent> {
    const hasOutcome = summary?.result !== undefined && summary.result !== "unknown";
    const failed = this.#errors.find(this.#handlerError) ?? this.#errors.latest;
    return {
      ...summary,
      ...failed && !hasOutcome && { step: failed.step },
      ...this.hasUnvisitedSteps && { unvisitedSteps: [...this.#storedSteps.unvisitedNames] },
    };
  }

  /** Throws if the step may not be called. */
  #register(call: StepCall): StepRun {
    const { name, transaction } = call;
    const { atomicState, isFinalizing, signal, renewer } = this.#attempt;
    const subject = describeStep(name);
    this.throwIfInsideStep(subject);
    if (atomicState === "open" || atomicState === "completed") {
      throw new TypeError(`${subject} is inside or after atomically(), which ends the operation`);
    }
    if (isFinalizing) {
      throw signal.reason ?? new TypeError(
        `${subject} was called after its operation has finished. Await every step before responding`,
      );
    }

    const isCallable = this.#isCallableByName.get(name);
    const mayBeRolledBack = typeof transaction === "object" &&
      this.#transactions.isUnconfirmed(name);
    if (isCallable === false && !mayBeRolledBack) throw createDuplicateStepError(name);
    const id = computeStepId(renewer.lease, name);
    const run = { ...call, id, hasBegun: false, hasCrashed: false, durationMs: 0 };
    if (isCallable === undefined && !this.#storedSteps.has(name) && ++this.#stepCount > MAX_STEPS) {
      const message = `${subject} exceeds the limit of ${MAX_STEPS} steps in one operation`;
      throw this.#reportError(run, new RangeError(message), "final");
    }
    this.#isCallableByName.set(name, false);
    return run;
  }

  #runWithLock(run: StepRun, failureCount: number): Promise<JournalEntry> {
    const task = async (): Promise<JournalEntry> => {
      if (run.isAtMostOnce && this.#storedSteps.has(run.name)) {
        run.hasBegun = true;
        throw new AbandonedStepError();
      }
      await this.#prepareToBegin(run.name, failureCount);
      if (!run.transaction) await this.#transactions.confirm(run.name);
      run.hasBegun = true;
      return await (run.transaction ? this.#transactions.run(run) : this.#runPlain(run));
    };
    const describeTimeout = (): string => this.#formatLockTimeout(describeStep(run.name));
    return run.transaction
      ? this.#lock.runExclusive(task, describeTimeout)
      : this.#lock.runShared(task, describeTimeout);
  }

  /** An effect may follow only those errors that later attempts will get too. */
  async #prepareToBegin(name: string | undefined, failureCount: number): Promise<void> {
    if (this.#interruption) throw this.#interruption;
    if (failureCount > 0) await this.#pendingFailures.storeBeforeStep(name, failureCount);
  }

  async #runPlain(run: StepRun): Promise<JournalEntry> {
    const { writer } = this;
    // The first entry also shows a later attempt that the operation has steps.
    if (run.isAtMostOnce || writer.isEmpty) await writer.append(writer.encodeStartMarker(run.name));
    const entry = await runWork(this.#attempt, writer, run);
    await writer.appendFinished(await writer.serialize(entry));
    return entry;
  }

  /** Every attempt, including the first, gets a finished step's value as decoded from its entry. */
  #decodeResult(run: StepRun, entry: JournalEntry, stored: StoredResult | undefined): unknown {
    const { name, id, durationMs, errorClasses = [] } = run;
    const resumed = stored !== undefined;
    if (entry.kind === "failure") {
      const error = codec.decodeFailure(entry.text, [...errorClasses, IdempotencyError]);
      this.#isCallableByName.set(name, !run.isAtMostOnce);
      throw this.#reportError(run, error, "stored", resumed);
    }
    this.#pendingFailures.addValue(name);
    if (entry.kind !== "value") {
      throw this.#reportError(run, new UnserializableValueError(entry), "final", resumed);
    }
    const value = codec.decodeValue(entry.text);
    if (this.#errors.latest?.step.name === name) this.#errors.latest = undefined;
    this.#attempt.client.emit("step", { step: { name, id, resumed, durationMs } });
    return value;
  }

  async #deliverError(run: StepRun, error: unknown): Promise<never> {
    if (run.hasCrashed) await waitForever();
    const isFinal = error instanceof AbandonedStepError ||
      error instanceof UnserializableValueError;
    // A final error recurs in every attempt, regardless of this attempt's lease.
    if (!isFinal && (this.#attempt.isStopped || isInterruption(error))) {
      this.#interruption ??= error;
      throw this.#reportError(run, error, "retryable");
    }
    if (!run.hasBegun || this.#transactions.isConfirmationError(error)) {
      // The error is that of an earlier step, for which this one is not run.
      this.#isCallableByName.set(run.name, true);
      this.#noteLateFailure(run, error);
      throw error;
    }

    // The handler's own transaction stays open until the failure is delivered, and blocks other steps.
    const isBlocking = typeof run.transaction === "object";
    await (isBlocking ? this.deliveries.waitForNewResult() : this.deliveries.waitForFailure());
    this.#pendingFailures.addFailure(run, error);
    this.#isCallableByName.set(run.name, !run.isAtMostOnce);
    throw this.#reportError(run, error, isFinal ? "final" : "retryable");
  }

  /** Emits the step's event, and returns `error`. */
  #reportError(run: StepRun, error: unknown, permanence: Permanence, resumed = false): unknown {
    const { name, id, durationMs } = run;
    const step = { name, id, resumed, durationMs, error };
    this.#errors.add(step, permanence);
    this.#noteLateFailure(run, error);
    this.#attempt.client.emit("step", { step });
    return error;
  }

  #noteLateFailure({ isAtMostOnce }: StepRun, error: unknown): void {
    if (this.#attempt.hasReturned && !isAtMostOnce) this.lateFailure = { error };
  }

  #formatLockTimeout(subject: string): string {
    return `${subject} timed out after ${this.#attempt.context.leaseMs} ms (leaseMs) waiting for ` +
      "earlier steps. A transactional step runs alone, so await it before or after other steps";
  }
}

/** An earlier attempt began an at-most-once step, and stored no result. */
class AbandonedStepError extends IdempotencyError {
  constructor() {
    super("outcome_unknown");
  }
}

function isInterruption(error: unknown): boolean {
  if (!(error instanceof IdempotencyError)) return error instanceof LockTimeoutError;
  return error.code === "store_unavailable" || error.code === "lease_lost";
}
