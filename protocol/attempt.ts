// One run of a handler, from the acquisition of its lease until its final write has succeeded.

import { type Result, UNAVAILABLE, UNKNOWN } from "../formats/result.ts";
import { CancellableDelay, getRemainingMs } from "../internal/clock.ts";
import { UNLISTED, type Watched } from "../internal/watchlist.ts";
import type { LocalAttempt } from "../stores/in_flight.ts";
import type { Lease } from "../stores/types.ts";
import type { AcquiredLease } from "./acquire.ts";
import { Classifier, type HandlerResult } from "./classify.ts";
import { IdempotencyError } from "./errors.ts";
import type { ResultSummary } from "./events.ts";
import {
  type FinalizeStatus,
  type FinalizingAttempt,
  recordResult,
  releaseKey,
} from "./finalize.ts";
import { type LeaseLossReason, LeaseRenewer } from "./lease_renewer.ts";
import type { Context } from "./options.ts";
import { StepRunner } from "./steps/runner.ts";
import type { StoreClient } from "./store_client.ts";
import type { AtomicState, Attempt, Recorder, ResultAdapter } from "./types.ts";

/** The handler's result is not the recorded one, or may not be, so its caller must not get it. */
export class OwnerReplacedError extends IdempotencyError {
  constructor() {
    super("lease_lost");
  }
}

/** An attempt that ends quickly, without steps or a stream, creates no renewer, timer or signal. */
export class RunningAttempt<T>
  implements Attempt, Recorder, FinalizingAttempt, LocalAttempt, Watched {
  readonly isAtomic = false;
  readonly context: Context;
  readonly client: StoreClient;
  readonly adapter: ResultAdapter<T>;
  readonly classifier: Classifier<T>;
  /** Set once this attempt or an earlier one has begun a step. */
  steps: StepRunner | undefined;
  atomicState: AtomicState = "unused";
  atomicResult: ResultSummary | undefined;
  activeTransactionCount = 0;
  hasReturned = false;
  isFinalizing = false;
  watchIndex: number = UNLISTED;
  /** Starts the timers, in the request's async context. */
  onStillPending!: () => void;
  readonly #acquired: AcquiredLease;
  #renewer: LeaseRenewer | undefined;
  #maxRunDelay: CancellableDelay | undefined;
  #timeoutListeners: ((reason: Error) => void)[] | undefined;
  #resolveResult: ((result: HandlerResult<T>) => void) | undefined;
  /** The first try of the final write. */
  #finalStatus: Promise<FinalizeStatus> | undefined;
  #controller: AbortController | undefined;
  /** The status of a response that is sent but not recorded, for the event. */
  #unrecordedStatus: number | undefined;
  #isLeaseLost = false;
  #isStreaming = false;
  #hasEnded = false;

  constructor(client: StoreClient, adapter: ResultAdapter<T>, acquired: AcquiredLease) {
    this.context = client.context;
    this.client = client;
    this.adapter = adapter;
    this.classifier = new Classifier(adapter, this);
    this.#acquired = acquired;
    if (acquired.journal) this.steps = new StepRunner(this, acquired);
  }

  get renewer(): LeaseRenewer {
    this.#renewer ??= new LeaseRenewer(
      this.client,
      this.#acquired,
      this.#handleLeaseLoss.bind(this),
    );
    return this.#renewer;
  }

  get lease(): Lease {
    return (this.#renewer ?? this.#acquired).lease;
  }

  get signal(): AbortSignal {
    return this.#getController().signal;
  }

  get fingerprint(): string {
    return this.lease.fingerprint;
  }

  get isStopped(): boolean {
    return this.#isLeaseLost || this.isFinalizing;
  }

  get mayBeFinished(): boolean {
    return this.isStopped || this.renewer.mayBeTakenOver || this.atomicState !== "unused";
  }

  /** Resolves when `handler` and its steps have ended, or after `maxRunMs`. It never rejects. */
  run(handler: () => T | Promise<T>): Promise<HandlerResult<T>> {
    this.client.tracked.addAttempt(this.lease.id, this);
    new Promise<void>((resolve) => this.onStillPending = resolve).then(() => this.#startTimers());
    this.context.watchlist.add(this);
    return new Promise((resolve) => {
      this.#resolveResult = resolve;
      this.#callHandler(handler, resolve);
    });
  }

  getStepRunner(): StepRunner {
    if (!this.context.store.checkpoint || this.#acquired.record.progress === undefined) {
      throw new TypeError(
        'Steps need a store with a "checkpoint" method, whose records have their "progress". A ' +
          "wrapper passes both on, and a SwapStore gets them by extending ResumableStore",
      );
    }
    this.steps ??= new StepRunner(this, this.#acquired);
    return this.steps;
  }

  record(result: Result): Promise<void> {
    const { steps } = this;
    const status = steps
      ? this.#checkSteps(steps, result).then(() => this.recordUnchecked(result))
      : this.recordUnchecked(result);
    return status.then((status) => this.#throwIfReplaced(status));
  }

  /** As `record`, but it checks neither the steps nor whether the owner was replaced. */
  recordUnchecked(result: Result): Promise<FinalizeStatus> {
    this.#startFinalizing();
    // The cache references the handler's response, which a pending write must not keep in memory.
    this.classifier.cached = undefined;
    this.#finalStatus ??= recordResult(this, result);
    return this.#finalStatus;
  }

  /** Frees the key. `sent` is what the caller gets, for the event. */
  release(sent?: HandlerResult<T>): Promise<FinalizeStatus> {
    if (sent?.kind === "returned") this.#unrecordedStatus = this.adapter.readStatus?.(sent.value);
    const writer = this.steps?.writer;
    this.#startFinalizing();
    this.#finalStatus ??= releaseKey(this, writer && (() => writer.flushUnsavedEntries()));
    return this.#finalStatus;
  }

  /** Frees the key for the same payload only, and keeps the journal. */
  async suspend(steps: StepRunner, sent?: HandlerResult<T>): Promise<FinalizeStatus> {
    await steps.writeStartMarker();
    await this.#waitForSteps(steps);
    this.renewer.bindKey();
    return await this.release(sent);
  }

  startStream(isGeneratedByHandler: () => boolean, onTimeout: (reason: Error) => void): void {
    this.#isStreaming = !this.steps || isGeneratedByHandler();
    this.onTimeout(onTimeout);
  }

  abortStream(): Promise<FinalizeStatus> {
    if (this.isFinalizing || !this.steps) return this.recordUnchecked(UNAVAILABLE);
    return this.suspend(this.steps);
  }

  onTimeout(listener: (reason: Error) => void): void {
    this.#timeoutListeners ??= [];
    this.#timeoutListeners.push(listener);
  }

  throwIfFinalizing(): void {
    if (this.isFinalizing) throw this.signal.reason ?? new IdempotencyError("lease_lost");
  }

  loseLease(): IdempotencyError {
    const reason = new IdempotencyError("lease_lost");
    if (!this.#isLeaseLost) this.client.emit("lease_lost");
    this.#isLeaseLost = true;
    this.#getController().abort(reason);
    return reason;
  }

  simulateCrash(error: Error): void {
    this.#resolveResult?.({ kind: "threw", error });
    this.release();
  }

  end(status: FinalizeStatus, written: ResultSummary | undefined): void {
    this.#hasEnded = true;
    this.context.watchlist.remove(this);
    this.#renewer?.stop();
    if (status === "lost") this.loseLease();
    if (status === "recorded") this.#emitEnd("recorded", written ?? this.atomicResult);
    if (status === "released") {
      const summary = this.#unrecordedStatus ? { status: this.#unrecordedStatus } : undefined;
      this.#emitEnd(this.steps ? "suspended" : "released", summary);
    }
    this.client.tracked.removeAttempt(this.lease.id, this);
  }

  #emitEnd(outcome: "recorded" | "suspended" | "released", summary?: ResultSummary): void {
    this.client.emit(outcome, this.steps?.describeEnd(summary) ?? summary);
  }

  async #callHandler(
    handler: () => T | Promise<T>,
    resolve: (result: HandlerResult<T>) => void,
  ): Promise<void> {
    try {
      const value = await handler();
      this.hasReturned = true;
      if (this.steps) await this.#waitAfterReturn(this.steps, value);
      if (this.steps && this.classifier.isRecordable(value)) {
        const isSuccess = this.adapter.getStatusClass(value) === "success";
        await this.steps.throwIfIncomplete({ isSuccess });
      }
      resolve({ kind: "returned", value });
    } catch (error) {
      this.steps?.noteHandlerFailure(error);
      await this.steps?.deliveries.waitUntilIdle();
      resolve({ kind: "threw", error });
    }
  }

  async #waitAfterReturn(steps: StepRunner, value: T): Promise<void> {
    if (!this.classifier.isRecordable(value)) {
      steps.noteHandlerFailure(this.adapter.findError?.(value));
    }
    await steps.deliveries.waitUntilIdle();
  }

  async #startTimers(): Promise<void> {
    if (this.#hasEnded) return;
    const { clock, maxRunMs } = this.context;
    const elapsedMs = clock.now() - this.#acquired.grantedAt;
    this.renewer.start(elapsedMs);
    if (this.isFinalizing) return;
    const remainingMs = getRemainingMs(maxRunMs, elapsedMs);
    this.#maxRunDelay = new CancellableDelay(clock);
    if (remainingMs === 0 || await this.#maxRunDelay.wait(remainingMs)) this.#handleTimeout();
  }

  #throwIfReplaced(status: FinalizeStatus): void {
    const mayBeReplaced = status === "pending" &&
      (this.#isLeaseLost || this.renewer.mayBeTakenOver);
    if (status === "lost" || mayBeReplaced) throw new OwnerReplacedError();
  }

  /** Suspends the operation and throws if a step is incomplete. A stream may have run more steps. */
  async #checkSteps(steps: StepRunner, result: Result): Promise<void> {
    await this.#waitForSteps(steps);
    if (this.isFinalizing) return;
    try {
      // A framework may end a stream normally even if the code that produces it has thrown.
      if (this.#isStreaming && steps.lateFailure) throw steps.lateFailure.error;
      const isSuccess = result.kind !== "response" || result.head.status < 400;
      await steps.throwIfIncomplete({ isSuccess });
    } catch (error) {
      const isRetryable = steps.getPermanence(error) === "retryable";
      await (isRetryable ? this.suspend(steps) : this.recordUnchecked(UNKNOWN));
      throw error;
    }
  }

  /** The lease is kept until every running step has ended, or until `maxRunMs`. */
  async #waitForSteps({ deliveries }: StepRunner): Promise<void> {
    if (deliveries.isIdle || this.isFinalizing) return;
    await Promise.race([
      deliveries.waitUntilIdle(),
      new Promise((resolve) => this.onTimeout(resolve)),
    ]);
  }

  /** After a presumed loss, the owner still tries to renew and to record. */
  #handleLeaseLoss(reason: LeaseLossReason): void {
    // The attempt's own final write also ends the lease.
    if (this.isFinalizing || this.atomicState === "completed") return;
    // A transaction's row lock prevents a takeover, even while renewals fail.
    if (reason === "unreachable" && this.activeTransactionCount > 0) return;
    this.loseLease();
  }

  #handleTimeout(): void {
    const reason = new IdempotencyError("timed_out");
    const listeners = this.#timeoutListeners ?? [];
    this.client.emit("timed_out");
    this.#resolveResult?.({ kind: "timed_out" });
    this.recordUnchecked(UNKNOWN);
    for (const listener of listeners) listener(reason);
    this.#getController().abort(reason);
  }

  #startFinalizing(): void {
    this.isFinalizing = true;
    this.#maxRunDelay?.cancel();
    // These reference the request and the response, which a pending write must not keep in memory.
    this.#timeoutListeners = undefined;
    this.#resolveResult = undefined;
  }

  #getController(): AbortController {
    this.#controller ??= new AbortController();
    return this.#controller;
  }
}
