import { checkClient } from "../driver_shapes.ts";
import { connectBunSql, isSqlPool } from "../sql/bun_sql.ts";
import type { Connect, Query } from "../sql/connection.ts";
import {
  type DedicatedConnections,
  getDedicatedConnections,
} from "../sql/dedicated_connections.ts";
import { connectLikePool, isMysql2PoolEnded, type Mysql2Pool } from "./mysql2.ts";
import { extractRows, isConnectionError } from "./statements.ts";

/** A pool, as an adapter describes it. */
export interface MysqlPool {
  /** The database that its connections start in. */
  readonly database: string | undefined;
  /**
   * Connections with the pool's options. They run prepared statements, and resolve with the rows of
   * the first result, each an array of bytes or nulls.
   */
  readonly connections: DedicatedConnections;
}

/** Adapts a pool of `mysql2` or `mysql2/promise`. */
export function fromMysql2(client: { getConnection(...args: never[]): unknown }): MysqlPool {
  checkClient("fromMysql2", client, 'a "mysql2" pool');
  // A promise pool wraps a callback pool.
  const pool = ("pool" in client ? client.pool : client) as Mysql2Pool;
  const connect: Connect = (signal) => connectLikePool(pool, signal);
  const isPoolEnded = (): boolean => isMysql2PoolEnded(pool);
  return {
    database: pool.config.connectionConfig.database,
    connections: getDedicatedConnections(pool, { connect, isConnectionError, isPoolEnded }),
  };
}

interface BunConnection {
  unsafe(text: string, params: string[]): { values(): Promise<unknown> };
}

/** Adapts a `Bun.SQL` instance on MySQL or MariaDB. */
export function fromBunSql(client: { reserve(): Promise<unknown> }): MysqlPool {
  checkClient("fromBunSql", client, "a Bun.SQL instance");
  const options: { adapter: string; database?: string } = Reflect.get(client, "options");
  if (!isSqlPool(client) || !/^(mysql|mariadb)$/.test(options.adapter)) {
    throw new TypeError(
      "This fromBunSql takes a Bun.SQL instance on MySQL, and no transaction or reserved connection",
    );
  }
  const connect: Connect = (signal) => connectBunSql(client, adaptBunConnection, signal);
  return {
    database: options.database,
    connections: getDedicatedConnections(client, { connect, isConnectionError }),
  };
}

function adaptBunConnection(connection: BunConnection): Query {
  return async (text, params) => extractRows(await connection.unsafe(text, params).values());
}
