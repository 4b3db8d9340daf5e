import { checkNoOthers } from "../../internal/validation.ts";
import { checkAdapterPool } from "../driver_shapes.ts";
import { SqlStore } from "../sql/store.ts";
import type { MysqlPool } from "./adapters.ts";
import { quoteNames } from "./names.ts";
import { createQueries } from "./queries.ts";

/** Options of {@linkcode MysqlStore}. */
export interface MysqlStoreOptions {
  /**
   * The table's database, which is created if it is missing. The default is the pool's configured
   * database, even if a connection has switched to another.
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

/** Keeps records in one InnoDB table. Concurrent calls share a round trip and a commit. */
export class MysqlStore extends SqlStore {
  /**
   * Opens dedicated connections with the options of the application's pool. It takes no connection
   * from that pool, and never closes it.
   */
  constructor(
    pool: MysqlPool,
    { schema, table, autoPurge = true, ...others }: MysqlStoreOptions = {},
  ) {
    checkAdapterPool("MysqlStore", pool, "fromMysql2");
    checkNoOthers(others);
    if (schema === undefined && !pool.database) {
      throw new TypeError('The store needs a database: name one in the URL, or as "schema"');
    }
    const names = quoteNames({ schema, table }, pool.database);
    super(pool.connections, createQueries(pool.connections, names), autoPurge);
  }
}
