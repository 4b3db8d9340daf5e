// Streamed responses from `withIdempotency`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeUtf8 } from "../../internal/bytes.ts";
import {
  assertProblem,
  IS_DENO,
  readText,
  REPLAYED,
  retryUntilFinal,
  sleep,
  startTestServer,
  waitUntil,
} from "../support/http.ts";
import { createRequest } from "./client.ts";
import {
  createSlowStore,
  createStreamSource,
  readFirstChunk,
  readRemainingText,
} from "./fixtures.ts";

/** Serves a `createStreamSource`. `callDirectly` bypasses the socket, which would hide a stream's errors. */
function startStreamServer(options, headers) {
  const source = createStreamSource(headers);
  const app = startTestServer(source.respond, options);
  return { ...app, source, callDirectly: () => app.wrapped(createRequest()) };
}

test("a stream that lasts longer than leaseMs keeps its lease and is recorded", async () => {
  using app = startStreamServer({ leaseMs: 600 });
  const reader = await readFirstChunk(app.post());
  await sleep(1300);
  await assertProblem(app.post(), 409, "in_progress");
  app.source.end();
  assert.equal(await readRemainingText(reader), "two");
  assert.equal(await readText(app.post(), REPLAYED), "onetwo");
});

test("a stream is recorded although its client disconnects midway", async () => {
  using app = startStreamServer();
  const abortController = new AbortController();
  await readFirstChunk(app.post({ signal: abortController.signal }));
  abortController.abort();
  await sleep(100);
  app.source.end();
  assert.equal(await readText(retryUntilFinal(app.post), REPLAYED), "onetwo");
  assert.equal(app.runs[0].signal.aborted, false);
});

test("a client sees the end of a stream only after it is recorded, even with a Content-Length", async () => {
  for (const headers of [{}, { "content-length": "6" }]) {
    using app = startStreamServer({ store: createSlowStore() }, headers);
    const reader = await readFirstChunk(app.post());
    app.source.end();
    assert.equal(await readRemainingText(reader), "two");
    assert.equal(await readText(app.post(), REPLAYED), "onetwo");
  }
});

test("a Content-Length that is not a number does not truncate a stream", async () => {
  for (const length of ["6, 6", "six", "-1"]) {
    using app = startStreamServer({}, { "content-length": length });
    const reader = await readFirstChunk(app.callDirectly());
    app.source.end();
    assert.equal(await readRemainingText(reader), "two");
    assert.equal(await readText(app.post(), REPLAYED), "onetwo");
  }
});

test("a stream's error reaches the client, and the retry gets 410", async () => {
  using app = startStreamServer();
  const reader = await readFirstChunk(app.callDirectly());
  app.source.controller.error(new Error("failed"));
  await assert.rejects(readRemainingText(reader), /failed/);
  await assertProblem(app.post(), 410, "response_unavailable");
});

test("a stream that exceeds maxRunMs is cancelled, and its outcome is unknown", async () => {
  using app = startStreamServer({ maxRunMs: 300 });
  const reader = await readFirstChunk(app.callDirectly());
  await assert.rejects(readRemainingText(reader), { code: "timed_out" });
  assert.equal(app.source.isCancelled, true);
  await assertProblem(app.post(), 500, "outcome_unknown");
});

test("a producer may reuse its buffer", async () => {
  const chunk = new Uint8Array(1);
  async function* produceLetters() {
    for (const letter of encodeUtf8("abc")) {
      yield chunk.fill(letter);
      await sleep(10);
    }
  }
  using app = startTestServer(() => new Response(ReadableStream.from(produceLetters())));
  assert.equal(await readText(app.post()), "abc");
  assert.equal(await readText(app.post(), REPLAYED), "abc");
});

test("a stream over maxResponseBytes is sent in full with backpressure, and the retry gets 410", async () => {
  let chunkCount = 0;
  function pull(controller) {
    if (chunkCount === 1000) controller.close();
    else controller.enqueue(new Uint8Array(1000).fill(chunkCount++));
  }
  using app = startTestServer(() => new Response(new ReadableStream({ pull })), {
    maxResponseBytes: 10_500,
  });
  const response = await app.wrapped(createRequest());
  await sleep(50);
  // Bun has a small additional buffer.
  assert.ok(
    chunkCount <= (IS_DENO ? 13 : 40),
    `${chunkCount} chunks were read ahead of the client`,
  );
  await assertProblem(app.post(), 410, "response_unavailable");
  const body = await response.bytes();
  assert.equal(body.length, 1_000_000);
  assert.ok(body.every((byte, index) => byte === Math.floor(index / 1000) % 256));
});

test("an endless stream is cancelled once its client has cancelled and it exceeds maxResponseBytes", async () => {
  using app = startStreamServer({ maxResponseBytes: 5 });
  const reader = await readFirstChunk(app.callDirectly());
  await reader.cancel();
  await sleep(20);
  assert.equal(app.source.isCancelled, false);
  app.source.controller.enqueue(encodeUtf8("over"));
  await waitUntil(() => app.source.isCancelled);
  await assertProblem(app.post(), 410, "response_unavailable");
});
