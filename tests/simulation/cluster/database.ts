// The memory store, with transactions that behave like those of stores/postgres.

import { encodeFlags } from "../../../formats/flags.ts";
import type { Clock, Timer } from "../../../internal/clock.ts";
import { createLockedError } from "../../../stores/errors.ts";
import { isExpected } from "../../../stores/rows.ts";
import { readFlags } from "../../../stores/state_machine.ts";
import {
  type Draft,
  type Expected,
  isRunningUnder,
  type Lease,
  type StoredRecord,
} from "../../../stores/types.ts";
import { VirtualStore } from "../fixtures.ts";
import type { Commit, Row } from "../history.ts";

/** How long a transaction waits for the lock of another. */
const LOCK_TIMEOUT_MS = 2000;

export class Database extends VirtualStore {
  readonly clock: Clock;
  /** For the id of each locked record, the callbacks of the transactions that wait for it. */
  readonly #locks = new Map<string, Set<() => void>>();

  constructor(clock: Clock) {
    super(clock);
    this.clock = clock;
  }

  isLocked(id: string): boolean {
    return this.#locks.has(id);
  }

  async lock(id: string): Promise<void> {
    while (this.#locks.has(id)) {
      await new Promise<void>((resolve, reject) => {
        const timeout = this.clock.after(LOCK_TIMEOUT_MS, () => reject(createLockedError(id)));
        this.#locks.get(id)!.add(() => {
          timeout.cancel();
          resolve();
        });
      });
    }
    this.#locks.set(id, new Set());
  }

  /** Releases the lock. With `draft`, it first writes that over the `locked` record. */
  unlock(id: string, locked?: StoredRecord, draft?: Draft): void {
    if (locked && draft) super.swap(id, { ...locked, lapsed: false }, draft);
    for (const onUnlock of this.#locks.get(id)!) onUnlock();
    this.#locks.delete(id);
  }

  protected override swap(id: string, expected: Expected | undefined, draft: Draft) {
    if (this.isLocked(id)) return this.#swapLocked(id, expected, draft);
    return super.swap(id, expected, draft);
  }

  /** The lease of a locked record counts as live, so a renewal succeeds although it writes nothing. */
  async #swapLocked(id: string, expected: Expected | undefined, draft: Draft) {
    const record = { ...(await this.inspect(id))!, lapsed: false, lapsedForMs: 0 };
    if (!isExpected(record, expected)) return record;
    const isRenewal = draft.state === "running" && draft.owner === record.owner &&
      draft.progress === undefined && !readFlags(id, draft).graceToken;
    if (isRenewal) return draft;
    throw createLockedError(id);
  }
}

/** One transaction, on the database's side of its connection. */
export class Session {
  readonly #database: Database;
  #heldLock: { lease: Lease; record: StoredRecord; lockedAt: number } | undefined;
  /** What the transaction has written to the record since it locked it. */
  #change: Commit | undefined;
  #rows: Row[] = [];
  #idleTimeout: Timer | undefined;
  #hasEnded = false;

  constructor(database: Database) {
    this.#database = database;
  }

  /** Returns the journal, or `undefined` if the lease is lost. */
  async lock(lease: Lease): Promise<string | undefined> {
    const database = this.#database;
    await database.lock(lease.id);
    const record = await database.inspect(lease.id);
    if (!record || !isRunningUnder(record, lease)) {
      database.unlock(lease.id);
      this.#hasEnded = true;
      return undefined;
    }
    this.#heldLock = { lease, record, lockedAt: database.clock.now() };
    this.keepAlive();
    return record.progress;
  }

  /** An application's write. It takes no time, and is discarded if the transaction has ended. */
  insert(row: Row): void {
    this.#rows.push(row);
  }

  write(change: Pick<Commit, "result" | "entries">): void {
    this.keepAlive();
    this.#change = { ...change, writtenAt: this.#database.clock.now() };
  }

  keepAlive(): void {
    if (this.#hasEnded) throw new Error("The transaction has ended");
    if (!this.#heldLock) return;
    this.#idleTimeout?.cancel();
    this.#idleTimeout = this.#database.clock.after(
      this.#heldLock.lease.leaseMs,
      () => this.rollback(),
    );
  }

  /** Rolls back to the savepoint that follows the lock. */
  abort(): void {
    this.keepAlive();
    this.#change = undefined;
    this.#rows = [];
  }

  commit(): Commit | undefined {
    this.keepAlive();
    for (const row of this.#rows) row.committedAt = this.#database.clock.now();
    if (!this.#heldLock) return undefined;
    const commit = this.#change ?? { writtenAt: this.#heldLock.lockedAt };
    this.#end(this.#toDraft(commit));
    return commit;
  }

  rollback(): void {
    if (!this.#hasEnded) this.#end();
  }

  #end(draft?: Draft): void {
    this.#hasEnded = true;
    this.#idleTimeout?.cancel();
    if (this.#heldLock) {
      this.#database.unlock(this.#heldLock.lease.id, this.#heldLock.record, draft);
    }
  }

  #toDraft({ writtenAt, result, entries }: Commit): Draft {
    const { lease: { id, leaseMs, retentionMs, bound: wasBound }, record } = this.#heldLock!;
    const base = { ...record, lapsed: false, retentionMs };
    if (result !== undefined) {
      const marks = encodeFlags({ leaseMs: 0 });
      return { ...base, state: "finished", result, progress: "", marks, leaseMs: 0 };
    }
    const bound = wasBound || entries !== undefined || readFlags(id, record).bound;
    return {
      ...base,
      progress: record.progress + (entries ?? ""),
      marks: encodeFlags({ leaseMs, bound }),
      leaseMs: writtenAt + leaseMs - this.#database.clock.now(),
    };
  }
}
