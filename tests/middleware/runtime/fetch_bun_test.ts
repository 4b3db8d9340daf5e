// Fails when Bun changes the `Bun.inspect` output or the stream behaviour that middleware/runtime/ uses.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { getBodyReader } from "../../../middleware/runtime/bun_direct_stream.ts";
import { addFileHeaders, restoreRange } from "../../../middleware/runtime/bun_headers.ts";
import { bindOperation } from "../../../middleware/runtime/fetch_request.ts";
import { findStaticBody } from "../../../middleware/runtime/static_body.ts";

const FILE_PATH = fileURLToPath(import.meta.url);
const EMPTY_HEAD = { status: 200, statusText: "", headers: [] };

function getFileHeaders(body) {
  return addFileHeaders(EMPTY_HEAD, findStaticBody(new Response(body)).description).headers;
}

test("Bun.inspect identifies a string body", () => {
  assert.deepEqual(findStaticBody(new Response("order")), { kind: "blob" });
});

test("a stream is not a static body", () => {
  assert.equal(findStaticBody(new Response(new ReadableStream())), undefined);
});

test("the memory estimate identifies a string body without Bun.inspect", () => {
  const { inspect } = Bun;
  Bun.inspect = () => assert.fail("Bun.inspect was called");
  try {
    assert.deepEqual(findStaticBody(Response.json({ id: "order-1" })), { kind: "blob" });
  } finally {
    Bun.inspect = inspect;
  }
});

test("a stream is not static, whatever else adds to its response's memory estimate", () => {
  const properties = Object.fromEntries(Array.from({ length: 30 }, (_, index) => [`p${index}`, 1]));
  const responses = [
    Object.assign(new Response(new ReadableStream()), properties),
    new Response(new ReadableStream(), { statusText: "A long reason phrase" }),
    new Response(new ReadableStream(), { headers: { "content-length": "1000" } }),
  ];
  for (const response of responses) assert.equal(findStaticBody(response), undefined);
});

test("Bun.inspect shows the path of a file on disk", () => {
  const expected = [["content-disposition", 'inline; filename="fetch_bun_test.ts"']];
  assert.deepEqual(getFileHeaders(Bun.file(FILE_PATH)), expected);
});

test("Bun.inspect shows the name of a File", () => {
  const expected = [["content-disposition", 'inline; filename="orders.zip"']];
  assert.deepEqual(getFileHeaders(new File(["order"], "orders.zip")), expected);
});

test("Bun.inspect shows the type and the offset of a file's slice", () => {
  const response = new Response(Bun.file(FILE_PATH).slice(10, 15));
  restoreRange(response, findStaticBody(response).description, 5);
  assert.equal(response.headers.get("content-range"), "bytes 10-14/*");
});

test("a description that cannot be parsed adds no header", () => {
  assert.deepEqual(addFileHeaders(EMPTY_HEAD, "File <unknown format>"), EMPTY_HEAD);
});

test("a tracked direct stream is pulled once, and ends when pull resolves", async () => {
  let pullCount = 0;
  async function pull(controller) {
    pullCount++;
    await controller.write("order");
  }
  const reader = getBodyReader(new Response(new ReadableStream({ type: "direct", pull })).body);
  assert.equal(new TextDecoder().decode((await reader.read()).value), "order");
  assert.equal((await reader.read()).done, true);
  assert.equal(pullCount, 1);
});

test("the wrapped ReadableStream constructor still matches native streams", () => {
  const { body } = new Response("order");
  assert.ok(body instanceof ReadableStream);
  assert.equal(body.constructor, ReadableStream);
});

test("the signal of a native request and of its clones can be overridden", () => {
  const request = new Request("http://localhost/");
  const { signal } = new AbortController();
  bindOperation(request, request, { signal });
  assert.equal(request.signal, signal);
  assert.equal(request.clone().signal, signal);
});
