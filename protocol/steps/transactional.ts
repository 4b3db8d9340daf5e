// Support for work that runs inside the application's transaction.

import type { JournalEntry } from "../../formats/journal.ts";
import { CancellableDelay } from "../../internal/clock.ts";
import type { Transaction } from "../../stores/types.ts";
import { IdempotencyError } from "../errors.ts";
import { RENEWALS_PER_LEASE } from "../lease_renewer.ts";
import type { OpenTransaction } from "../operation.ts";
import type { Attempt } from "../types.ts";
import type { JournalWriter } from "./journal_writer.ts";
import { checkTransaction, createDuplicateStepError, describeStep } from "./step_call.ts";
import { runWork, type StepRun, UnserializableValueError } from "./work.ts";

/**
 * Runs `work` while sending heartbeats on `transaction`. The database ends a transaction that is idle
 * for `leaseMs`, presuming its owner dead, but a live owner may wait longer for another service.
 */
export async function runWithHeartbeats<R>(
  attempt: Attempt,
  transaction: Transaction,
  work: () => Promise<R>,
): Promise<R> {
  const { clock, leaseMs } = attempt.context;
  const delay = new CancellableDelay(clock);
  async function sendHeartbeats(): Promise<void> {
    // After `maxRunMs` the transaction must time out, since its lock blocks the final write.
    while (await delay.wait(leaseMs / RENEWALS_PER_LEASE) && !attempt.isFinalizing) {
      // If the transaction has failed, the next statement of `work` reports that.
      await transaction.keepAlive?.().catch(() => {});
    }
  }

  sendHeartbeats();
  attempt.activeTransactionCount++;
  try {
    return await work();
  } finally {
    attempt.activeTransactionCount--;
    delay.cancel();
  }
}

/** Runs transactional steps, and tracks those that have a value but no confirmed commit. */
export class TransactionalSteps {
  /** The first step that was run, whose transaction may have stored nothing. */
  firstName: string | undefined;
  readonly #attempt: Attempt;
  readonly #writer: JournalWriter;
  readonly #unconfirmedEntries = new Map<string, JournalEntry>();
  readonly #committedEntries = new Map<string, JournalEntry>();
  readonly #confirmationErrors = new Set<unknown>();

  constructor(attempt: Attempt, writer: JournalWriter) {
    this.#attempt = attempt;
    this.#writer = writer;
  }

  get hasUnconfirmed(): boolean {
    return this.#unconfirmedEntries.size > 0;
  }

  isUnconfirmed(name: string): boolean {
    return this.#unconfirmedEntries.has(name);
  }

  /** Whether `error` is about the commit of an earlier step, and so is no failure of the current one. */
  isConfirmationError(error: unknown): boolean {
    return this.#confirmationErrors.has(error);
  }

  /** Resolves with the entry that commits with the step's writes. */
  run(run: StepRun): Promise<JournalEntry> {
    const transaction = run.transaction!;
    this.firstName ??= run.name;
    return typeof transaction === "function"
      ? this.#openAndRun(run, transaction)
      : this.#runInside(run, transaction);
  }

  /**
   * Throws `not_committed` unless all steps have committed. `nextStep` is about to run, so it is the only
   * one that may have been rolled back, and it must not have committed.
   */
  async confirm(nextStep?: string): Promise<void> {
    if (this.hasUnconfirmed) await this.#writer.waitForTransactions();
    this.#checkCommits(nextStep);
  }

  /** As `confirm`, from inside the next transaction, whose lock waits for the previous one to end. */
  async lockAndConfirm(transaction: Transaction, nextStep?: string): Promise<void> {
    await this.#writer.lock(transaction);
    this.#checkCommits(nextStep);
  }

  async #openAndRun(run: StepRun, open: OpenTransaction<unknown>): Promise<JournalEntry> {
    const { name } = run;
    // `open` may call its argument again, for example after a serialization failure.
    let latestTry: Promise<JournalEntry> | undefined;
    try {
      await open(async (transaction, tx) => {
        latestTry = this.#runInside(run, checkTransaction(transaction), tx);
        await latestTry;
      });
      if (latestTry) return await latestTry;
      throw new TypeError(`${describeStep(name)}: "transaction" resolved without calling run()`);
    } catch (error) {
      // A driver may reject as soon as its connection closes, while the work is still running.
      await latestTry?.catch(() => {});
      // A commit may have been applied although its reply was lost.
      if (this.isUnconfirmed(name)) {
        await this.#writer.waitForTransactions();
        this.#noteCommit(name);
        this.#unconfirmedEntries.delete(name);
      }
      const committed = latestTry && this.#committedEntries.get(name);
      if (committed) return committed;
      throw error;
    }
  }

  async #runInside(run: StepRun, transaction: Transaction, tx?: unknown): Promise<JournalEntry> {
    const attempt = this.#attempt;
    const writer = this.#writer;
    try {
      await this.lockAndConfirm(transaction, run.name);
      this.#unconfirmedEntries.delete(run.name);
      // The lock's reply may be so late that the database has ended the transaction as idle.
      if (attempt.renewer.mayBeTakenOver) await transaction.keepAlive?.();
      const work = (): Promise<JournalEntry> => runWork(attempt, writer, run, tx);
      const entry = await runWithHeartbeats(attempt, transaction, work);
      if (entry.kind !== "value") throw new UnserializableValueError(entry);
      await writer.appendInTransaction(transaction, entry);
      this.#unconfirmedEntries.set(run.name, entry);
      return entry;
    } catch (error) {
      // A caller that swallowed the error would commit the step's writes without its value.
      await transaction.abort();
      throw error;
    }
  }

  #checkCommits(nextStep: string | undefined): void {
    for (const name of this.#unconfirmedEntries.keys()) {
      if (this.#noteCommit(name) || name === nextStep) continue;
      this.#throwConfirmationError(new IdempotencyError("not_committed"));
    }
    if (nextStep !== undefined && this.#committedEntries.has(nextStep)) {
      this.#throwConfirmationError(createDuplicateStepError(nextStep));
    }
  }

  /** Returns whether the store has shown the commit of the unconfirmed step `name`. */
  #noteCommit(name: string): boolean {
    if (!this.#writer.hasValue(name)) return false;
    this.#committedEntries.set(name, this.#unconfirmedEntries.get(name)!);
    this.#unconfirmedEntries.delete(name);
    return true;
  }

  #throwConfirmationError(error: Error): never {
    this.#confirmationErrors.add(error);
    throw error;
  }
}
