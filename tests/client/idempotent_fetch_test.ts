// tests/examples/clients_test.ts runs it against a protected API, beside the other clients.

import assert from "node:assert/strict";
import { test } from "node:test";
import { idempotentFetch } from "../../client/mod.ts";
import { getRetryDelayMs } from "../../client/retry_policy.ts";
import {
  BUSY,
  DISCONNECT,
  DONE,
  JSON_TYPE,
  listKeys,
  NO_RESPONSE,
  readResponse,
  respondWith,
  startScriptedServer,
} from "./scripted_server.ts";

test("each transient status is retried under one key, and the next call has another", async () => {
  const transient = [408, 409, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524].map((code) =>
    respondWith(code, { "retry-after": "0" })
  );
  using server = await startScriptedServer(...transient, DONE);
  assert.deepEqual(await readResponse(server.post()), [201, "done"]);
  assert.equal(server.requests.length, 14);
  assert.equal(new Set(listKeys(server)).size, 1);
  await readResponse(server.post());
  assert.equal(new Set(listKeys(server)).size, 2);
});

test("any other status, a replay and a final rejection are returned at once, with their bodies", async () => {
  const cases = [
    ...[200, 400, 401, 410, 422, 501, 525].map((status) => [status, { "retry-after": "0" }, "a"]),
    [503, { "retry-after": "0", "idempotent-replayed": "true" }, "a"],
    [500, { "content-type": "application/problem+json" }, '{"code":"outcome_unknown"}'],
    [409, JSON_TYPE, '{"error":{"code":"already_completed"}}'],
  ];
  for (const [status, headers, body] of cases) {
    using server = await startScriptedServer(respondWith(status, headers, body), DONE);
    assert.deepEqual(await readResponse(server.post()), [status, body]);
  }
});

test("a failure whose JSON is malformed or null is retried", async () => {
  const headers = { ...JSON_TYPE, "retry-after": "0" };
  using server = await startScriptedServer(
    respondWith(502, headers, "<html>"),
    respondWith(502, headers, "null"),
    DONE,
  );
  assert.deepEqual(await readResponse(server.post()), [201, "done"]);
});

test("a connection that breaks before the response, or in its JSON, is retried", async () => {
  const disconnectInBody = (response) =>
    response.writeHead(201, { ...JSON_TYPE, "content-length": 9 }).write(
      "{",
      () => DISCONNECT(response),
    );
  using server = await startScriptedServer(
    DISCONNECT,
    disconnectInBody,
    respondWith(201, JSON_TYPE, "{}"),
  );
  assert.deepEqual(await readResponse(server.post()), [201, "{}"]);
  assert.equal(new Set(listKeys(server)).size, 1);
});

test("the caller's own key is sent, under either name, and the caller's headers stay as they are", async () => {
  using server = await startScriptedServer(DONE);
  await readResponse(server.post({ headers: { "Idempotency-Key": "mine" } }));
  await readResponse(server.post({ headers: [["X-Idempotency-Key", "mine"]] }));
  assert.deepEqual(listKeys(server), ["mine", undefined]);
  const request = new Request(server.url, { method: "POST" });
  await readResponse(idempotentFetch(request));
  assert.equal(request.headers.has("idempotency-key"), false);
});

const createBytes = () => new TextEncoder().encode("Zoë");
const createStream = () => new Blob(["Zo", "ë"]).stream();
function createForm() {
  const data = new FormData();
  data.set("file", new File(["Zoë"], "a.txt"));
  return data;
}

const BODIES = {
  "text": [() => "Zoë"],
  "bytes": [createBytes],
  "a blob": [() => new Blob(["Zoë"], { type: "image/png" }), /^image\/png/],
  "a query": [() => new URLSearchParams({ a: "Zo" }), /^application\/x-www-form-urlencoded/],
  "a form": [createForm, /^multipart\/form-data; boundary=/],
  "a stream": [createStream],
};

for (const [name, [createBody, type]] of Object.entries(BODIES)) {
  test(`${name} is sent again as it was, from the options or from a Request`, async () => {
    for (const isRequest of [false, true]) {
      using server = await startScriptedServer(BUSY, DONE);
      const init = { method: "PATCH", body: createBody(), duplex: "half", headers: { a: "b" } };
      const target = isRequest ? [new Request(server.url, init)] : [new URL(server.url), init];
      await readResponse(idempotentFetch(...target));
      const [first, retry] = server.requests;
      assert.deepEqual(retry, first);
      assert.deepEqual([first.method, first.headers.a], ["PATCH", "b"]);
      assert.match(first.body, /Zo/);
      if (type) assert.match(first.headers["content-type"], type);
    }
  });
}

test("bytes that the caller changes meanwhile are sent as they were", async () => {
  using server = await startScriptedServer(BUSY, DONE);
  const body = createBytes();
  const pending = server.post({ body });
  body.fill(0);
  await readResponse(pending);
  assert.deepEqual(server.requests.map(({ body }) => body), ["Zoë", "Zoë"]);
});

test("a request that cannot be sent is rejected without a retry", async () => {
  using server = await startScriptedServer(DONE);
  const used = new Request(server.url, { method: "POST", body: "a" });
  await used.text();
  await assert.rejects(idempotentFetch(used), TypeError);
  const broken = new ReadableStream({ pull: (controller) => controller.error(new Error("Disk")) });
  await assert.rejects(server.post({ body: broken }), /Disk/);
  await assert.rejects(server.post({ headers: { "a b": "c" } }), TypeError);
  assert.deepEqual(server.requests, []);
});

test("an invalid deadlineMs is rejected by name", async () => {
  using server = await startScriptedServer(DONE);
  for (const deadlineMs of [0, NaN, Infinity, "1"]) {
    await assert.rejects(server.post({ deadlineMs }), /deadlineMs/);
  }
  assert.deepEqual(server.requests, []);
});

function getDelay(headers, attemptCount = 1) {
  return getRetryDelayMs(new Response(null, { headers }), attemptCount);
}

test("the delay follows Retry-After, in seconds or as a date on the server's clock", () => {
  assert.equal(getDelay({ "retry-after": "7" }), 7000);
  const date = "Sun, 06 Nov 1994 08:49:37 GMT";
  assert.equal(getDelay({ date, "retry-after": "Sun, 06 Nov 1994 08:49:40 GMT" }), 3000);
  assert.equal(getDelay({ "retry-after": date }), 100);
  assert.ok(getDelay({ "retry-after": new Date(Date.now() + 60_000).toUTCString() }) > 50_000);
});

test("an invalid Retry-After falls back to the backoff", () => {
  for (const retryAfter of ["", "soon", "-1", "3000-01-01"]) {
    for (const [attemptCount, maxMs] of [[1, 500], [2000, 5000]]) {
      const ms = getDelay({ "retry-after": retryAfter }, attemptCount);
      assert.ok(ms >= 100 && ms <= maxMs, `${retryAfter}: ${ms}`);
    }
  }
});

test("if the next retry would be too late, the last response is returned", async () => {
  using server = await startScriptedServer(respondWith(429, { "retry-after": "3600" }, "later"));
  assert.deepEqual(await readResponse(server.post()), [429, "later"]);
  assert.equal(server.requests.length, 1);
});

test("the deadline ends a call whose connections break, or whose server or request body stalls", async () => {
  using broken = await startScriptedServer(DISCONNECT);
  await assert.rejects(broken.post({ deadlineMs: 100 }));
  using stalled = await startScriptedServer(NO_RESPONSE);
  await assert.rejects(stalled.post({ deadlineMs: 50 }), { name: "TimeoutError" });
  const body = new ReadableStream();
  await assert.rejects(stalled.post({ deadlineMs: 50, body }), { name: "TimeoutError" });
});

test("the caller's signal stops it before, in and between requests", async () => {
  const reason = new Error("Cancelled");
  const isReason = (error) => error === reason;
  for (const respond of [NO_RESPONSE, respondWith(503, { "retry-after": "60" })]) {
    for (const isRequest of [false, true]) {
      const caller = new AbortController();
      using server = await startScriptedServer((response) => {
        respond(response);
        setTimeout(() => caller.abort(reason), 20);
      });
      const init = { method: "POST", signal: caller.signal };
      const call = () =>
        isRequest ? idempotentFetch(new Request(server.url, init)) : server.post(init);
      await assert.rejects(call(), isReason);
      await assert.rejects(call(), isReason);
      assert.equal(server.requests.length, 1);
    }
  }
});

test("a streamed response is returned at once, and outlives the deadline", async () => {
  const returned = Promise.withResolvers();
  using server = await startScriptedServer(async (response) => {
    response.writeHead(200, { "content-type": "text/event-stream" }).write("a");
    await returned.promise;
    setTimeout(() => response.end("b"), 600);
  });
  const response = await server.post({ deadlineMs: 500 });
  returned.resolve();
  assert.equal(await response.text(), "ab");
});
