import { checkClient } from "../driver_shapes.ts";
import { connectBunSql, isSqlPool } from "../sql/bun_sql.ts";
import type { Connect } from "../sql/connection.ts";
import { type Connections, getDedicatedConnections } from "../sql/dedicated_connections.ts";
import { getDenoPoolConnections } from "./drivers/deno_postgres.ts";
import { createPgPoolConnect } from "./drivers/pg.ts";
import { inlineParams, isConnectionError } from "./statements.ts";

/**
 * Runs one statement and resolves with its rows, as objects or arrays. The parameters (`$1`, `$2`,
 * …) and the one column of each row are all text.
 */
export type PostgresQuery = (text: string, params: string[]) => Promise<Iterable<object>>;

export const CONNECTIONS = Symbol("connections");
export const RUN_SCRIPT = Symbol("run script");

/** An adapter's function. A `WeakMap` entry for each transaction would slow the garbage collector. */
export interface AdaptedQuery extends PostgresQuery {
  /** The connections that a store uses instead of the function's pool. */
  [CONNECTIONS]?: Connections;
  /** Runs several statements without parameters in one round trip, and returns the first one's rows. */
  [RUN_SCRIPT]?: (text: string) => Promise<Iterable<object>>;
}

export function getConnections(query: AdaptedQuery): Connections {
  return query[CONNECTIONS] ?? { small: query, large: query };
}

function withDedicatedConnections(
  query: AdaptedQuery,
  pool: object,
  connect: Connect,
  isPoolEnded?: () => boolean,
): PostgresQuery {
  query[CONNECTIONS] = getDedicatedConnections(pool, { connect, isConnectionError, isPoolEnded });
  return query;
}

/** Adapts a `pg` pool or client. */
export function fromPg(
  client: { query(text: string, params: string[]): Promise<{ rows: object[] }> },
): PostgresQuery {
  checkClient("fromPg", client, 'a "pg" pool or client');
  const query: PostgresQuery = async (text, params) => (await client.query(text, params)).rows;
  if ("totalCount" in client) {
    const isPoolEnded = (): boolean => Reflect.get(client, "ending");
    return withDedicatedConnections(query, client, createPgPoolConnect(client), isPoolEnded);
  }
  if (!("connectionParameters" in client)) return query;

  // A single connection queues statements itself, but prints a warning that this is deprecated.
  let previous: Promise<unknown> = Promise.resolve();
  function enqueue<T>(send: () => Promise<T>): Promise<T> {
    const next = previous.then(send);
    previous = next.catch(() => {});
    return next;
  }
  const queuedQuery: AdaptedQuery = (text, params) => enqueue(() => query(text, params));
  queuedQuery[RUN_SCRIPT] = async (text) => {
    const results: unknown = await enqueue(() => client.query(text, []));
    return (results as { rows: object[] }[])[0]!.rows;
  };
  return queuedQuery;
}

/** Adapts a postgres.js instance or transaction. */
export function fromPostgresJs(sql: {
  unsafe(text: string, params: string[], options: { prepare: true }): Promise<Iterable<object>>;
}): PostgresQuery {
  checkClient("fromPostgresJs", sql, "a postgres.js instance");
  // An unprepared statement takes two round trips. The instance's `prepare: false` has precedence.
  const query: PostgresQuery = async (text, params) =>
    await sql.unsafe(text, params, { prepare: true });
  if (!isSqlPool(sql)) return query;
  let connect: Connect | undefined;
  return withDedicatedConnections(query, sql, async (signal) => {
    // Imported on demand, so that the users of other drivers do not load `pg`.
    const { createPostgresJsConnect } = await import("./drivers/postgres_js.ts");
    connect ??= createPostgresJsConnect(Reflect.get(sql, "options"));
    return await connect(signal);
  });
}

/** Adapts a `Bun.SQL` instance or transaction. */
export function fromBunSql(
  sql: { unsafe(text: string, params: string[]): Promise<Iterable<object>> },
): PostgresQuery {
  checkClient("fromBunSql", sql, "a Bun.SQL instance");
  const query: AdaptedQuery = async (text, params) => await sql.unsafe(text, params);
  query[RUN_SCRIPT] = async (text) => {
    const [firstRows] = await sql.unsafe(text, []);
    return firstRows as object[];
  };
  if (!isSqlPool(sql)) return query;
  return withDedicatedConnections(query, sql, (signal) => connectBunSql(sql, fromBunSql, signal));
}

/** The shape of a client or transaction of `@db/postgres`. */
export interface DenoPostgresClient {
  /** Runs a statement. */
  queryArray(text: string): Promise<{ rows: object[] }>;
}

/** Adapts a pool, client or transaction of `@db/postgres`. */
export function fromDenoPostgres(
  client: DenoPostgresClient | { connect(): Promise<DenoPostgresClient & { release(): void }> },
): PostgresQuery {
  checkClient("fromDenoPostgres", client, 'a "@db/postgres" pool, client or transaction');
  if ("queryArray" in client) {
    // With parameters the driver makes five small writes, which Nagle's algorithm delays by 40 ms.
    return async (text, params) => (await client.queryArray(inlineParams(text, params))).rows;
  }
  const connections = getDenoPoolConnections(client, fromDenoPostgres);
  return Object.assign(connections.large, { [CONNECTIONS]: connections });
}
