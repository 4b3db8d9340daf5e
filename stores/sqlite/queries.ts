import type { DatabaseSync, StatementSync } from "node:sqlite";
import { getBackoffMs } from "../../internal/backoff.ts";
import { sleep } from "../../internal/clock.ts";
import {
  isExpected,
  PAGE_BYTES,
  PAGE_RECORDS,
  readRow,
  RESULT_START_LENGTH,
  type Row,
  toRow,
} from "../rows.ts";
import type { Draft, Expected, InspectedRecord, ListedRecord, StoredRecord } from "../types.ts";

/** The suffix is not the schema version: migrations alter this table and keep its name. */
export const TABLE = "oncekey_records_v1";

const LOCK_TIMEOUT_MS = 5000;
const BACKOFF = { firstMs: 2, maxMs: 4, jitter: true };

const COLUMNS = `state, fingerprint, owner, attempt, result, marks, progress, labels,
  created_at, lease_ends_at, expires_at`;
const VALUES = `:state, :fingerprint, :owner, :attempt, :result, :marks, :progress, :labels,
  :createdAt, :leaseEndsAt, :expiresAt`;

/** The members of a `Row`, except `result`. */
const SELECTED_COLUMNS = `state, fingerprint, owner, attempt, marks, progress, labels,
  created_at as createdAt, lease_ends_at as leaseEndsAt, expires_at as expiresAt`;

/** Changes with every write that changes a row's result. */
const ROW_VERSION = "id || state || owner || marks || lease_ends_at";
const MIN_CACHED_LENGTH = 64 * 1024;

export type Swap = [id: string, expected: Expected | undefined, draft: Draft];

/** SQLite opens a temporary database for these paths, whose records would be lost without an error. */
export function isTemporaryPath(path: string): boolean {
  return path === "" || path === ":memory:";
}

/** Runs `action` under the write lock, and commits unless it throws. */
export function runInTransaction<T>(database: DatabaseSync, action: () => T): T {
  database.exec("begin immediate");
  try {
    const result = action();
    database.exec("commit");
    return result;
  } finally {
    if (database.isTransaction) database.exec("rollback");
  }
}

/** Retries `action` while another connection has the lock. `busy_timeout` would block the event loop. */
export async function retryWhileLocked<T>(action: () => T): Promise<T> {
  const deadline = performance.now() + LOCK_TIMEOUT_MS;
  for (let failureCount = 1;; failureCount++) {
    try {
      return action();
    } catch (error) {
      // On Deno the error has no code.
      const isLocked = /database is locked/.test((error as Error).message);
      if (!isLocked || performance.now() > deadline) throw error;
    }
    await sleep(getBackoffMs(failureCount, BACKOFF));
  }
}

/** The statements on the table of records. Each throws immediately if the file is locked. */
export class Table {
  readonly #database: DatabaseSync;
  readonly #selectTime: StatementSync;
  readonly #select: StatementSync;
  readonly #selectNext: StatementSync;
  readonly #upsert: StatementSync;
  readonly #deleteExpired: StatementSync;
  /** The latest large result that was read, so that a burst of replays shares one string. */
  #cached: WeakRef<{ version: string; result: string }> | undefined;

  constructor(database: DatabaseSync) {
    this.#database = database;
    this.#selectTime = database.prepare(
      "select cast((julianday() - julianday('1970-01-01')) * 86400000 as integer) as now",
    );
    this.#select = database.prepare(`
      select iif(${ROW_VERSION} = ?, null, result) as result, ${ROW_VERSION} as version, ${SELECTED_COLUMNS}
      from ${TABLE} where id = ?`);
    this.#selectNext = database.prepare(`
      select id, substr(result, 1, ${RESULT_START_LENGTH}) as result, ${SELECTED_COLUMNS},
        length(result) + length(progress) + length(labels) as bytes
      from ${TABLE} where id > ? order by id limit 1`);
    this.#upsert = database.prepare(`
      insert into ${TABLE} (id, ${COLUMNS}) values (:id, ${VALUES})
      on conflict (id) do update set (${COLUMNS}) = (${VALUES})`);
    this.#deleteExpired = database.prepare(`
      delete from ${TABLE}
      where rowid in (select rowid from ${TABLE} where expires_at <= ? limit ?)`);
  }

  inspect(id: string): InspectedRecord | undefined {
    const row = this.#readRow(id);
    return row && readRow(row, this.#readTime());
  }

  /** Applies `swaps` in one transaction, and so with one sync to disk. Returns the resulting records. */
  swapAll(swaps: Swap[]): (StoredRecord | undefined)[] {
    return runInTransaction(this.#database, () => {
      const now = this.#readTime();
      return swaps.map(([id, expected, draft]) => {
        const record = readRow(this.#readRow(id), now);
        if (!isExpected(record, expected)) return record;
        this.#upsert.run({ id, ...toRow(draft, record, now) });
        return draft;
      });
    });
  }

  /** Reads a page of the rows that follow `afterId`. `lastId` equals `afterId` if there are none. */
  readPage(afterId: string): { records: ListedRecord[]; lastId: string } {
    const now = this.#readTime();
    const records: ListedRecord[] = [];
    let lastId = afterId;
    for (let count = 0, pageBytes = 0; count < PAGE_RECORDS && pageBytes < PAGE_BYTES; count++) {
      const next = this.#selectNext.get(lastId);
      if (!next) break;
      const { id, bytes, ...row } = next as Row & { id: string; bytes: number };
      const record = readRow(row, now);
      if (record) records.push({ ...record, id });
      lastId = id;
      // SQLite reads an entire result to return its start, so its full length is counted.
      pageBytes += bytes;
    }
    return { records, lastId };
  }

  /** Deletes at most `limit` expired rows, and returns their count. */
  purge(limit: number): number {
    return Number(this.#deleteExpired.run(this.#readTime(), limit).changes);
  }

  /** The store's clock, in milliseconds since 1970. An application's fake timers do not affect it. */
  #readTime(): number {
    return this.#selectTime.get()!.now as number;
  }

  #readRow(id: string): Row | undefined {
    const cached = this.#cached?.deref();
    const found = this.#select.get(cached?.version ?? null, id);
    if (!found) return undefined;
    const { version, ...row } = found as Row & { version: string };
    if (version === cached?.version) return { ...row, result: cached.result };
    if (row.result.length >= MIN_CACHED_LENGTH) {
      this.#cached = new WeakRef({ version, result: row.result });
    }
    return row;
  }
}
