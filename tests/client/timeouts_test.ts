import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import {
  DISCONNECT,
  DONE,
  JSON_TYPE,
  listKeys,
  NO_RESPONSE,
  readResponse,
  respondWith,
  startScriptedServer,
} from "./scripted_server.ts";

const STALLED_JSON = (response) => response.writeHead(201, JSON_TYPE).write("{");

const getError = (promise) => promise.then(assert.fail, (error) => error);

for (const [name, stall] of Object.entries({ "headers": NO_RESPONSE, "JSON": STALLED_JSON })) {
  test(`a response whose ${name} stall is retried with the same key after attemptTimeoutMs`, async () => {
    using server = await startScriptedServer(stall, DONE);
    assert.deepEqual(await readResponse(server.post({ attemptTimeoutMs: 300 })), [201, "done"]);
    assert.ok(server.requests.length >= 2);
    assert.equal(new Set(listKeys(server)).size, 1);
  });
}

test("attemptTimeoutMs is 30 seconds by default", async () => {
  const { setTimeout } = globalThis;
  globalThis.setTimeout = (callback, ms, ...args) =>
    setTimeout(callback, ms === 30_000 ? 300 : ms, ...args);
  try {
    using server = await startScriptedServer(NO_RESPONSE, DONE);
    assert.deepEqual(await readResponse(server.post({ deadlineMs: 20_000 })), [201, "done"]);
  } finally {
    globalThis.setTimeout = setTimeout;
  }
});

test("attemptTimeoutMs does not abort a streamed body", async () => {
  const started = Promise.withResolvers();
  using server = await startScriptedServer((response) => {
    response.writeHead(200, { "content-type": "text/event-stream" }).write("a");
    started.promise.then(() => response.end("b"));
  });
  const response = await server.post({ attemptTimeoutMs: 300 });
  await sleep(400);
  started.resolve();
  assert.equal(await response.text(), "ab");
});

test("the caller's signal aborts a streamed body", async () => {
  using server = await startScriptedServer((response) => response.writeHead(200).write("a"));
  const caller = new AbortController();
  const body = (await server.post({ signal: caller.signal })).text();
  caller.abort();
  await assert.rejects(body, { name: "AbortError" });
});

test("an invalid attemptTimeoutMs is rejected by name", async () => {
  using server = await startScriptedServer(DONE);
  for (const attemptTimeoutMs of [0, NaN, Infinity, "1"]) {
    await assert.rejects(server.post({ attemptTimeoutMs }), /"attemptTimeoutMs" must be/);
  }
});

test("at the deadline, the TimeoutError has the generated key", async () => {
  using server = await startScriptedServer(NO_RESPONSE);
  const error = await getError(server.post({ deadlineMs: 700 }));
  assert.deepEqual([error.name, error.idempotencyKey], ["TimeoutError", listKeys(server)[0]]);
});

test("the last network error before the deadline has the generated key", async () => {
  using server = await startScriptedServer(DISCONNECT);
  const error = await getError(server.post({ deadlineMs: 700 }));
  assert.match(error.idempotencyKey, /^[0-9a-f]{32}$/);
  assert.equal(error.idempotencyKey, listKeys(server)[0]);
});

test("the last response before the deadline has the generated key", async () => {
  using server = await startScriptedServer(respondWith(409, { "retry-after": "3600" }));
  const response = await server.post();
  await response.text();
  assert.deepEqual([response.status, response.idempotencyKey], [409, listKeys(server)[0]]);
});

test("idempotencyKey is the caller's own key, if there is one", async () => {
  using server = await startScriptedServer(NO_RESPONSE);
  const pending = server.post({ deadlineMs: 300, headers: { "X-Idempotency-Key": "mine" } });
  await assert.rejects(pending, { idempotencyKey: "mine" });
});

test("the caller's abort reason is not modified", async () => {
  const caller = new AbortController();
  const reason = new Error("Cancelled");
  using server = await startScriptedServer(() => caller.abort(reason));
  assert.equal(await getError(server.post({ signal: caller.signal })), reason);
  assert.equal("idempotencyKey" in reason, false);
});
