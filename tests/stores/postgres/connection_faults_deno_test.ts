// The pool of dedicated connections is the same for every driver, so these tests use `pg`.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { after, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { fromPostgresJs, PostgresStore } from "../../../stores/postgres/mod.ts";
import { waitUntil } from "../../support/http.ts";
import { startProxy } from "../../support/proxy.ts";
import { createNamespace, POSTGRES_URL, sql } from "../../support/stores.ts";
import { POSTGRES_DRIVERS, POSTGRES_JS_3 } from "../drivers/list.ts";
import { awaitAll, createClaim, roundTrip } from "../helpers.ts";
import { createLease } from "../lease.ts";
import { createSharedPool } from "./shared_pool.ts";

const [PG_POOL] = POSTGRES_DRIVERS;

// These connections become idle first, so that their timeout elapses during the other tests.
const shortLeasePool = await createSharedPool(PG_POOL);
const longLeasePool = await createSharedPool(PG_POOL);
after(() => awaitAll([shortLeasePool, longLeasePool].map((pool) => pool[Symbol.asyncDispose]())));
await longLeasePool.store.reserve(createClaim({ leaseMs: 600_000 }));
await shortLeasePool.store.reserve(createClaim({ leaseMs: 5000 }));

async function reserveLease(store) {
  const lease = createLease();
  await store.reserve(lease);
  return lease;
}

test("an unresponsive connection is bypassed, and closed when its query times out", async () => {
  await using proxy = await startProxy(POSTGRES_URL);
  await using shared = await createSharedPool(PG_POOL, { url: proxy.url });
  const lease = await reserveLease(shared.store);
  proxy.blackhole();
  const timedOut = assert.rejects(shared.store.renew(lease), /query timed out after 5000 ms/);
  await waitUntil(() => proxy.hasSilentConnection());
  proxy.restore();

  assert.equal(await shared.store.renew(lease), true);
  assert.equal(proxy.hasSilentConnection(), true);
  await timedOut;
  await waitUntil(() => !proxy.hasSilentConnection());
});

test("a renewal does not queue behind large writes", async () => {
  await using shared = await createSharedPool(PG_POOL, { max: 1 });
  const { schema } = shared.namespace.options;
  await sql(`
    create function ${schema}.wait_for_lock() returns trigger language plpgsql set lock_timeout = 0
    as $$ begin perform pg_advisory_xact_lock_shared(hashtext('${schema}')); return new; end $$;
    create trigger block before update on ${schema}.oncekey_records for each row
    when (length(new.result) > 100000) execute function ${schema}.wait_for_lock()`);
  const renewed = await reserveLease(shared.store);
  const completed = await Promise.all([1, 2, 3].map(() => reserveLease(shared.store)));

  let writes;
  {
    await using _lock = await shared.fillPool();
    const result = "x".repeat(2_000_000);
    writes = Promise.all(completed.map((lease) => shared.store.complete(lease, result)));
    const blockedSql = "select from pg_stat_activity where wait_event = 'advisory' and query ~ $1";
    await waitUntil(async () => (await sql(blockedSql, [`${schema}.*(swap|complete)`])).length > 0);
    assert.equal(await shared.store.renew(renewed), true);
  }
  assert.deepEqual(await writes, [true, true, true]);
});

test("when the server accepts no more connections, calls share the open one", async () => {
  await using shared = await createSharedPool(PG_POOL);
  const lease = await reserveLease(shared.store);
  shared.pool.client.options.connectionString = new URL("/no_such_database", POSTGRES_URL).href;
  const renewals = [];
  for (let count = 0; count < 50; count++) {
    renewals.push(shared.createStore().renew(lease));
    await setImmediate();
  }
  assert.deepEqual(new Set(await Promise.all(renewals)), new Set([true]));
});

/** A proxy to Postgres that closes a connection when the client sends chunk number `closeAt`. */
async function startClosingProxy() {
  const url = new URL(POSTGRES_URL);
  const target = { host: url.hostname, port: Number(url.port) };
  const server = createServer((client) => {
    const upstream = connect(target);
    let chunkCount = 0;
    client.on("data", (chunk) => {
      chunkCount++;
      if (chunkCount === proxy.closeAt) client.destroy();
      else upstream.write(chunk);
    });
    upstream.pipe(client);
    client.on("error", () => {}).on("close", () => upstream.destroy());
    upstream.on("error", () => client.destroy());
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  url.host = `127.0.0.1:${server.address().port}`;
  const proxy = { url: url.href, closeAt: 0, [Symbol.dispose]: () => server.close() };
  return proxy;
}

// The test runner fails the file on an unhandled rejection.
test("with postgres.js 3, a disconnect during the handshake fails only that call", async () => {
  using proxy = await startClosingProxy();
  await using namespace = createNamespace("postgres");
  await using pool = await POSTGRES_JS_3.connect(proxy.url);
  const options = { schema: namespace.options.schema, autoPurge: false };
  const store = new PostgresStore(fromPostgresJs(pool.client), options);
  // The startup message, and then the first query.
  for (const closeAt of [2, 1]) {
    proxy.closeAt = closeAt;
    await assert.rejects(store.reserve(createClaim()));
  }
  proxy.closeAt = 0;
  await roundTrip(store);
  store.closeIdleConnections();
});

test("an idle connection is closed after 10 s, unless a lease is longer", async () => {
  await waitUntil(async () => (await shortLeasePool.listStoreSessions()).length === 0, 30_000);
  assert.equal((await longLeasePool.listStoreSessions()).length, 1);
});
