// Bun's streams reach the client chunk by chunk, whatever bytes they hold.

import assert from "node:assert/strict";
import { ReadableStream as WebReadableStream } from "node:stream/web";
import { test } from "node:test";
import { withIdempotency } from "../../mod.ts";
import { readText, REPLAYED, sleep } from "../support/http.ts";
import { createRequest } from "./client.ts";
import { createOptions } from "./fixtures.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder();

function protectStream(createSource, options) {
  const respond = () => new Response(new ReadableStream(createSource()));
  const handler = withIdempotency(respond, createOptions(options));
  return () => handler(createRequest());
}

const EVENTS = ["data: <svg><title x\n\n", "data: a<b\n\n"];

/** Each sends `EVENTS`, and awaits `waitForClient` after every one. */
const SOURCES = {
  "an ordinary stream": (waitForClient) => ({
    async start(controller) {
      for (const event of EVENTS) {
        controller.enqueue(encoder.encode(event));
        await waitForClient();
      }
      controller.close();
    },
  }),
  "a direct stream": (waitForClient) => ({
    type: "direct",
    async pull(controller) {
      for (const event of EVENTS) {
        controller.write(event);
        await waitForClient();
      }
    },
  }),
};

for (const [name, createSource] of Object.entries(SOURCES)) {
  test(`each event of ${name} arrives before the next, despite an unclosed tag`, async () => {
    let received;
    function waitForClient() {
      received = Promise.withResolvers();
      return received.promise;
    }
    const post = protectStream(() => createSource(waitForClient));
    const reader = (await post()).body.getReader();
    for (const event of EVENTS) {
      assert.equal(decoder.decode((await reader.read()).value), event);
      received.resolve();
    }
    assert.equal((await reader.read()).done, true);
    assert.equal(await readText(post(), REPLAYED), EVENTS.join(""));
  });
}

const CHUNK_COUNT = 200;
const MEBIBYTE = encoder.encode('"a<b'.padEnd(2 ** 20 - 2, "c") + '",');

const LARGE_SOURCES = {
  "an ordinary stream": (counter) => ({
    pull(controller) {
      controller.enqueue(MEBIBYTE);
      if (++counter.chunkCount === CHUNK_COUNT) controller.close();
    },
  }),
  "a direct stream": (counter) => ({
    type: "direct",
    async pull(controller) {
      while (counter.chunkCount < CHUNK_COUNT) {
        counter.chunkCount++;
        await controller.write(MEBIBYTE);
        await controller.flush();
      }
    },
  }),
};

for (const [name, createSource] of Object.entries(LARGE_SOURCES)) {
  test(`200 MiB of JSON from ${name} are read only a few chunks ahead of the client`, async () => {
    const counter = { chunkCount: 0 };
    const post = protectStream(() => createSource(counter), { maxResponseBytes: 2 ** 20 });
    let receivedBytes = 0;
    for await (const chunk of (await post()).body) {
      receivedBytes += chunk.length;
      const bufferedChunks = counter.chunkCount - receivedBytes / MEBIBYTE.length;
      assert.ok(bufferedChunks <= 8, `${bufferedChunks} MiB are buffered`);
      await sleep(0);
    }
    assert.equal(receivedBytes, CHUNK_COUNT * MEBIBYTE.length);
  });
}

test("a direct stream's synchronous producer runs once, and may close it later", async () => {
  let runCount = 0;
  const post = protectStream(() => ({
    type: "direct",
    pull(controller) {
      runCount++;
      controller.write("a");
      controller.flush();
      setTimeout(() => {
        controller.write("b");
        controller.close();
      }, 20);
    },
  }));
  assert.equal(await readText(post()), "ab");
  assert.equal(runCount, 1);
});

test("a direct stream whose producer throws is not recorded as complete", async () => {
  const post = protectStream(() => ({
    type: "direct",
    async pull(controller) {
      controller.write("a");
      await sleep(10);
      throw new Error("Failed");
    },
  }));
  await assert.rejects((await post()).text(), /Failed/);
  assert.equal((await post()).status, 410);
});

test("the wrapped ReadableStream keeps its identity checks and subclasses", async () => {
  await readText(protectStream(() => ({ start: (controller) => controller.close() }))());
  class EventStream extends ReadableStream {}
  assert.ok(new EventStream() instanceof EventStream);
  assert.ok(new Blob(["a"]).stream() instanceof ReadableStream);
  assert.equal(new ReadableStream().constructor, ReadableStream);
});

const CONSTRUCTORS = {
  "node:stream/web": WebReadableStream,
  "a reference from before the first request": ReadableStream,
};

for (const [name, StreamClass] of Object.entries(CONSTRUCTORS)) {
  test(`the producer of a direct stream from ${name} runs once`, async () => {
    let runCount = 0;
    async function pull(controller) {
      if (++runCount > 1) return controller.close();
      controller.write("a");
      await sleep(10);
      controller.write("b");
    }
    const respond = () => new Response(new StreamClass({ type: "direct", pull }));
    assert.equal(await readText(withIdempotency(respond, createOptions())(createRequest())), "ab");
    assert.equal(runCount, 1);
  });
}
