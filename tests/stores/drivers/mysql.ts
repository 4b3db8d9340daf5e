// The MySQL drivers that run on this runtime.

import { createPool, type PoolOptions } from "mysql2";
import { fromBunSql, fromMysql2, type MysqlPool } from "../../../stores/mysql/mod.ts";
import { type Connection, wrapConnection } from "./driver.ts";

const Bun = Reflect.get(globalThis, "Bun");

export interface MysqlDriver {
  readonly name: string;
  /** The name of the adapter that takes its client. */
  readonly adapter: string;
  connect(url: string, max?: number): Connection & { pool: MysqlPool };
}

function createMysql2Driver(name: string, options: PoolOptions = {}): MysqlDriver {
  return {
    name,
    adapter: "fromMysql2",
    connect(uri, connectionLimit = 10) {
      const callbackPool = createPool({ uri, connectionLimit, ...options });
      const promisePool = callbackPool.promise();
      const client = name.includes("callbacks") ? callbackPool : promisePool;
      return { ...wrapConnection(client, () => promisePool.end()), pool: fromMysql2(client) };
    },
  };
}

const bunSql: MysqlDriver = {
  name: "Bun.SQL on MySQL",
  adapter: "fromBunSql",
  connect(url, max = 10) {
    const sql = new Bun.SQL(url, { max });
    return { ...wrapConnection(sql, () => sql.close({ timeout: 5 })), pool: fromBunSql(sql) };
  },
};

/** Each MySQL driver with its default settings. */
export const MYSQL_DRIVERS: MysqlDriver[] = [createMysql2Driver("mysql2"), ...Bun ? [bunSql] : []];

/** Settings that change what `mysql2` sends or returns. */
export const MYSQL_VARIANTS: MysqlDriver[] = [
  createMysql2Driver("mysql2 with callbacks"),
  createMysql2Driver("mysql2 without found rows, in latin1", {
    flags: ["-FOUND_ROWS"],
    charset: "latin1",
  }),
  createMysql2Driver("mysql2 with a custom row format", {
    nestTables: true,
    namedPlaceholders: true,
    typeCast: () => "cast",
  }),
];
