// `operation.atomically`: the work and its recorded result commit in one transaction, or neither does.

import { type Result, serializeResult } from "../formats/result.ts";
import type { Transaction } from "../stores/types.ts";
import type { Classifier } from "./classify.ts";
import { type ResultSummary, summarizeResult } from "./events.ts";
import type { StepRunner } from "./steps/runner.ts";
import { runWithHeartbeats } from "./steps/transactional.ts";
import type { Attempt, ResultAdapter } from "./types.ts";

interface AtomicAttempt<T> extends Attempt {
  readonly adapter: ResultAdapter<T>;
  readonly classifier: Classifier<T>;
  /** The result that was last written in a transaction. */
  atomicResult: ResultSummary | undefined;
  readonly steps: StepRunner | undefined;
}

export async function runAtomically<T>(
  attempt: AtomicAttempt<T>,
  transaction: Transaction,
  work: () => T | Promise<T>,
): Promise<T> {
  if (typeof transaction?.lock !== "function" || typeof work !== "function") {
    throw new TypeError("atomically() takes store.within(…) and a function");
  }
  const { adapter, classifier, renewer } = attempt;

  async function lockRecord(): Promise<void> {
    if (await attempt.steps?.prepareAtomically(transaction) === "locked") return;
    const isLocked = await renewer.runWithoutRenewals(() => transaction.lock(renewer.lease));
    if (!isLocked) throw attempt.loseLease();
  }

  async function runAndRecord(): Promise<T> {
    const value = await work();
    if (!classifier.isRecordable(value)) {
      await rollBack();
      return value;
    }
    const captured = await adapter.capture(value, {
      isAtomic: true,
      record,
      abortStream: () => Promise.reject(new Error("The response's stream failed")),
      startStream: (_isProduced, onTimeout) => attempt.onTimeout(onTimeout),
    });
    // `captured` may be a copy of `value`, for which `retryable` has been called.
    classifier.cached = { outcome: captured, isRetryable: false };
    return captured;
  }

  async function record(result: Result): Promise<void> {
    const text = await serializeResult(result, renewer.lease.id, attempt.context.keyring);
    attempt.throwIfFinalizing();
    await transaction.complete(renewer.lease, text);
    attempt.atomicResult = summarizeResult(result);
    attempt.atomicState = "completed";
  }

  async function rollBack(): Promise<void> {
    await transaction.abort();
    if (attempt.atomicState === "open") attempt.atomicState = "rolled_back";
  }

  attempt.steps?.throwIfInsideStep("atomically()");
  try {
    attempt.throwIfFinalizing();
    attempt.atomicState = "open";
    await lockRecord();
    attempt.throwIfFinalizing();
    return await runWithHeartbeats(attempt, transaction, runAndRecord);
  } catch (error) {
    // A caller that swallowed the error would commit half of the work, and leave the key free.
    await rollBack();
    throw error;
  }
}
