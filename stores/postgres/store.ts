import { checkNoOthers } from "../../internal/validation.ts";
import { checkAdapterFunction } from "../driver_shapes.ts";
import { SqlStore } from "../sql/store.ts";
import type { Transaction } from "../types.ts";
import { getConnections, type PostgresQuery } from "./adapters.ts";
import { type Names, quoteNames } from "./names.ts";
import { createQueries } from "./queries.ts";
import { PostgresTransaction } from "./transaction.ts";

/** Options of {@linkcode PostgresStore}. */
export interface PostgresStoreOptions {
  /**
   * The table's schema, which is created if it is missing. The `search_path` is never used: connections
   * that differ in it would keep separate records.
   *
   * @default {"public"}
   */
  schema?: string;
  /**
   * The table's name.
   *
   * @default {"oncekey_records"}
   */
  table?: string;
  /**
   * Whether the store deletes expired records as it is used.
   *
   * @default {true}
   */
  autoPurge?: boolean;
}

/** Keeps records in one table. Concurrent calls share a round trip and a WAL flush. */
export class PostgresStore extends SqlStore {
  readonly #names: Names;

  /**
   * Given the adapter of a pool, it opens dedicated connections with that pool's options, and never
   * closes the pool. A single connection or a custom function is used as it is, so nothing else may
   * open transactions on it or keep it busy.
   */
  constructor(
    query: PostgresQuery,
    { schema, table, autoPurge = true, ...others }: PostgresStoreOptions = {},
  ) {
    checkAdapterFunction("PostgresStore", query, "fromPg");
    checkNoOthers(others);
    const connections = getConnections(query);
    const names = quoteNames(schema, table);
    super(connections, createQueries(connections, names), autoPurge);
    this.#names = names;
  }

  /** Accesses the records in the application's open transaction, for `atomically` and steps. */
  within(query: PostgresQuery): Required<Transaction> {
    checkAdapterFunction("within", query, "fromPg");
    return new PostgresTransaction(query, this.#names);
  }
}
