// deno-lint-ignore-file no-import-prefix

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { Client } from "jsr:@db/postgres@^0.19";
import { fromDenoPostgres, PostgresStore } from "../../stores/postgres/mod.ts";
import { RedisStore } from "../../stores/redis/mod.ts";
import {
  checkAdapterAdvice,
  checkPostgresContract,
  checkRedisContract,
} from "../stores/drivers/checks.ts";
import { checkExchange } from "../stores/drivers/exchange.ts";
import {
  checkContract,
  retryUntilSuccess,
  roundTrip,
  runConcurrentRoundTrips,
} from "../stores/helpers.ts";
import { checkSlotMove, ONE_SLOT } from "../stores/redis/slot_move.ts";
import { startPgBouncer, startRedis, startRedisCluster } from "../support/servers/mod.ts";
import { createNamespace, POSTGRES_URL, REDIS_URL } from "../support/stores.ts";
import { JSR_POSTGRES_DRIVERS, JSR_REDIS_DRIVERS } from "./list.ts";

const [cluster, pooler] = await Promise.all([startRedisCluster(), startPgBouncer(POSTGRES_URL)]);
after(() => Promise.all([cluster.stop(), pooler.stop()]));

for (const driver of JSR_REDIS_DRIVERS) {
  const url = driver.cluster ? cluster.url : REDIS_URL;
  describe(driver.name, () => {
    test("the contract", () => checkRedisContract(driver, url));

    test("the error for a wrong adapter names the right one", async () => {
      await using connection = await driver.connect(url);
      checkAdapterAdvice(connection.client, driver.adapter);
    });

    if (driver.cluster) {
      test("no request fails and no record is lost while a slot moves", async () => {
        await using connection = await driver.connect(url);
        await checkSlotMove(cluster, [new RedisStore(connection.command, { prefix: ONE_SLOT })]);
      });
    } else {
      test("the store reconnects after the server restarts", async () => {
        await using server = await startRedis();
        await using connection = await driver.connect(server.url);
        const store = new RedisStore(connection.command);
        await roundTrip(store);
        await server.kill();
        await server.start();
        await retryUntilSuccess(() => runConcurrentRoundTrips(store));
      });
    }
  });
}

for (const driver of JSR_POSTGRES_DRIVERS) {
  describe(driver.name, () => {
    test("the contract", () => checkPostgresContract(driver, POSTGRES_URL));
    test("the contract behind PgBouncer", () => checkPostgresContract(driver, pooler.url));

    test("the error for a wrong adapter names the right one, also for a transaction", async () => {
      await using connection = await driver.connect(POSTGRES_URL);
      checkAdapterAdvice(connection.client, driver.adapter);
      await connection.transaction("read committed", (_, tx) => {
        return Promise.resolve(checkAdapterAdvice(tx, driver.adapter));
      });
    });
  });
}

describe("a record reads the same through these drivers and all others", () => {
  const drivers = { redis: JSR_REDIS_DRIVERS, postgres: JSR_POSTGRES_DRIVERS };
  for (const runtime of ["deno", "bun"] as const) {
    test(`on ${runtime}`, () => checkExchange(drivers, runtime, cluster.url));
  }
});

describe("fromDenoPostgres escapes its parameters", () => {
  const fragments = [
    "'",
    "\\",
    "''",
    "\\'",
    "$1",
    "$2",
    "$&",
    "$$",
    "--",
    "/*",
    ";",
    "\n",
    "é😀",
    "E",
  ];
  const texts = [
    "",
    "'; select 'other",
    "\\'; select 1; --",
    "\\u0027 \\x27 \\047",
    ...fragments.flatMap((first) => fragments.map((second) => first + second)),
  ];

  for (const conforming of ["on", "off"]) {
    test(`with standard_conforming_strings ${conforming}`, async () => {
      await using namespace = createNamespace("postgres");
      await using stack = new AsyncDisposableStack();
      const client = stack.adopt(new Client(POSTGRES_URL), (client) => client.end());
      await client.connect();
      await client.queryArray(`set standard_conforming_strings = ${conforming}`);
      await client.queryArray("set backslash_quote = off");
      const query = fromDenoPostgres(client);
      for (const text of texts) {
        assert.deepEqual(await query("select $2::text, $1::text", ["$1", text]), [[text, "$1"]]);
      }
      await assert.rejects(query("select $1::text", ["a\0'"]));
      await checkContract(new PostgresStore(query, { schema: namespace.options.schema }));
    });
  }
});
