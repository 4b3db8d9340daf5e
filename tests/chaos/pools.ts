// The application's own connection pool, for each driver.

import mysql from "mysql2/promise";
import pg from "pg";
import postgres from "postgres";
import type { Store } from "../../mod.ts";
import { fromMysql2, MysqlStore } from "../../stores/mysql/mod.ts";
import {
  fromPg,
  fromPostgresJs,
  type PostgresQuery,
  PostgresStore,
} from "../../stores/postgres/mod.ts";
import { LEASE_MS } from "./settings.ts";

export interface PoolSettings {
  driver: "pg" | "postgres.js" | "mysql2";
  size: number;
}

export interface PooledClient {
  query: PostgresQuery;
  /** `isBroken` is set if a rollback has failed. */
  release(isBroken?: boolean): void;
}

export interface ApplicationPool {
  createStore(): Store & { ready(): Promise<void> };
  /** Occupies one connection until `time`. */
  sleepUntil(time: Date): Promise<unknown>;
  /** Absent on MySQL, where handlers write no rows. */
  acquireClient?(): Promise<PooledClient>;
}

// Without timeouts, a black hole would block a handler, and with it a small pool, indefinitely.
const CONNECT_TIMEOUT_MS = 2 * LEASE_MS;
const QUERY_TIMEOUT_MS = 4 * LEASE_MS;

export function createPool(url: string, { driver, size }: PoolSettings): ApplicationPool {
  if (driver === "pg") return createPgPool(url, size);
  return driver === "mysql2" ? createMysql2Pool(url, size) : createPostgresJsPool(url, size);
}

function createPgPool(connectionString: string, max: number): ApplicationPool {
  const pool = new pg.Pool({
    connectionString,
    max,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    query_timeout: QUERY_TIMEOUT_MS,
  });
  pool.on("error", () => {});
  pool.on("connect", (client: pg.PoolClient) => client.on("error", () => {}));
  return {
    createStore: () => new PostgresStore(fromPg(pool)),
    sleepUntil: (time) => pool.query("select pg_sleep_until($1)", [time]),
    async acquireClient() {
      const client = await pool.connect();
      return { query: fromPg(client), release: (isBroken) => client.release(isBroken) };
    },
  };
}

function createPostgresJsPool(url: string, max: number): ApplicationPool {
  const sql = postgres(url, {
    max,
    connect_timeout: CONNECT_TIMEOUT_MS / 1000,
    queue_timeout: CONNECT_TIMEOUT_MS / 1000,
    query_timeout: QUERY_TIMEOUT_MS / 1000,
    cancel_timeout: 1,
    backoff: () => 0.1,
    onnotice() {},
  });
  return {
    createStore: () => new PostgresStore(fromPostgresJs(sql)),
    sleepUntil: (time) => sql`select pg_sleep_until(${time})`,
    async acquireClient() {
      const reserved = await sql.reserve();
      return { query: fromPostgresJs(reserved), release: () => reserved.release() };
    },
  };
}

function createMysql2Pool(uri: string, connectionLimit: number): ApplicationPool {
  const pool = mysql.createPool({ uri, connectionLimit, connectTimeout: CONNECT_TIMEOUT_MS });
  return {
    createStore: () => new MysqlStore(fromMysql2(pool)),
    sleepUntil: (time) =>
      pool.query("do sleep(greatest(0, ? - unix_timestamp(now(3))))", [time.getTime() / 1000]),
  };
}
