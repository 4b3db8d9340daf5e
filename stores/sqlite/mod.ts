/**
 * The durable store that needs no server. Processes on one host can share its file.
 *
 * @example
 * ```ts
 * import { SqliteStore } from "@oncekey/idempotency/sqlite";
 *
 * export function createStore(directory: string): SqliteStore {
 *   return new SqliteStore(`${directory}/idempotency.db`);
 * }
 * ```
 *
 * @module
 */

export * from "./store.ts";
