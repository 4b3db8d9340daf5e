/**
 * The Redis store, and an adapter for each driver. It needs Redis 7 or Valkey, standalone or cluster.
 *
 * @example
 * ```ts
 * import { fromNodeRedis, RedisStore } from "@oncekey/idempotency/redis";
 * import { createClient } from "redis";
 *
 * export async function createStore(url: string): Promise<RedisStore> {
 *   const client = await createClient({ url }).on("error", console.error).connect();
 *   return new RedisStore(fromNodeRedis(client));
 * }
 * ```
 *
 * @module
 */

export * from "./adapters.ts";
export type { RedisStoreOptions } from "./options.ts";
export * from "./store.ts";
