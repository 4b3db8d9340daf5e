// Redis behind twemproxy, whose shards each report that they are a standalone server.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { erase } from "../../../admin/mod.ts";
import { openStore } from "../../../stores/open.ts";
import { runCliJson } from "../../cli/run_cli.ts";
import { redis } from "../../support/clients.ts";
import { assertProblem, readText, startTestServer } from "../../support/http.ts";
import { startRedis } from "../../support/servers/mod.ts";
import { startTwemproxy } from "../../support/servers/twemproxy.ts";
import { createUniqueName } from "../../support/stores.ts";
import { awaitAll, checkContract, createRecords, listIds, roundTrip } from "../helpers.ts";
import { overrideConfig } from "./servers.ts";

const shards = await Promise.all([startRedis(), startRedis(), startRedis()]);
const proxy = await startTwemproxy(shards);
after(() => Promise.all([proxy, ...shards].map((server) => server.stop())));

test("the contract holds", async () => {
  await using store = await openStore(proxy.url, { prefix: createUniqueName() });
  await checkContract(store);
});

test("list yields the records of every shard", async () => {
  await using store = await openStore(proxy.url, { prefix: createUniqueName() });
  const ids = await createRecords(store, 100);
  assert.deepEqual(await listIds(store), ids);
});

test("list yields the records of every shard if scripts may not call INFO, as on Redis Software", async () => {
  await using store = await openStore(proxy.url, { prefix: createUniqueName() });
  const ids = await createRecords(store, 100);
  const setPrivilege = (rule) =>
    Promise.all(shards.map(({ url }) => redis(["ACL", "SETUSER", "default", rule], url)));
  await using _restoresPrivilege = { [Symbol.asyncDispose]: () => setPrivilege("+info") };
  await setPrivilege("-info");
  assert.deepEqual(await listIds(store), ids);
});

test("erase erases the records of every shard", async () => {
  await using store = await openStore(proxy.url, { prefix: createUniqueName() });
  const labels = { tenant: "acme" };
  using app = startTestServer(undefined, { store, labels: () => labels });
  const keys = Array.from({ length: 40 }, (_, index) => `key-${index}`);
  await awaitAll(keys.map((key) => readText(app.post({ key }))));
  const { erased, failed } = await erase(store, { labels });
  assert.deepEqual({ erased, failed }, { erased: 40, failed: 0 });
  await awaitAll(keys.map((key) => assertProblem(app.post({ key }), 410, "response_unavailable")));
});

test("list fails if a shard has a record that the proxy routes to another shard", async () => {
  const prefix = createUniqueName();
  await using store = await openStore(proxy.url, { prefix });
  const key = prefix + await roundTrip(store);
  const values = await Promise.all(shards.map(({ url }) => redis(["GET", key], url)));
  const value = values.find((text) => text !== null);
  await Promise.all(shards.map(({ url }) => redis(["SET", key, value], url)));
  await assert.rejects(listIds(store), /routed to another/);
});

for (const [index, shard] of shards.entries()) {
  test(`the store is rejected if only shard ${index} has no append-only file`, async () => {
    await using _config = await overrideConfig(shard, { appendonly: "no" });
    await assert.rejects(openStore(proxy.url), { code: "misconfigured", message: /appendonly/ });
  });
}

test("doctor finds no failure", async () => {
  assert.equal((await runCliJson(["doctor", "--store", proxy.url])).healthy, true);
});

test("list fails while a shard is down", async () => {
  await using store = await openStore(proxy.url, { prefix: createUniqueName() });
  await createRecords(store, 100);
  await shards[1].kill();
  await assert.rejects(listIds(store), /Connection (refused|reset)|Broken pipe/i);
});
