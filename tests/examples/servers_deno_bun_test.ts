import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { createNamespace } from "../support/stores.ts";
import { assertProtected, postOrder, startExample } from "./run_example.ts";

const SERVER = process.versions.deno ? "deno_server.ts" : "bun_server.ts";

test(`${SERVER} protects its orders`, async () => {
  await using server = await startExample(SERVER);
  assert.equal((await assertProtected(`${server.url}orders`)).item, "book");
});

test(`${SERVER} records a running handler at shutdown, although its client has disconnected`, async () => {
  await using namespace = createNamespace("sqlite");
  const startServer = () =>
    startExample(SERVER, { ONCEKEY_STORE: namespace.url }, ["net", "env", "read", "write"]);
  await using firstServer = await startServer();
  const client = new AbortController();
  const abortedRequest = postOrder(`${firstServer.url}orders`, { signal: client.signal }).catch(
    () => {},
  );
  await firstServer.waitForOutput(/Charging alice/);
  client.abort();
  await abortedRequest;
  assert.equal((await firstServer.stop()).code, 0);

  await using secondServer = await startServer();
  const { status, replayed } = await postOrder(`${secondServer.url}orders`);
  assert.deepEqual({ status, replayed }, { status: 201, replayed: true });
});
