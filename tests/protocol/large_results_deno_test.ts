// Many large results at once, on real servers.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { drain, withIdempotency } from "../../mod.ts";
import { createRequestInit, scope, sleep, waitUntil } from "../support/http.ts";
import { startProxy } from "../support/proxy.ts";
import { createNamespace } from "../support/stores.ts";

/** 3 MiB of text. */
const BODY = randomBytes(1.5 * 1024 * 1024).toString("hex");
const DRAIN_OPTIONS = { timeoutMs: 200_000 };

/** Starts `count` requests, and resolves once all of their handlers wait for `finish`. */
async function startRequests(store, count) {
  const gate = Promise.withResolvers();
  let runCount = 0;
  const handler = withIdempotency(async () => {
    runCount++;
    await gate.promise;
    return new Response(BODY, { headers: { "content-type": "text/plain" } });
  }, { store, scope, onEvent() {} });
  const post = (key) => handler(new Request("http://localhost/export", createRequestInit({ key })));
  const keys = Array.from({ length: count }, (_, index) => `key-${index}`);
  const responses = Promise.all(keys.map(post));
  await waitUntil(() => runCount === count);
  return { keys, post, responses, finish: gate.resolve };
}

async function assertAllReplay({ keys, post }) {
  for (const key of keys) {
    const response = await post(key);
    assert.equal(response.headers.get("idempotent-replayed"), "true", `${key}: ${response.status}`);
    assert.ok(await response.text() === BODY, `${key} has another body`);
  }
}

for (const kind of ["redis", "postgres", "mysql"]) {
  // Together they exceed the budget of 64 MiB for pending writes.
  test(`${kind}: 24 responses of 3 MiB that finish during an outage of 1 s all replay`, async () => {
    await using namespace = createNamespace(kind);
    await using proxy = await startProxy(namespace.url);
    const store = await namespace.open({}, proxy.url);
    const requests = await startRequests(store, 24);
    proxy.refuse();
    requests.finish();
    await sleep(1000);
    proxy.restore();
    await requests.responses;
    assert.ok(await drain(store, DRAIN_OPTIONS));
    await assertAllReplay(requests);
  });
}

test("redis: 100 responses of 3 MiB that finish at once all replay", async () => {
  await using namespace = createNamespace("redis");
  const store = await namespace.open();
  const requests = await startRequests(store, 100);
  requests.finish();
  await requests.responses;
  assert.ok(await drain(store, DRAIN_OPTIONS));
  await assertAllReplay(requests);
});
