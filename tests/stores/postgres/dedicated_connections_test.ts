import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { createPgPoolConnect } from "../../../stores/postgres/drivers/pg.ts";
import { fromPg } from "../../../stores/postgres/mod.ts";
import { sleep, startTestServer } from "../../support/http.ts";
import { POSTGRES_URL } from "../../support/stores.ts";
import { assertHandshakeAborts, testDedicatedConnections } from "../drivers/full_pool.ts";
import { POSTGRES_DRIVERS, POSTGRES_JS_3 } from "../drivers/list.ts";
import { roundTrip } from "../helpers.ts";
import { createLease } from "../lease.ts";
import { createSharedPool } from "./shared_pool.ts";

const [PG_POOL] = POSTGRES_DRIVERS;

const POOL_DRIVERS = [...POSTGRES_DRIVERS, POSTGRES_JS_3].filter(({ name }) =>
  name !== "pg client"
);

testDedicatedConnections(POOL_DRIVERS, POSTGRES_URL, createSharedPool);

test("on pg, aborting a handshake closes its socket", () =>
  assertHandshakeAborts(POSTGRES_URL, (connectionString, signal) => {
    const connect = createPgPoolConnect(new pg.Pool({ connectionString }));
    return connect(signal);
  }));

test("no record is written in a transaction that the application left on a pg client", async () => {
  await using shared = await createSharedPool(PG_POOL, { max: 1 });
  const client = await shared.pool.client.connect();
  await client.query("begin");
  client.release();

  const id = await roundTrip(shared.store);
  await shared.pool.client.query("rollback");
  const otherStore = await shared.namespace.open();
  assert.equal((await otherStore.inspect(id))?.result, "done");
});

test("the store neither patches nor uses the application's pool", async () => {
  await using shared = await createSharedPool(PG_POOL);
  await roundTrip(shared.store);
  assert.equal(Object.hasOwn(shared.pool.client, "end"), false);
  assert.equal(shared.pool.client.totalCount, 0);
});

test("a transaction on a pool of 1 does not wait for a renewal", async () => {
  await using shared = await createSharedPool(PG_POOL, { max: 1 });
  const { store, pool } = shared;
  using app = startTestServer(async (_request, operation) => {
    const client = await pool.client.connect();
    try {
      await client.query("begin");
      await sleep(700);
      const transaction = store.within(fromPg(client));
      const response = await operation.atomically(transaction, () => new Response("Paid"));
      await client.query("commit");
      return response;
    } finally {
      client.release();
    }
  }, { store, leaseMs: 1000, storeTimeoutMs: 5000 });

  assert.equal(await (await app.post()).text(), "Paid");
  assert.deepEqual(app.events.filter(({ outcome }) => outcome === "store_failed"), []);
});

test("on pg, statements are prepared until the server has lost one", async () => {
  await using shared = await createSharedPool(PG_POOL);
  shared.store.closeIdleConnections();
  let client;
  shared.pool.client.once("connect", (connected) => client = connected);
  const lease = createLease();
  await shared.store.reserve(lease);
  assert.equal(await shared.store.renew(lease), true);
  client.ref();
  const countPrepared = async () =>
    (await client.query("select from pg_prepared_statements")).rowCount;
  assert.equal(await countPrepared(), 2);

  await client.query("deallocate all");
  assert.equal(await shared.store.renew(lease), true);
  assert.equal(await shared.store.complete(lease, "done"), true);
  assert.equal(await countPrepared(), 0);
});
