// Checked by tsc, never run: Bun's clients fit the adapters with no cast.

/// <reference types="bun" />

import { fromBunSql, PostgresStore } from "../../stores/postgres/mod.ts";
import { fromBunRedis, RedisStore } from "../../stores/redis/mod.ts";

new RedisStore(fromBunRedis(Bun.redis));
new RedisStore(fromBunRedis(new Bun.RedisClient()));

const sql = new Bun.SQL();
const store = new PostgresStore(fromBunSql(sql));
store.within(fromBunSql(await sql.reserve()));
await sql.begin((tx) => store.within(fromBunSql(tx)));

// @ts-expect-error: another driver's client
fromBunRedis(sql);
// @ts-expect-error: another driver's client
fromBunSql(Bun.redis);
