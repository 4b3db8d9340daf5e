// Fails when Deno changes the internals of `Request` or `Response` that middleware/runtime/ uses.

import assert from "node:assert/strict";
import { test } from "node:test";
import { types } from "node:util";
import { bindOperation, restoreRequestBody } from "../../../middleware/runtime/fetch_request.ts";
import { findStaticBody } from "../../../middleware/runtime/static_body.ts";

const BYTES = new TextEncoder().encode("order");

async function createConsumedRequest() {
  const request = new Request("http://localhost/", { method: "POST", body: BYTES });
  await request.bytes();
  return request;
}

test("the internal response exposes a string body", () => {
  assert.deepEqual(findStaticBody(new Response("order")), { kind: "content", content: "order" });
});

test("the internal response exposes a byte body", () => {
  assert.deepEqual(findStaticBody(new Response(BYTES)), { kind: "content", content: BYTES });
});

test("a stream is not a static body", () => {
  assert.equal(findStaticBody(new Response(ReadableStream.from([BYTES]))), undefined);
});

test("a response without Deno's internal state falls back to a stream", () => {
  assert.equal(findStaticBody({ bodyUsed: false, body: new ReadableStream() }), undefined);
});

test("a request stores its state under symbols, so a proxy replaces the slower copy", async () => {
  assert.ok(types.isProxy(restoreRequestBody(await createConsumedRequest(), BYTES)));
});

test("the Request constructor reads the body and the signal through the proxy", async () => {
  const original = await createConsumedRequest();
  const proxy = restoreRequestBody(original, BYTES);
  const controller = new AbortController();
  bindOperation(original, proxy, { signal: controller.signal });

  const copy = new Request(proxy);
  assert.equal(await copy.text(), "order");
  controller.abort();
  assert.equal(copy.signal.aborted, true);
});
