// An application can fill its pool with long queries, and a lease that is not renewed is taken over.
// So a store sends its statements on dedicated connections, which the application cannot use.

import { type Query, TIMEOUT_MS } from "./connection.ts";
import { ConnectionPool, type Connector } from "./connection_pool.ts";

/** The connections of a store. A user's query function serves as both `small` and `large`. */
export interface Connections {
  readonly small: Query;
  /** For statements that may be slow, so that no renewal queues behind them. */
  readonly large: Query;
  extendIdleTimeout?(timeoutMs: number): void;
  closeIdle?(): void;
}

/** Two batches run concurrently. The other connections replace stalled ones. */
const SMALL_POOL = { maxConnections: 4, timeoutMs: TIMEOUT_MS };
const LARGE_POOL = { maxConnections: 2, timeoutMs: 60_000 };

/**
 * One pool for `small` and one for `large`.
 *
 * @internal
 */
export class DedicatedConnections implements Connections {
  readonly #smallPool: ConnectionPool;
  readonly #largePool: ConnectionPool;

  constructor(connector: Connector) {
    const options = { ...connector, onConnectionError: () => this.closeIdle() };
    this.#smallPool = new ConnectionPool({ ...options, ...SMALL_POOL });
    this.#largePool = new ConnectionPool({ ...options, ...LARGE_POOL });
  }

  readonly small: Query = (text, params) => this.#smallPool.query(text, params);
  readonly large: Query = (text, params) => this.#largePool.query(text, params);

  withSession<T>(work: (query: Query) => Promise<T>): Promise<T> {
    return this.#largePool.withSession(work);
  }

  extendIdleTimeout(timeoutMs: number): void {
    this.#smallPool.extendIdleTimeout(timeoutMs);
  }

  closeIdle(): void {
    this.#smallPool.closeIdle();
    this.#largePool.closeIdle();
  }

  close(): void {
    this.#smallPool.close();
    this.#largePool.close();
  }
}

const connectionsByPool = new WeakMap<object, DedicatedConnections>();

/** The dedicated connections that all the stores on the application's `pool` share. */
export function getDedicatedConnections(
  pool: object,
  connector: Connector,
): DedicatedConnections {
  if (!connectionsByPool.has(pool)) {
    connectionsByPool.set(pool, new DedicatedConnections(connector));
  }
  return connectionsByPool.get(pool)!;
}
