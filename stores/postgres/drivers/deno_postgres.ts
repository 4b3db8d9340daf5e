// A pool of `@db/postgres` keeps its options private, so no connection can be opened with them. The
// store acquires its dedicated connection from the pool instead. The pool's `end` does not wait for it.

import { addAbortListener } from "node:events";
import { StoreError } from "../../errors.ts";
import { type Query, TIMEOUT_MS } from "../../sql/connection.ts";
import { ConnectionPool } from "../../sql/connection_pool.ts";
import type { Connections } from "../../sql/dedicated_connections.ts";
import { isConnectionError, readColumn } from "../statements.ts";

interface DenoPool<Client> {
  size?: number;
  connect(): Promise<Client>;
}

interface DenoClient {
  connect(): Promise<void>;
  end(): Promise<void>;
  release(): void;
}

/** One connection for the store, one for a transaction, and one for a concurrent query. */
const MIN_POOL_SIZE = 3;
/** In a simple query, the two times differ only if a transaction was already open. */
const IS_IN_TRANSACTION = "select (transaction_timestamp() <> statement_timestamp())::text";

const connectionsByPool = new WeakMap<object, Connections>();

/** Returns the connections that all the stores on `pool` share. `large` uses the pool itself. */
export function getDenoPoolConnections<Client>(
  pool: DenoPool<Client>,
  adapt: (client: Client) => Query,
): Connections {
  const existing = connectionsByPool.get(pool);
  if (existing) return existing;

  async function acquireClient(): Promise<Client & DenoClient> {
    const client = await pool.connect() as Client & DenoClient;
    const isReusable = await adapt(client)(IS_IN_TRANSACTION, [])
      .then((rows) => readColumn(rows)[0] === "false", () => false);
    if (isReusable) return client;
    // Reconnecting rolls back the transaction that the application left open.
    try {
      await client.end();
      await client.connect();
      return client;
    } catch (error) {
      client.release();
      throw error;
    }
  }

  async function connect(signal: AbortSignal): Promise<Query> {
    const client = await acquireClient();
    // `size` is 0 until the pool has initialized.
    if (pool.size! < MIN_POOL_SIZE) {
      client.release();
      throw new StoreError(
        "misconfigured",
        `The @db/postgres pool has ${pool.size} connections, and needs ${MIN_POOL_SIZE} or more: ` +
          "the store keeps one for renewals. Enlarge it, or use openStore(url)",
      );
    }
    // The pool reconnects a client that has ended. `release` throws if the pool has ended.
    addAbortListener(signal, () => client.end().finally(() => client.release()).catch(() => {}));
    return adapt(client);
  }

  const options = { connect, isConnectionError, maxConnections: 1, timeoutMs: TIMEOUT_MS };
  const dedicated = new ConnectionPool(options);
  const connections: Connections = {
    small: dedicated.query,
    async large(text, params) {
      const client = await acquireClient();
      return await adapt(client)(text, params).finally(() => client.release());
    },
    extendIdleTimeout: (timeoutMs) => dedicated.extendIdleTimeout(timeoutMs),
    closeIdle: () => dedicated.closeIdle(),
  };
  connectionsByPool.set(pool, connections);
  return connections;
}
