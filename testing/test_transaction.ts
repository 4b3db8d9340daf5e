import type { PostgresQuery } from "../stores/postgres/adapters.ts";
import { planTransactionalCheckpoint } from "../stores/state_machine.ts";
import { isRunningUnder, type Lease, type Store, type Transaction } from "../stores/types.ts";

/** A transaction of a `TestStore`. */
export interface TestTransaction extends Required<Transaction> {
  /** Calls `write` at the commit, unless the work that registered it was rolled back. */
  onCommit(write: () => unknown): void;
}

export class MemoryTransaction implements TestTransaction {
  readonly #store: Store;
  readonly #locks: Map<string, MemoryTransaction>;
  readonly #ended = Promise.withResolvers<void>();
  readonly #writes: (() => unknown)[] = [];
  /** How many of `#writes` were registered before the lock. `abort` keeps those. */
  #savepoint = 0;
  /** The write to the record, if there is one to commit. */
  #recordWrite: (() => Promise<unknown>) | undefined;
  #lockedId: string | undefined;

  constructor(store: Store, locks: Map<string, MemoryTransaction>) {
    this.#store = store;
    this.#locks = locks;
  }

  onCommit(write: () => unknown): void {
    this.#writes.push(write);
  }

  async lock(lease: Lease): Promise<boolean> {
    return await this.lockForStep(lease) !== undefined;
  }

  async lockForStep(lease: Lease): Promise<string | undefined> {
    if (this.#recordWrite) throw new TypeError("Each step needs its own transaction");
    let holder = this.#locks.get(lease.id);
    while (holder && holder !== this) {
      await holder.#ended.promise;
      holder = this.#locks.get(lease.id);
    }
    this.#locks.set(lease.id, this);
    this.#lockedId = lease.id;
    this.#savepoint = this.#writes.length;
    const record = await this.#store.inspect(lease.id);
    return isRunningUnder(record, lease) ? record!.progress : undefined;
  }

  complete(lease: Lease, result: string): Promise<void> {
    this.#recordWrite = () => this.#store.complete(lease, result);
    return Promise.resolve();
  }

  checkpoint(lease: Lease, entries: string): Promise<void> {
    this.#recordWrite = async () => {
      const record = (await this.#store.inspect(lease.id))!;
      const changes = planTransactionalCheckpoint(lease, entries, record);
      await this.#store.amend!(lease.id, record, changes);
    };
    return Promise.resolve();
  }

  keepAlive(): Promise<void> {
    return Promise.resolve();
  }

  abort(): Promise<void> {
    this.#writes.length = this.#savepoint;
    this.#recordWrite = undefined;
    return Promise.resolve();
  }

  async commit(): Promise<void> {
    this.#unlock();
    await this.#recordWrite?.();
    for (const write of this.#writes) write();
  }

  /** Unlocks the record for the next transaction. Uncommitted writes are discarded. */
  end(): void {
    this.#unlock();
    this.#ended.resolve();
  }

  /** Ends the transaction of a crashed process. */
  crash(): Promise<void> {
    this.end();
    return Promise.resolve();
  }

  #unlock(): void {
    if (this.#lockedId !== undefined) this.#locks.delete(this.#lockedId);
    this.#lockedId = undefined;
  }
}

/**
 * A transaction that the application's driver has opened. Its commit cannot be observed, so the record's
 * write commits as soon as the work has returned.
 */
export class DriverTransaction extends MemoryTransaction {
  readonly #query: PostgresQuery;

  constructor(store: Store, locks: Map<string, MemoryTransaction>, query: PostgresQuery) {
    super(store, locks);
    this.#query = query;
  }

  override async lockForStep(lease: Lease): Promise<string | undefined> {
    await this.#query("savepoint oncekey", []);
    return await super.lockForStep(lease);
  }

  override async complete(lease: Lease, result: string): Promise<void> {
    await super.complete(lease, result);
    await this.#commitAndEnd();
  }

  override async checkpoint(lease: Lease, entries: string): Promise<void> {
    await super.checkpoint(lease, entries);
    await this.#commitAndEnd();
  }

  override async abort(): Promise<void> {
    await super.abort();
    this.end();
    // If this fails, the transaction is aborted and cannot commit, which has the same effect.
    await this.#query("rollback to savepoint oncekey", []).catch(() => {});
  }

  /** The rollback frees the row locks that the retry needs. */
  override crash(): Promise<void> {
    return this.abort();
  }

  async #commitAndEnd(): Promise<void> {
    await this.commit();
    this.end();
  }
}
