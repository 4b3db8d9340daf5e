// Redirects, and the errors that no retry can resolve.

import assert from "node:assert/strict";
import { test } from "node:test";
import { idempotentFetch } from "../../client/mod.ts";
import { BUSY, DONE, readResponse, respondWith, startScriptedServer } from "./scripted_server.ts";

const redirectWith = (status) => respondWith(status, { location: "/other" });

for (const status of [307, 308]) {
  test(`a ${status} is followed with the same key and body`, async () => {
    using server = await startScriptedServer(redirectWith(status), DONE);
    assert.deepEqual(await readResponse(server.post({ body: "Zoë" })), [201, "done"]);
    const sent = server.requests.map(({ headers, body }) => [headers["idempotency-key"], body]);
    assert.deepEqual(sent, [[sent[0][0], "Zoë"], [sent[0][0], "Zoë"]]);
  });
}

test('with redirect: "error", a redirect fails after one request', async () => {
  using server = await startScriptedServer(redirectWith(307), DONE);
  await assert.rejects(server.post({ redirect: "error" }), {
    name: "TypeError",
    message: /redirect/,
  });
  assert.equal(server.requests.length, 1);
});

test('with redirect: "error" on a Request, a redirect fails after one request', async () => {
  using server = await startScriptedServer(redirectWith(302), DONE);
  const request = new Request(server.url, { method: "POST", redirect: "error" });
  await assert.rejects(idempotentFetch(request), TypeError);
  assert.equal(server.requests.length, 1);
});

test('with redirect: "error", a 503 is still retried', async () => {
  using server = await startScriptedServer(BUSY, DONE);
  assert.deepEqual(await readResponse(server.post({ redirect: "error" })), [201, "done"]);
});

test('with redirect: "manual", the redirect is returned', async () => {
  using server = await startScriptedServer(redirectWith(307), DONE);
  assert.deepEqual(await readResponse(server.post({ redirect: "manual" })), [307, ""]);
});

test("a redirect loop is not retried", async () => {
  let firstRequestCount = 0;
  using server = await startScriptedServer((response) => {
    if (response.req.url === "/") firstRequestCount++;
    redirectWith(307)(response);
  });
  await assert.rejects(server.post({ deadlineMs: 20_000 }), TypeError);
  assert.equal(firstRequestCount, 1);
});

test("a redirect to another scheme is not retried", async () => {
  using server = await startScriptedServer(
    (response) => respondWith(307, { location: server.url.replace("http", "ftp") })(response),
    DONE,
  );
  await assert.rejects(server.post(), TypeError);
  assert.equal(server.requests.length, 1);
});

test("a URL with an unknown scheme is rejected before anything is sent", async () => {
  using server = await startScriptedServer(DONE);
  const pending = idempotentFetch(server.url.replace("http", "htp"), { deadlineMs: 2000 });
  await assert.rejects(pending, { name: "TypeError", message: /scheme.*not "htp:"/ });
  assert.deepEqual(server.requests, []);
});
