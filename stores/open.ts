/**
 * Opens a store by its URL. This is the only entry point that loads a driver, and it loads only the
 * one that the URL needs.
 *
 * @example
 * ```ts
 * import { openStore } from "@oncekey/idempotency/open";
 *
 * await using store = await openStore("memory:"); // or sqlite:, redis://, postgres://, mysql://
 * ```
 *
 * @module
 */

import type { ConnectOptions, OpenStore } from "./backend.ts";
import { StoreError, toStoreError } from "./errors.ts";
import type { MemoryStoreOptions } from "./memory/store.ts";
import type { MysqlStoreOptions } from "./mysql/store.ts";
import type { PostgresStore, PostgresStoreOptions } from "./postgres/store.ts";
import type { RedisStoreOptions } from "./redis/options.ts";
import { connect } from "./schemes.ts";

export type { OpenStore };

/** The options of every store. A store ignores the others', so one object works with any URL. */
export interface OpenOptions
  extends
    ConnectOptions,
    MemoryStoreOptions,
    RedisStoreOptions,
    PostgresStoreOptions,
    MysqlStoreOptions {}

/** Opens a Postgres store, which also has `within`. */
export function openStore(
  url: `postgres://${string}` | `postgresql://${string}`,
  options?: OpenOptions,
): Promise<OpenStore & PostgresStore>;
/**
 * Opens `memory:`, `sqlite:PATH`, `redis://`, `rediss://`, `postgres://`, `postgresql://` or
 * `mysql://`.
 *
 * It rejects, naming the cause, if the URL is blank or malformed or the server cannot be used. Once
 * open, the store reconnects by itself. A Redis Cluster is discovered from any one of its nodes.
 */
export function openStore(url: string | undefined, options?: OpenOptions): Promise<OpenStore>;
export async function openStore(
  url: string | undefined,
  options: OpenOptions = {},
): Promise<OpenStore> {
  const backend = await connect(url, options);
  try {
    return await backend.open();
  } catch (error) {
    await backend.close();
    const isInvalidOption = error instanceof TypeError || error instanceof RangeError;
    if (isInvalidOption) throw error;
    const { code, message } = toStoreError(error);
    throw new StoreError(code, `Cannot open ${backend.address}: ${message}`);
  }
}
