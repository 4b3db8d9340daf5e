// The drivers that run on this runtime. Those from JSR are in ../jsr/list.ts.

import { Cluster, Redis, type RedisOptions } from "ioredis";
import pg from "pg";
import postgres from "postgres";
import postgres3 from "postgres-3";
import { createClient, createClientPool, createCluster } from "redis";
import { fromBunSql, fromPg, fromPostgresJs } from "../../../stores/postgres/mod.ts";
import { fromBunRedis, fromIoRedis, fromNodeRedis } from "../../../stores/redis/mod.ts";
import {
  type IsolationLevel,
  type PostgresDriver,
  type RedisDriver,
  type Transact,
  wrapConnection,
} from "./driver.ts";

// Bun's types conflict with Deno's, so its clients are checked separately, in ../types/clients_bun.ts.
const Bun = Reflect.get(globalThis, "Bun");

type IoOptions = Pick<RedisOptions, "keyPrefix" | "stringNumbers" | "enableAutoPipelining">;

function defineNodeRedis(
  name: string,
  create: (url: string) => Parameters<typeof fromNodeRedis>[0] & {
    connect(): Promise<unknown>;
    destroy(): void;
  },
): RedisDriver {
  return {
    name,
    adapter: "fromNodeRedis",
    cluster: name.includes("cluster"),
    async connect(url) {
      const client = create(url);
      await client.connect();
      return { ...wrapConnection(client, () => client.destroy()), command: fromNodeRedis(client) };
    },
  };
}

function defineIoRedis(name: string, options: IoOptions = {}): RedisDriver {
  const cluster = name.includes("cluster");
  const { stringNumbers, ...rest } = options;
  return {
    name,
    adapter: "fromIoRedis",
    cluster,
    async connect(url) {
      const client = cluster
        ? new Cluster([url], { ...rest, redisOptions: { stringNumbers }, lazyConnect: true })
        : new Redis(url, { ...options, lazyConnect: true });
      await client.connect();
      return { ...wrapConnection(client, () => client.quit()), command: fromIoRedis(client) };
    },
  };
}

const bunRedis: RedisDriver = {
  name: "Bun.RedisClient",
  adapter: "fromBunRedis",
  cluster: false,
  async connect(url) {
    const client = new Bun.RedisClient(url);
    await client.connect();
    return { ...wrapConnection(client, () => client.close()), command: fromBunRedis(client) };
  },
};

async function runPgTransaction<T>(
  client: pg.ClientBase,
  level: IsolationLevel,
  work: (query: ReturnType<typeof fromPg>, tx: unknown) => Promise<T>,
): Promise<T> {
  // A connection that the server ends also fails the next statement.
  const ignore = (): void => {};
  client.on("error", ignore);
  try {
    await client.query(`begin isolation level ${level}`);
    const value = await work(fromPg(client), client);
    await client.query("commit");
    return value;
  } catch (error) {
    await client.query("rollback").catch(ignore);
    throw error;
  } finally {
    client.off("error", ignore);
  }
}

const pgPool: PostgresDriver = {
  name: "pg pool",
  adapter: "fromPg",
  connect(url, { max } = {}) {
    const pool = new pg.Pool({ connectionString: url, max }).on("error", () => {});
    const transaction: Transact = async (level, work) => {
      const client = await pool.connect();
      return await runPgTransaction(client, level, work).finally(() => client.release());
    };
    const connection = wrapConnection(pool, () => pool.end());
    return Promise.resolve({ ...connection, query: fromPg(pool), transaction });
  },
};

const pgClient: PostgresDriver = {
  name: "pg client",
  adapter: "fromPg",
  async connect(url) {
    const open = async (): Promise<pg.Client> => {
      const client = new pg.Client(url).on("error", () => {});
      await client.connect();
      return client;
    };
    const transaction: Transact = async (level, work) => {
      const client = await open();
      return await runPgTransaction(client, level, work).finally(() => client.end());
    };
    const client = await open();
    return { ...wrapConnection(client, () => client.end()), query: fromPg(client), transaction };
  },
};

function definePostgresJs(name: string, options = {}, create = postgres): PostgresDriver {
  return {
    name,
    adapter: "fromPostgresJs",
    connect(url, { pooler, max = 10 } = {}) {
      const sql = create(url, {
        max,
        ...options,
        ...pooler && { prepare: false, max_pipeline: 1 },
      });
      const transaction: Transact = async (level, work) => {
        // Wrapped, since the driver awaits the members of an array that the callback returns.
        const { value } = await sql.begin(`isolation level ${level}`, async (tx) => ({
          value: await work(fromPostgresJs(tx), tx),
        }));
        return value;
      };
      const connection = wrapConnection(sql, () => sql.end({ timeout: 5 }));
      return Promise.resolve({ ...connection, query: fromPostgresJs(sql), transaction });
    },
  };
}

const bunSql: PostgresDriver = {
  name: "Bun.SQL",
  adapter: "fromBunSql",
  connect(url, { pooler, max = 10 } = {}) {
    const sql = new Bun.SQL(url, { prepare: !pooler, max });
    const transaction: Transact = async (level, work) => {
      const run = async (tx: typeof sql) => ({ value: await work(fromBunSql(tx), tx) });
      return (await sql.begin(`isolation level ${level}`, run)).value;
    };
    const connection = wrapConnection(sql, () => sql.close({ timeout: 5 }));
    return Promise.resolve({ ...connection, query: fromBunSql(sql), transaction });
  },
};

/** Each Redis driver with its default settings. */
export const REDIS_DRIVERS: RedisDriver[] = [
  defineNodeRedis("redis", (url) => createClient({ url })),
  defineNodeRedis("redis pool", (url) => createClientPool({ url })),
  defineNodeRedis("redis cluster", (url) => createCluster({ rootNodes: [{ url }] })),
  defineIoRedis("ioredis"),
  defineIoRedis("ioredis cluster"),
  ...Bun ? [bunRedis] : [],
];

/** Settings that change a Redis driver's commands or replies. */
export const REDIS_VARIANTS: RedisDriver[] = ["ioredis", "ioredis cluster"].flatMap((name) => [
  defineIoRedis(`${name} with keyPrefix`, { keyPrefix: "app:" }),
  defineIoRedis(`${name} with stringNumbers`, { stringNumbers: true }),
  defineIoRedis(`${name} with enableAutoPipelining`, { enableAutoPipelining: true }),
]);

/** Each Postgres driver with its default settings. */
export const POSTGRES_DRIVERS: PostgresDriver[] = [
  pgPool,
  pgClient,
  definePostgresJs("postgres.js"),
  ...Bun ? [bunSql] : [],
];

export const POSTGRES_JS_3: PostgresDriver = definePostgresJs(
  "postgres.js 3.4",
  {},
  postgres3 as never,
);

/** Settings and versions that change how a Postgres driver behaves. */
export const POSTGRES_VARIANTS: PostgresDriver[] = [
  definePostgresJs("postgres.js with a column transform", { transform: postgres.camel }),
  POSTGRES_JS_3,
];
