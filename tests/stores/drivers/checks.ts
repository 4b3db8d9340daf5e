// The checks that every driver must pass, whether it comes from npm, Bun or JSR.

import assert from "node:assert/strict";
import * as postgres from "../../../stores/postgres/mod.ts";
import * as redis from "../../../stores/redis/mod.ts";
import { createNamespace } from "../../support/stores.ts";
import { acquireLease, checkContract } from "../helpers.ts";
import type { PostgresDriver, RedisDriver } from "./driver.ts";

export async function checkRedisContract(driver: RedisDriver, url: string): Promise<void> {
  await using namespace = createNamespace("redis");
  await using first = await driver.connect(url);
  await using second = await driver.connect(url);
  const { prefix } = namespace.options;
  await checkContract(
    new redis.RedisStore(first.command, { prefix }),
    new redis.RedisStore(second.command, { prefix }),
  );
}

/** Checks the contract, and completion inside the driver's own transactions. */
export async function checkPostgresContract(
  driver: PostgresDriver,
  url: string,
  options?: { pooler: boolean },
): Promise<void> {
  await using namespace = createNamespace("postgres");
  await using first = await driver.connect(url, options);
  await using second = await driver.connect(url, options);
  const settings = { schema: namespace.options.schema, autoPurge: false };
  const store = new postgres.PostgresStore(first.query, settings);
  await checkContract(store, new postgres.PostgresStore(second.query, settings));

  const lease = await acquireLease(store);
  const completeInTransaction = (owner: string, beforeCommit: () => void): Promise<void> =>
    first.transaction("repeatable read", async (query) => {
      const transaction = store.within(query);
      if (!await transaction.lock({ ...lease, owner })) throw new Error("lease lost");
      await transaction.complete(lease, "committed");
      beforeCommit();
    });
  await assert.rejects(completeInTransaction("another", () => {}), /lease lost/);
  await assert.rejects(
    completeInTransaction(lease.owner, () => assert.fail("rolled back")),
    /rolled back/,
  );
  assert.equal((await store.inspect(lease.id))?.state, "running");
  await completeInTransaction(lease.owner, () => {});
  assert.equal((await store.inspect(lease.id))?.result, "committed");
}

/** Only `adapter` accepts `client`. The error of every other adapter, and of each store, names it. */
export function checkAdapterAdvice(client: unknown, adapter: string): void {
  const advice = { name: "TypeError", message: new RegExp(`use ${adapter}\\(client\\)`) };
  const adapters = Object.entries({ ...redis, ...postgres }).filter(([name]) => /^from/.test(name));
  assert.equal(adapters.length, 8);
  for (const [name, adapt] of adapters) {
    const call = (): unknown => Reflect.apply(adapt, undefined, [client]);
    if (name === adapter) call();
    else assert.throws(call, advice, name);
  }
  assert.throws(() => new redis.RedisStore(client as never), advice);
  assert.throws(() => new postgres.PostgresStore(client as never), advice);
}
