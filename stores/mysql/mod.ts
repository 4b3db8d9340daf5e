/**
 * The MySQL store, and an adapter for each driver. It needs MySQL 8.0.29 or MariaDB 10.6, or later.
 *
 * @example
 * ```ts
 * import { fromMysql2, MysqlStore } from "@oncekey/idempotency/mysql";
 * import type { Pool } from "mysql2/promise";
 *
 * export function storeOn(pool: Pool): MysqlStore {
 *   return new MysqlStore(fromMysql2(pool));
 * }
 * ```
 *
 * @module
 */

export * from "./adapters.ts";
export * from "./store.ts";
