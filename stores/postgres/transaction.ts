import { encodeFlags } from "../../formats/flags.ts";
import { createLockedError } from "../errors.ts";
import type { Lease, Transaction } from "../types.ts";
import { type AdaptedQuery, RUN_SCRIPT } from "./adapters.ts";
import type { Names } from "./names.ts";
import { getSqlState, inlineParams, readColumn } from "./statements.ts";

/** The SQLSTATE that the functions of migrations/005_transaction_functions.ts raise. */
const LEASE_LOST = "YK001";
const NO_TRANSACTION = "25P01";
const LOCK_TIMEOUT = "55P03";

/** Locks and writes a record on a connection that is in the application's transaction. */
export class PostgresTransaction implements Required<Transaction> {
  readonly #query: AdaptedQuery;
  readonly #names: Names;
  /** The server's id of the transaction that took the lock. */
  #transactionId = "";

  constructor(query: AdaptedQuery, names: Names) {
    this.#query = query;
    this.#names = names;
  }

  async lock(lease: Lease): Promise<boolean> {
    return await this.#lock(lease, { readsJournal: false }) !== undefined;
  }

  lockForStep(lease: Lease): Promise<string | undefined> {
    return this.#lock(lease, { readsJournal: true });
  }

  complete(lease: Lease, result: string): Promise<void> {
    return this.#write(lease, "finished", { result });
  }

  checkpoint(lease: Lease, entries: string): Promise<void> {
    return this.#write(lease, "running", { entries });
  }

  async keepAlive(): Promise<void> {
    // Unlike a select, an empty statement does not fail between an error in the application's
    // statements and its rollback to a savepoint.
    await this.#query("/* oncekey: the owner is alive */", []);
  }

  async abort(): Promise<void> {
    // If this fails, the transaction is aborted and cannot commit, which has the same effect.
    await this.#query("rollback to savepoint oncekey", []).catch(() => {});
  }

  /** Returns the journal (empty without `readsJournal`), or `undefined` if the lease is lost. */
  async #lock(
    { id, owner, leaseMs, retentionMs, bound }: Lease,
    { readsJournal }: { readsJournal: boolean },
  ): Promise<string | undefined> {
    try {
      const marks = encodeFlags({ leaseMs, bound });
      const boundMarks = encodeFlags({ leaseMs, bound: true });
      const rows = await this.#queryWithSavepoint(
        `select ${this.#names.qualify("_lock_v3")}(
          decode($1, 'hex'), $2, $3, $4, $5::text::float8, $6::text::float8, ${readsJournal}
        )`,
        [id, owner, marks, boundMarks, String(leaseMs), String(retentionMs)],
      );
      const [lockResult] = readColumn(rows);
      if (!lockResult) {
        // `abort` must still roll back to the step's savepoint, not to the new one.
        await this.#query("release savepoint oncekey", []);
        throw new TypeError(
          "This transaction already has a step: each step needs its own transaction",
        );
      }
      const spaceIndex = lockResult.indexOf(" ");
      this.#transactionId = lockResult.slice(0, spaceIndex);
      return lockResult.slice(spaceIndex + 1);
    } catch (error) {
      const state = getSqlState(error);
      if (state === LEASE_LOST) return undefined;
      if (state === LOCK_TIMEOUT) throw createLockedError(id);
      if (state !== NO_TRANSACTION) throw error;
      throw new TypeError("within() takes a connection in an open transaction, not a pool");
    }
  }

  /** Runs a statement and then sets a savepoint, in one round trip if the driver allows that. */
  async #queryWithSavepoint(text: string, params: string[]): Promise<Iterable<object>> {
    const runScript = this.#query[RUN_SCRIPT];
    if (runScript) return await runScript(`${inlineParams(text, params)}; savepoint oncekey`);

    // Both are sent at once, for a driver that pipelines. If both fail, the first error is reported.
    const [rows, savepoint] = await Promise.allSettled([
      this.#query(text, params),
      this.#query("savepoint oncekey", []),
    ]);
    if (rows.status === "rejected") throw rows.reason;
    if (savepoint.status === "rejected") throw savepoint.reason;
    return rows.value;
  }

  async #write(
    lease: Lease,
    state: "running" | "finished",
    { result = "", entries = "" },
  ): Promise<void> {
    const { id, owner, retentionMs } = lease;
    const isRunning = state === "running";
    const leaseMs = isRunning ? lease.leaseMs : 0;
    const marks = encodeFlags({ leaseMs, bound: isRunning });
    const keepsJournal = isRunning || lease.keepsProgress === true;
    const transactionId = this.#transactionId;
    await this.#query(
      `select ${this.#names.qualify("_write_v3")}(
        decode($1, 'hex'), $2, $3, $4, $5, $6, $7, ${keepsJournal}, $8::text::float8,
        $9::text::float8
      )::text`,
      [id, owner, transactionId, state, result, marks, entries, `${leaseMs}`, `${retentionMs}`],
    );
  }
}
