import assert from "node:assert/strict";
import { test } from "node:test";
import { startProcess } from "../cli/start_process.ts";
import { startProxy } from "../support/proxy.ts";
import { startRedis } from "../support/servers/mod.ts";
import { createNamespace, REDIS_URL } from "../support/stores.ts";
import { createDatabase } from "./checkout/environment.ts";
import { runExample } from "./run_example.ts";

const DEMO_PERMISSIONS = ["net", "env", "read", "write", "run"];

const runDemo = (url) => startProcess("examples/demo.ts", DEMO_PERMISSIONS, [url]).exited;

async function assertDemoPasses(...args) {
  const stdout = await runExample("demo.ts", DEMO_PERMISSIONS, args);
  assert.equal(stdout.match(/^ok /gm)?.length, 6);
  assert.match(stdout, /422 payload_mismatch; runs so far: 2\n/);
  assert.deepEqual(stdout.match(/Process \d (writes|charges|sends)/g), [
    "Process 1 writes",
    "Process 1 charges",
    "Process 2 charges",
    "Process 2 sends",
  ]);
  assert.match(stdout, /201 .*; orders: 1, charges: 1, receipts: 1\n$/);
}

// The runs are concurrent, since each waits for a lease to expire.
test("the demo passes by default, in memory, on Redis, on Postgres and twice on SQLite", async () => {
  // The demo uses the default prefix and schema, so it gets its own Redis and its own database.
  await using stockRedis = await startRedis({ args: ["--appendonly", "no"] });
  await using database = await createDatabase();
  await using sqlite = createNamespace("sqlite");
  await Promise.all([
    assertDemoPasses(),
    assertDemoPasses("memory:"),
    assertDemoPasses(stockRedis.url),
    assertDemoPasses(database.url),
    assertDemoPasses(sqlite.url).then(() => assertDemoPasses(sqlite.url)),
  ]);
});

test("the demo exits with 1 if its checks fail", async () => {
  await using fullRedis = await startRedis({ args: ["--maxmemory", "1"] });
  const { code, stdout } = await runDemo(fullRedis.url);
  assert.equal(code, 1);
  assert.equal(stdout.match(/^FAILED /gm)?.length, 6);
});

test("the demo prints one line if its store is down", async () => {
  await using proxy = await startProxy(REDIS_URL);
  proxy.refuse();
  const { code, stderr } = await runDemo(proxy.url);
  assert.equal(code, 1);
  assert.match(stderr, /^Cannot open .*\n$/);
});

test("queue.ts sends each receipt once, and a failed one on redelivery", async () => {
  const stdout = await runExample("queue.ts");
  assert.deepEqual(stdout.match(/^Sent .*/gm)?.sort(), [
    "Sent a receipt to ada@example.com on attempt 1",
    "Sent a receipt to bob@example.com on attempt 2",
  ]);
  const [first, duplicate] = stdout.match(/^m1: acknowledged.*/gm)!;
  assert.equal(duplicate, first);
});

test("telemetry.ts counts each outcome, times the store, and nests its spans", async () => {
  assert.deepEqual((await runExample("telemetry.ts")).trim().split("\n"), [
    'idempotency.events {"outcome":"step","rerun":false} 1',
    'idempotency.events {"outcome":"recorded","result":"response","rerun":false} 1',
    'idempotency.events {"outcome":"replayed","result":"response","rerun":false} 2',
    'idempotency.events {"outcome":"refused","code":"payload_mismatch","rerun":false} 1',
    "idempotency.store.duration {} count 4",
    "step charge > provider request",
    "request 1 > step charge",
    "request 1 > idempotency recorded",
    "request 2 > idempotency replayed",
    "request 3 > idempotency replayed",
    "request 4 > idempotency refused",
  ]);
});
