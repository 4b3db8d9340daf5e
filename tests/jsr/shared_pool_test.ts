import assert from "node:assert/strict";
import { test } from "node:test";
import { roundTrip } from "../stores/helpers.ts";
import { JSR_POSTGRES_DRIVERS } from "./list.ts";

// Through variables, since this directory is type-checked and the shared helpers have no types.
const helpers = ["../stores/postgres/shared_pool.ts", "../stores/drivers/full_pool.ts"];
const { createSharedPool } = await import(helpers[0]!);
const { assertSingleRun } = await import(helpers[1]!);
const [driver] = JSR_POSTGRES_DRIVERS;

test("a full pool of 3 causes no second run", async () => {
  await using shared = await createSharedPool(driver, { max: 3 });
  await assertSingleRun(shared, () => shared.fillPool(2));
});

test("a pool of 2 is rejected, because the application could fillPool it", async () => {
  const expected = { code: "misconfigured", message: /has 2 connections, and needs 3/ };
  await assert.rejects(createSharedPool(driver, { max: 2 }), expected);
});

test("the stores on one pool share a connection, which closeIdleConnections returns", async () => {
  await using shared = await createSharedPool(driver, { max: 3 });
  await roundTrip(shared.createStore());
  await roundTrip(shared.createStore());
  assert.equal(shared.pool.client.available, 2);
  shared.store.closeIdleConnections();
  await using _fullPool = await shared.fillPool(3);
});

test("no record is written in a transaction that the application left open", async () => {
  await using shared = await createSharedPool(driver, { max: 3 });
  shared.store.closeIdleConnections();
  const clients = await Promise.all([1, 2, 3].map(() => shared.pool.client.connect()));
  for (const client of clients) {
    await client.queryArray("begin");
    client.release();
  }
  const id = await roundTrip(shared.store);
  const otherStore = await shared.namespace.open();
  assert.equal((await otherStore.inspect(id))?.result, "done");
});
