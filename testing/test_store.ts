import { AsyncLocalStorage } from "node:async_hooks";
import { checkChoice, checkType } from "../internal/validation.ts";
import { crashPlans, type CrashPoint } from "../protocol/steps/crash_plan.ts";
import { createLockedError } from "../stores/errors.ts";
import { MemoryStore } from "../stores/memory/store.ts";
import type { PostgresQuery } from "../stores/postgres/adapters.ts";
import { planGracePeriod, readFlags } from "../stores/state_machine.ts";
import type { Draft, Expected, Lease, StoredRecord, Transaction } from "../stores/types.ts";
import { DriverTransaction, MemoryTransaction, type TestTransaction } from "./test_transaction.ts";

/** The error with which a request or call rejects after {@linkcode TestStore.crashAt}. */
export class SimulatedCrash extends Error {
  /** Always `"SimulatedCrash"`. */
  override readonly name: string = "SimulatedCrash";
}

/** The owner token and the grace token of a record whose process has crashed. */
const CRASHED = "crashed";

/** A memory store for a handler's unit tests. It has transactions, and can crash at a step. */
export class TestStore extends MemoryStore {
  readonly #crashPoints = new Map<string, CrashPoint>();
  readonly #crashedOwners = new Set<string>();
  /** The open transaction that holds each record. */
  readonly #locks = new Map<string, MemoryTransaction>();
  readonly #enclosingTransaction = new AsyncLocalStorage<MemoryTransaction>();

  /** Creates an empty store. */
  constructor() {
    super();
    crashPlans.set(this, {
      crashIfPlanned: (lease, step, point) => this.#crashIfPlanned(lease, step, point),
      throwIfUnused: () => this.#throwIfUnused(),
    });
  }

  /**
   * Crashes the next attempt that reaches the step `name`: by default after the step's work, and before
   * its value is stored. The handler stops, its open transaction rolls back, and the request rejects
   * with a {@linkcode SimulatedCrash}. The next retry takes over immediately.
   *
   * If an operation with steps reaches its outcome first, its request rejects with an error that names
   * the unused crash point.
   */
  crashAt(name: string, point: CrashPoint = "after"): void {
    checkType("name", name, "string");
    this.#crashPoints.set(name, checkChoice("point", point, ["before", "after"]));
  }

  /**
   * Simulates a database transaction and `store.within`: pass `transaction` to `step` or
   * `atomically`. It commits when `work` resolves, and rolls back when it throws.
   */
  async transaction<T>(work: (transaction: TestTransaction) => T): Promise<Awaited<T>> {
    const transaction = new MemoryTransaction(this, this.#locks);
    try {
      const value = await this.#enclosingTransaction.run(transaction, work, transaction);
      await transaction.commit();
      return value;
    } finally {
      transaction.end();
    }
  }

  /**
   * As `PostgresStore.within`. Inside {@linkcode TestStore.transaction} it returns that transaction, and
   * does not call `query`. Elsewhere `query` gets only savepoint statements, and the record's write
   * commits as soon as the work has returned.
   */
  within(query: PostgresQuery): Required<Transaction> {
    checkType("query", query, "function");
    return this.#enclosingTransaction.getStore() ?? new DriverTransaction(this, this.#locks, query);
  }

  /** Throws if a crash point is unused. */
  [Symbol.dispose](): void {
    this.#throwIfUnused();
  }

  /** See {@linkcode Store.release}. A crashed process releases nothing. */
  override release(lease: Lease): Promise<"released" | "finished" | "lost"> {
    if (this.#crashedOwners.has(lease.owner)) return Promise.resolve("released");
    return super.release(lease);
  }

  /** As on Postgres, a record that a transaction has locked accepts only renewals. */
  protected override swap(
    id: string,
    expected: Expected | undefined,
    draft: Draft,
  ): Promise<StoredRecord | undefined> {
    const isRenewal = draft.state === "running" && draft.progress === undefined;
    if (this.#locks.has(id) && expected && !isRenewal) return Promise.reject(createLockedError(id));
    return super.swap(id, expected, draft);
  }

  async #crashIfPlanned(lease: Lease, step: string, point: CrashPoint): Promise<Error | undefined> {
    if (this.#crashPoints.get(step) !== point) return undefined;
    this.#crashPoints.delete(step);
    this.#crashedOwners.add(lease.owner);
    await this.#locks.get(lease.id)?.crash();
    await this.#abandonRecord(lease);
    return new SimulatedCrash(`The process crashed ${point} the work of step "${step}"`);
  }

  #throwIfUnused(): void {
    const [name] = this.#crashPoints.keys();
    if (name === undefined) return;
    this.#crashPoints.clear();
    throw new Error(`crashAt(${JSON.stringify(name)}) is unused: no step with that name has run`);
  }

  /** Writes the record of a dead owner whose lease and grace period have both expired. */
  async #abandonRecord({ id, retentionMs }: Lease): Promise<void> {
    for (let record = await this.inspect(id); record; record = await this.inspect(id)) {
      const { marks } = planGracePeriod(readFlags(id, record), CRASHED);
      const draft = { ...record, owner: CRASHED, marks, leaseMs: 0, retentionMs };
      if (await super.swap(id, record, draft) === draft) return;
    }
  }
}
