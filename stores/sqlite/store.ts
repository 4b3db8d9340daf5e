import { DatabaseSync } from "node:sqlite";
import { checkNoOthers, checkType } from "../../internal/validation.ts";
import { createAutoPurger } from "../auto_purge.ts";
import { Batcher } from "../batcher.ts";
import { createClosedError } from "../errors.ts";
import { drainBeforeClose, type DrainOptions } from "../in_flight.ts";
import { ResumableStore } from "../swap_store.ts";
import type { Draft, Expected, InspectedRecord, ListedRecord, StoredRecord } from "../types.ts";
import { initializeDatabase } from "./migrations.ts";
import { isTemporaryPath, retryWhileLocked, type Swap, Table } from "./queries.ts";

/** Options of {@linkcode SqliteStore}. */
export interface SqliteStoreOptions {
  /**
   * Whether the store deletes expired records as it is used.
   *
   * @default {true}
   */
  autoPurge?: boolean;
}

/** Keeps records in an SQLite file, synced to disk before each write resolves. */
export class SqliteStore extends ResumableStore {
  readonly #database: DatabaseSync;
  readonly #purgeIfDue: (() => void) | undefined;
  readonly #swaps: Batcher<Swap, StoredRecord | undefined> = new Batcher({
    send: async (batch) => {
      const records = await this.#withTable((table) =>
        table.swapAll(batch.map(({ call }) => call))
      );
      batch.forEach(({ resolve }, index) => resolve(records[index]));
    },
    maxConcurrency: 1,
    countBytes: ([, , { result, progress = "" }]) => result.length + progress.length,
  });
  #table: Table | undefined;
  #isClosed = false;

  /** Opens or creates the file at `path`, and puts it in WAL mode on first use. */
  constructor(path: string, { autoPurge = true, ...others }: SqliteStoreOptions = {}) {
    super();
    checkNoOthers(others);
    if (isTemporaryPath(checkType("path", path, "string"))) {
      throw new RangeError('"path" must name a file. For records in memory, use MemoryStore');
    }
    checkType("autoPurge", autoPurge, "boolean");
    this.#purgeIfDue = autoPurge ? createAutoPurger(this) : undefined;
    this.#database = new DatabaseSync(path);
  }

  /**
   * Creates or migrates the table. The store does this itself on first use; call it to fail at
   * start-up instead.
   */
  ready(): Promise<void> {
    return this.#withTable(() => {});
  }

  /** See {@linkcode ResumableStore}. */
  protected async swap(
    id: string,
    expected: Expected | undefined,
    draft: Draft,
  ): Promise<StoredRecord | undefined> {
    if (!expected) {
      this.#purgeIfDue?.();
      // A replay needs neither the write lock nor a batch.
      const record = await this.inspect(id);
      if (record) return record;
    }
    return await this.#swaps.add([id, expected, draft]);
  }

  /** See {@linkcode Store.inspect}. */
  inspect(id: string): Promise<InspectedRecord | undefined> {
    return this.#withTable((table) => table.inspect(id));
  }

  /** See {@linkcode Store.list}. */
  async *list(): AsyncIterable<ListedRecord[]> {
    for (let afterId = "";;) {
      const { records, lastId } = await this.#withTable((table) => table.readPage(afterId));
      if (lastId === afterId) return;
      yield records;
      afterId = lastId;
    }
  }

  /** See {@linkcode Store.purge}. */
  purge(limit = 1000): Promise<number> {
    return this.#withTable((table) => table.purge(limit));
  }

  /** Waits for running handlers and pending writes as `drain` does, and then closes the file. */
  async close(options?: DrainOptions): Promise<void> {
    await drainBeforeClose(this, options);
    if (!this.#isClosed) this.#database.close();
    this.#isClosed = true;
  }

  /** Closes the file at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #withTable<T>(action: (table: Table) => T): Promise<T> {
    return retryWhileLocked(() => {
      if (this.#isClosed) throw createClosedError();
      if (!this.#table) initializeDatabase(this.#database);
      this.#table ??= new Table(this.#database);
      return action(this.#table);
    });
  }
}
