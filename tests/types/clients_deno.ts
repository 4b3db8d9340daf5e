// Checked, never run: the real clients fit the adapters with no cast.

import { Cluster, Redis } from "ioredis";
import pg from "pg";
import postgres from "postgres";
import { createClient, createClientPool, createCluster, createSentinel } from "redis";
import { fromPg, fromPostgresJs, PostgresStore } from "../../stores/postgres/mod.ts";
import { fromIoRedis, fromNodeRedis, RedisStore } from "../../stores/redis/mod.ts";

new RedisStore(fromNodeRedis(createClient()));
new RedisStore(fromNodeRedis(await createClient({ RESP: 2 }).connect()));
new RedisStore(fromNodeRedis(createClientPool()));
new RedisStore(fromNodeRedis(createCluster({ rootNodes: [] })));
new RedisStore(fromNodeRedis(createSentinel({ name: "primary", sentinelRootNodes: [] })));
new RedisStore(fromIoRedis(new Redis()));
new RedisStore(fromIoRedis(new Cluster([])));

const pool = new pg.Pool();
const store = new PostgresStore(fromPg(pool));
new PostgresStore(fromPg(new pg.Client()));
store.within(fromPg(await pool.connect()));

const sql = postgres();
new PostgresStore(fromPostgresJs(sql));
new PostgresStore(fromPostgresJs(postgres({ types: { bigint: postgres.BigInt } })));
store.within(fromPostgresJs(await sql.reserve()));
await sql.begin((tx) => store.within(fromPostgresJs(tx)));

// @ts-expect-error: another driver's client
fromIoRedis(createClient());
// @ts-expect-error: another driver's client
fromNodeRedis(new Redis());
// @ts-expect-error: another driver's client
fromPg(sql);
// @ts-expect-error: another driver's client
fromPostgresJs(pool);
