// Each driver with its default settings, on every runtime. variants_deno_test.ts has other settings.

import assert from "node:assert/strict";
import process from "node:process";
import { after, describe, test } from "node:test";
import { fromPg } from "../../../stores/postgres/mod.ts";
import { fromNodeRedis, RedisStore } from "../../../stores/redis/mod.ts";
import { waitUntil } from "../../support/http.ts";
import { OTHER_RUNTIME } from "../../support/runtime.ts";
import { startRedis, startRedisCluster } from "../../support/servers/mod.ts";
import { POSTGRES_URL, REDIS_URL } from "../../support/stores.ts";
import { acquireLease, awaitAll, createClaim, roundTrip } from "../helpers.ts";
import { freezeServer, startReplica } from "../redis/servers.ts";
import { checkAdapterAdvice, checkPostgresContract, checkRedisContract } from "./checks.ts";
import { checkExchange } from "./exchange.ts";
import { POSTGRES_DRIVERS, REDIS_DRIVERS } from "./list.ts";

const primary = await startRedis();
const [cluster, replica] = await Promise.all([startRedisCluster(), startReplica(primary)]);
after(() => Promise.all([cluster.stop(), primary.stop(), replica.stop()]));

const warnings: string[] = [];
process.on("warning", ({ message }) => warnings.push(message));

describe("the contract holds", () => {
  for (const driver of REDIS_DRIVERS) {
    test(driver.name, () => checkRedisContract(driver, driver.cluster ? cluster.url : REDIS_URL));
  }
  for (const driver of POSTGRES_DRIVERS) {
    test(driver.name, () => checkPostgresContract(driver, POSTGRES_URL));
  }
  test("no driver has emitted a warning", () => assert.deepEqual(warnings, []));
});

test(`a record reads the same through every driver, here and on ${OTHER_RUNTIME}`, () =>
  checkExchange({ redis: REDIS_DRIVERS, postgres: POSTGRES_DRIVERS }, OTHER_RUNTIME, cluster.url));

test("with minReplicas, every driver's single client waits for the replica", async () => {
  await using stack = new AsyncDisposableStack();
  const stores = [];
  for (const { connect } of REDIS_DRIVERS.filter(({ name }) => !/pool|cluster/.test(name))) {
    stores.push(new RedisStore(stack.use(await connect(primary.url)).command, { minReplicas: 1 }));
  }
  await awaitAll(stores.map((store) => roundTrip(store)));
  using _frozen = freezeServer(replica);
  const expected = { code: "unavailable", message: /0 of 1 replicas \(minReplicas\)/ };
  await awaitAll(stores.map((store) => assert.rejects(store.reserve(createClaim()), expected)));
});

for (const driver of REDIS_DRIVERS.filter(({ cluster }) => !cluster)) {
  describe(`large results with ${driver.name}`, () => {
    const LARGE_RESULT = "x".repeat(1024 * 1024);

    test("large writes are sent one at a time, and small calls do not wait for them", async () => {
      await using connection = await driver.connect(primary.url);
      const largeWritesReleased = Promise.withResolvers();
      let largeWriteCount = 0;
      const store = new RedisStore(async (name, args, key) => {
        if (args.some((arg) => arg.endsWith(LARGE_RESULT))) {
          largeWriteCount++;
          await largeWritesReleased.promise;
        }
        return await connection.command(name, args, key);
      });
      await roundTrip(store);
      const leases = await Promise.all(Array.from({ length: 3 }, () => acquireLease(store)));
      const writes = leases.map((lease) => store.complete(lease, LARGE_RESULT));
      await waitUntil(() => largeWriteCount > 0);
      await roundTrip(store);
      assert.equal(largeWriteCount, 1);
      largeWritesReleased.resolve();
      assert.deepEqual(await Promise.all(writes), [true, true, true]);
    });

    test("30 concurrent replays fetch the result twice", async () => {
      await using connection = await driver.connect(primary.url);
      let fetchCount = 0;
      const store = new RedisStore(async (name, args, key) => {
        const reply = await connection.command(name, args, key);
        if (reply?.length > LARGE_RESULT.length) fetchCount++;
        return reply;
      });
      const lease = await acquireLease(store);
      await store.complete(lease, LARGE_RESULT);
      const replays = Array.from(
        { length: 30 },
        () => store.reserve(createClaim({ id: lease.id })),
      );
      assert.ok((await Promise.all(replays)).every(({ result }) => result === LARGE_RESULT));
      assert.equal(fetchCount, 2);
    });
  });
}

describe("the error for a client without its adapter names that adapter", () => {
  for (const driver of REDIS_DRIVERS) {
    test(driver.name, async () => {
      await using connection = await driver.connect(driver.cluster ? cluster.url : REDIS_URL);
      checkAdapterAdvice(connection.client, driver.adapter);
    });
  }

  for (const { name, adapter, connect } of POSTGRES_DRIVERS) {
    test(`${name}, and its transaction`, async () => {
      await using connection = await connect(POSTGRES_URL);
      checkAdapterAdvice(connection.client, adapter);
      await connection.transaction("read committed", (_, tx) => {
        return Promise.resolve(checkAdapterAdvice(tx, adapter));
      });
    });

    if (adapter === "fromPg") continue;
    test(`${name}'s reserved connection`, async () => {
      await using connection = await connect(POSTGRES_URL);
      const reserved = await connection.client.reserve();
      try {
        checkAdapterAdvice(reserved, adapter);
      } finally {
        reserved.release();
      }
    });
  }
});

test("an adapter rejects a promise, a URL and any other value that is not a client", () => {
  assert.throws(() => fromNodeRedis(Promise.resolve()), /TypeError.*await it/);
  assert.throws(() => fromPg(POSTGRES_URL), /TypeError.*use openStore\(url\)$/);
  for (const value of [undefined, null, 1, {}, () => {}]) {
    assert.throws(() => fromPg(value), /TypeError: fromPg takes a "pg" pool or client/);
  }
});
