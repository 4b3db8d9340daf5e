// The logic that the Postgres and MySQL stores share: migration on first use, batching, the reads of
// large values, listing and purging. Each supplies its statements as `Queries`.

import { SingleFlight } from "../../internal/single_flight.ts";
import { checkType } from "../../internal/validation.ts";
import { createAutoPurger } from "../auto_purge.ts";
import { Batcher, type BatchItem, LARGE_BATCH_OPTIONS } from "../batcher.ts";
import { ContentionError, retryContention } from "../contention.ts";
import { createLockedError } from "../errors.ts";
import { isExpected } from "../rows.ts";
import { ResumableStore } from "../swap_store.ts";
import type {
  Claim,
  Draft,
  Expected,
  InspectedRecord,
  ListedRecord,
  StoredRecord,
} from "../types.ts";
import type { Query } from "./connection.ts";
import type { Connections } from "./dedicated_connections.ts";
import { LARGE_BYTES, type Swap, type SwapResult } from "./swap.ts";

/** The records of a page. The next page starts after `lastId`, which is absent at the end. */
export interface Page {
  readonly records: ListedRecord[];
  readonly lastId: string | undefined;
}

/**
 * One server's statements. A deadlock, lock timeout or serialization failure throws a `ContentionError`.
 *
 * @internal
 */
export interface Queries {
  /** Applies any pending migrations. */
  migrate(): Promise<void>;
  /** Sends `swaps` as one statement, and returns their results in the same order. */
  swap(query: Query, swaps: Swap[]): Promise<SwapResult[]>;
  /** Whether a single swap can have caused `error`. */
  isRowError(error: unknown): boolean;
  readRecords(ids: string[]): Promise<(InspectedRecord | undefined)[]>;
  readPage(afterId: string): Promise<Page>;
  purge(limit: number): Promise<number>;
  listExpiredIds(limit: number): Promise<string[]>;
}

/**
 * A store on a SQL server.
 *
 * @internal
 */
export abstract class SqlStore extends ResumableStore {
  readonly #connections: Connections;
  readonly #queries: Queries;
  readonly #purgeIfDue: (() => void) | undefined;
  #isMigrated = false;
  #migration: Promise<void> | undefined;

  // Large values have their own batches and connections, so that no renewal queues behind them.
  readonly #smallSwaps = new Batcher<Swap, SwapResult>({
    maxConcurrency: 2,
    flushesEagerly: true,
    countBytes: ({ bytes }) => bytes,
    send: (batch) => this.#sendSwaps(this.#connections.small, batch),
  });
  readonly #largeSwaps = new Batcher<Swap, SwapResult>({
    ...LARGE_BATCH_OPTIONS,
    countBytes: ({ bytes }) => bytes,
    send: (batch) => this.#sendSwaps(this.#connections.large, batch),
  });
  readonly #largeReads = new Batcher<{ id: string; bytes: number }, StoredRecord | undefined>({
    ...LARGE_BATCH_OPTIONS,
    countBytes: ({ bytes }) => bytes,
    send: async (batch) => {
      const records = await this.#queries.readRecords(batch.map(({ call }) => call.id));
      batch.forEach(({ resolve }, index) => resolve(records[index]));
    },
  });
  readonly #pendingReads = new SingleFlight<string, StoredRecord | undefined>();

  /** `autoPurge` is the user's option, which is validated here. */
  protected constructor(connections: Connections, queries: Queries, autoPurge: boolean) {
    super();
    this.#connections = connections;
    this.#queries = queries;
    if (checkType("autoPurge", autoPurge, "boolean")) this.#purgeIfDue = createAutoPurger(this);
  }

  /**
   * Creates or migrates the table, and issues no DDL if it is current. The store does this itself
   * on first use; call it to fail at start-up instead.
   */
  async ready(): Promise<void> {
    if (this.#isMigrated) return;
    this.#migration ??= retryContention(() => this.#queries.migrate())
      .finally(() => this.#migration = undefined);
    await this.#migration;
    this.#isMigrated = true;
  }

  /** See {@linkcode Store.reserve}. */
  override reserve(claim: Claim): Promise<StoredRecord> {
    // The connection stays open between renewals, since the server may reject a new one.
    this.#connections.extendIdleTimeout?.(claim.leaseMs);
    return super.reserve(claim);
  }

  /** See {@linkcode Store.inspect}. */
  async inspect(id: string): Promise<InspectedRecord | undefined> {
    const [record] = await this.#runWhenReady(() => this.#queries.readRecords([id]));
    return record;
  }

  /** See {@linkcode Store.list}. */
  async *list(): AsyncIterable<ListedRecord[]> {
    // Each page is a separate statement, so that no long-lived snapshot delays the server's cleanup.
    let afterId = "";
    while (true) {
      const { records, lastId } = await this.#runWhenReady(() => this.#queries.readPage(afterId));
      if (lastId === undefined) return;
      yield records;
      afterId = lastId;
    }
  }

  /** See {@linkcode Store.purge}. */
  purge(limit = 1000): Promise<number> {
    return this.#runWhenReady(() => this.#queries.purge(limit));
  }

  /** Returns the ids of the oldest expired records that are still stored, at most `limit`. */
  listExpiredIds(limit: number): Promise<string[]> {
    return this.#runWhenReady(() => this.#queries.listExpiredIds(limit));
  }

  /**
   * Closes the dedicated connections that are idle, for example before a test drops its database.
   * A process exits without this call, and the store reconnects if it is used again.
   */
  closeIdleConnections(): void {
    this.#connections.closeIdle?.();
  }

  /** See {@linkcode ResumableStore}. It makes one attempt, which the caller retries. */
  protected async swap(
    id: string,
    expected: Expected | undefined,
    draft: Draft,
  ): Promise<StoredRecord | undefined> {
    if (!this.#isMigrated) await this.ready();
    const entryBytes = (draft.progress?.length ?? 0) - (expected?.progress?.length ?? 0);
    const bytes = draft.result.length + entryBytes;
    const batcher = bytes > LARGE_BYTES ? this.#largeSwaps : this.#smallSwaps;
    const result = await batcher.add({ id, expected, draft, bytes });
    if (!expected) this.#purgeIfDue?.();
    if (result === "written") return draft;
    if (result !== "locked") {
      const record = result?.omitted ? await this.#readLargeRecord(id, result) : result?.record;
      if (!isExpected(record, expected)) return record;
    }
    // The record is as expected but was not written: it was locked, or it has changed since.
    throw new ContentionError(createLockedError(id));
  }

  /** Callers that saw the same version share one read, which returns that version or a later one. */
  #readLargeRecord(
    id: string,
    { record, omitted }: Extract<SwapResult, object>,
  ): Promise<StoredRecord | undefined> {
    const key = `${id} ${omitted!.version} ${record.lapsed}`;
    return this.#pendingReads.join(key, () => this.#largeReads.add({ id, bytes: omitted!.bytes }));
  }

  /** Settles each item. After a row error it bisects `batch`, so that only the invalid swap fails. */
  async #sendSwaps(query: Query, batch: BatchItem<Swap, SwapResult>[]): Promise<void> {
    try {
      const results = await this.#queries.swap(query, batch.map(({ call }) => call));
      batch.forEach(({ resolve }, index) => resolve(results[index]));
    } catch (error) {
      if (batch.length === 1 || !this.#queries.isRowError(error)) {
        for (const { reject } of batch) reject(error);
        return;
      }
      const middle = Math.floor(batch.length / 2);
      await this.#sendSwaps(query, batch.slice(0, middle));
      await this.#sendSwaps(query, batch.slice(middle));
    }
  }

  async #runWhenReady<T>(run: () => Promise<T>): Promise<T> {
    await this.ready();
    return await retryContention(run);
  }
}
