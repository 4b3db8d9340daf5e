// deno-lint-ignore-file no-import-prefix
// The drivers from JSR, in the form of ../stores/drivers/list.ts.

import { Client, Pool, type TransactionOptions } from "jsr:@db/postgres@^0.19";
import { connect, parseURL } from "jsr:@db/redis@^0.41";
import { connect as connectCluster } from "jsr:@db/redis@^0.41/experimental/cluster";
import { fromDenoPostgres, type PostgresQuery } from "../../stores/postgres/mod.ts";
import { fromDenoRedis } from "../../stores/redis/mod.ts";
import {
  type IsolationLevel,
  type PostgresDriver,
  type RedisDriver,
  type Transact,
  wrapConnection,
} from "../stores/drivers/driver.ts";

export const JSR_REDIS_DRIVERS: RedisDriver[] = [false, true].map((cluster) => ({
  name: cluster ? "@db/redis cluster" : "@db/redis",
  adapter: "fromDenoRedis",
  cluster,
  async connect(url) {
    const options = parseURL(url);
    const nodes = [{ hostname: options.hostname, port: Number(options.port) }];
    const client = cluster
      ? await connectCluster({ nodes, noDelay: true })
      : await connect({ ...options, noDelay: true });
    return { ...wrapConnection(client, () => client.close()), command: fromDenoRedis(client) };
  },
}));

const ISOLATION_LEVELS: Record<IsolationLevel, TransactionOptions["isolation_level"]> = {
  "read committed": "read_committed",
  "repeatable read": "repeatable_read",
  "serializable": "serializable",
};

async function runTransaction<T>(
  client: Pick<Client, "createTransaction" | "session">,
  level: IsolationLevel,
  work: (query: PostgresQuery, tx: unknown) => Promise<T>,
): Promise<T> {
  const tx = client.createTransaction("work", { isolation_level: ISOLATION_LEVELS[level] });
  // The driver ends a transaction itself when one of its statements fails.
  const isOpen = (): boolean => client.session.current_transaction !== null;
  await tx.begin();
  try {
    const value = await work(fromDenoPostgres(tx), tx);
    if (isOpen()) await tx.commit();
    return value;
  } catch (error) {
    if (isOpen()) await tx.rollback().catch(() => {});
    throw error;
  }
}

export const JSR_POSTGRES_DRIVERS: PostgresDriver[] = [{
  name: "@db/postgres pool",
  adapter: "fromDenoPostgres",
  connect(url, { max = 10 } = {}) {
    const pool = new Pool(url, max, true);
    const transaction: Transact = async (level, work) => {
      using client = await pool.connect();
      return await runTransaction(client, level, work);
    };
    const connection = wrapConnection(pool, () => pool.end());
    return Promise.resolve({ ...connection, query: fromDenoPostgres(pool), transaction });
  },
}, {
  name: "@db/postgres client",
  adapter: "fromDenoPostgres",
  async connect(url) {
    const transaction: Transact = async (level, work) => {
      const client = new Client(url);
      await client.connect();
      return await runTransaction(client, level, work).finally(() => client.end());
    };
    const client = new Client(url);
    await client.connect();
    const connection = wrapConnection(client, () => client.end());
    return { ...connection, query: fromDenoPostgres(client), transaction };
  },
}];
