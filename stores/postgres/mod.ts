/**
 * The Postgres store, and an adapter for each driver. It needs Postgres 14 or later.
 *
 * @example
 * ```ts
 * import { fromPostgresJs, PostgresStore } from "@oncekey/idempotency/postgres";
 * import type postgres from "postgres";
 *
 * export function storeOn(sql: postgres.Sql): PostgresStore {
 *   return new PostgresStore(fromPostgresJs(sql));
 * }
 * ```
 *
 * @module
 */

export {
  type DenoPostgresClient,
  fromBunSql,
  fromDenoPostgres,
  fromPg,
  fromPostgresJs,
  type PostgresQuery,
} from "./adapters.ts";
export * from "./store.ts";
