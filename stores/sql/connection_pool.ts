import { clearInterval, setInterval } from "node:timers";
import { createClosedError } from "../errors.ts";
import { type Connect, Connection, type Query, TimeoutError, withTimeout } from "./connection.ts";

/** The driver-specific part of a pool. */
export interface Connector {
  readonly connect: Connect;
  /** Whether a connection must be closed after its statement has failed with `error`. */
  isConnectionError(error: unknown): boolean;
  /** Whether the application has ended its own pool, after which no connection is kept idle. */
  isPoolEnded?(): boolean;
}

export interface ConnectionPoolOptions extends Connector {
  readonly maxConnections: number;
  /** The timeout for acquiring a connection, and then again for the statement. */
  readonly timeoutMs: number;
  onConnectionError?(): void;
}

const MIN_IDLE_TIMEOUT_MS = 10_000;
const IDLE_CHECK_INTERVAL_MS = 1000;

/** A pool of connections that only stores use. It opens them on demand. */
export class ConnectionPool {
  readonly #options: ConnectionPoolOptions;
  /** Every connection: opening, busy or idle. */
  readonly #connections = new Set<Connection>();
  /** The most recently used is last, and is reused first, so that surplus connections time out. */
  readonly #idle: Connection[] = [];
  readonly #waiters = new Set<PromiseWithResolvers<Connection>>();
  #openingCount = 0;
  #idleTimeoutMs = MIN_IDLE_TIMEOUT_MS;
  #idleCheck: ReturnType<typeof setInterval> | undefined;
  #isClosed = false;

  constructor(options: ConnectionPoolOptions) {
    this.#options = options;
  }

  /** Runs a statement, which must be safe to send twice. */
  readonly query: Query = async (text, params) => {
    for (let isRetry = false;; isRetry = true) {
      const idleConnection = this.#idle.pop();
      const connection = idleConnection ?? await this.#waitForConnection();
      try {
        const rows = await connection.query(text, params, this.#options.timeoutMs);
        this.#release(connection);
        return rows;
      } catch (error) {
        // `close` may have run between the acquisition and the statement, which the driver then rejects.
        if (this.#isClosed) throw createClosedError();
        if (!this.#options.isConnectionError(error)) {
          this.#release(connection);
          throw error;
        }
        // A restart, a failover or a network fault has most likely broken the idle connections too.
        this.closeIdle();
        this.#options.onConnectionError?.();
        this.#destroy(connection);
        // The server may have closed the connection while it was idle, so retry on a new one.
        if (isRetry || !idleConnection || error instanceof TimeoutError) throw error;
      }
    }
  };

  /** Runs `work` on one connection, which is then closed, so `work` may change session settings. */
  async withSession<T>(work: (query: Query) => Promise<T>): Promise<T> {
    // An idle connection may be dead, and `work` is not retried.
    this.closeIdle();
    const connection = await this.#waitForConnection();
    try {
      return await work((text, params) => connection.query(text, params, this.#options.timeoutMs));
    } finally {
      this.#destroy(connection);
    }
  }

  /** Keeps an idle connection open for at least `timeoutMs` from now on. */
  extendIdleTimeout(timeoutMs: number): void {
    if (timeoutMs > this.#idleTimeoutMs) this.#idleTimeoutMs = timeoutMs;
  }

  closeIdle(): void {
    for (const connection of this.#idle.splice(0)) this.#destroy(connection);
  }

  /** Closes every connection, and rejects pending and later statements. */
  close(): void {
    this.#isClosed = true;
    this.#idle.length = 0;
    this.#rejectWaiters(createClosedError());
    for (const connection of this.#connections) this.#destroy(connection, createClosedError());
  }

  /** Resolves with the first connection that is opened or released. */
  async #waitForConnection(): Promise<Connection> {
    if (this.#isClosed) throw createClosedError();
    const waiter = Promise.withResolvers<Connection>();
    this.#waiters.add(waiter);
    this.#openIfNeeded();
    const { timeoutMs } = this.#options;
    return await withTimeout(waiter.promise, "Acquiring a connection", timeoutMs, (error) => {
      this.#waiters.delete(waiter);
      waiter.reject(error);
    });
  }

  async #openIfNeeded(): Promise<void> {
    if (this.#openingCount >= this.#waiters.size) return;
    if (this.#connections.size >= this.#options.maxConnections) return;
    const connection = new Connection();
    this.#connections.add(connection);
    this.#idleCheck ??= setInterval(() => this.#closeExpired(), IDLE_CHECK_INTERVAL_MS).unref();
    this.#openingCount++;
    try {
      await connection.open(this.#options.connect).finally(() => this.#openingCount--);
      this.#release(connection);
    } catch (error) {
      this.#connections.delete(connection);
      connection.close();
      // A server that accepts no more connections still serves the open ones.
      const hasOpenConnection = this.#connections.size > this.#openingCount;
      if (!hasOpenConnection) this.#rejectWaiters(error);
    }
  }

  #release(connection: Connection): void {
    if (this.#isClosed) return;
    connection.releasedAt = performance.now();
    const [waiter] = this.#waiters;
    if (waiter) {
      this.#waiters.delete(waiter);
      waiter.resolve(connection);
    } else {
      this.#idle.push(connection);
    }
  }

  #destroy(connection: Connection, reason?: unknown): void {
    this.#connections.delete(connection);
    connection.close(reason);
    this.#openIfNeeded();
  }

  #rejectWaiters(error: unknown): void {
    for (const { reject } of this.#waiters) reject(error);
    this.#waiters.clear();
  }

  #closeExpired(): void {
    if (this.#options.isPoolEnded?.()) this.closeIdle();
    const cutoff = performance.now() - this.#idleTimeoutMs;
    while (this.#idle[0] && this.#idle[0].releasedAt < cutoff) this.#destroy(this.#idle.shift()!);
    if (this.#connections.size > 0) return;
    clearInterval(this.#idleCheck);
    this.#idleCheck = undefined;
  }
}
