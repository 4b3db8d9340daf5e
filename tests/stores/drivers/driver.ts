// The interface through which the tests and the benchmarks use any driver.

import type { PostgresQuery } from "../../../stores/postgres/mod.ts";
import type { RedisCommand } from "../../../stores/redis/mod.ts";

export interface Connection extends AsyncDisposable {
  /** The driver's own object. */
  readonly client: unknown;
  close(): Promise<void>;
}

export interface RedisDriver {
  readonly name: string;
  /** The name of the adapter that takes its client. */
  readonly adapter: string;
  /** Whether `connect` takes the URL of a node of a cluster. */
  readonly cluster: boolean;
  connect(url: string): Promise<Connection & { command: RedisCommand }>;
}

export type IsolationLevel = "read committed" | "repeatable read" | "serializable";

/** Commits if `work` resolves and rolls back if it rejects. `tx` is the driver's own object. */
export type Transact = <T>(
  level: IsolationLevel,
  work: (query: PostgresQuery, tx: unknown) => Promise<T>,
) => Promise<T>;

export interface PostgresDriver {
  readonly name: string;
  /** The name of the adapter that takes its client. */
  readonly adapter: string;
  /**
   * `pooler` adds the settings that PgBouncer's transaction mode needs. A driver that is a single
   * connection opens another for each transaction, since the store's calls must not be part of one.
   */
  connect(
    url: string,
    options?: { pooler?: boolean; max?: number },
  ): Promise<Connection & { query: PostgresQuery; transaction: Transact }>;
}

export function wrapConnection(client: unknown, end: () => unknown): Connection {
  const close = async (): Promise<void> => void await end();
  return { client, close, [Symbol.asyncDispose]: close };
}
