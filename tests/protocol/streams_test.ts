// Streamed and large responses: steps that fail after the handler has returned, and replays.

import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryStore } from "../../mod.ts";
import { TestStore } from "../../testing/mod.ts";
import { createRequestInit, readText, REPLAYED, sleep, startTestServer } from "../support/http.ts";
import { AT_MOST_ONCE, rejectAsDown, startReplacedOwner } from "./fixtures.ts";

const encoder = new TextEncoder();

/** Like the frameworks' stream helpers, this ends the stream normally if `produce` throws. */
function createStreamedResponse(produce) {
  async function start(controller) {
    await produce((text) => controller.enqueue(encoder.encode(text))).catch(() => {});
    controller.close();
  }
  return new Response(new ReadableStream({ start }));
}

async function failInFirstAttempt({ attempt }) {
  await sleep(20);
  if (attempt === 1) throw new Error("The carrier is down");
}

/** Calls the handler without a socket, so that reading the body throws the stream's own error. */
async function readInProcess(app) {
  const response = await app.wrapped(new Request(`${app.url}/orders`, createRequestInit()));
  return await response.text();
}

test("a stream whose last step failed is not recorded, and the retry resumes", async () => {
  let chargeCount = 0;
  using app = startTestServer((_, { step }) =>
    createStreamedResponse(async (write) => {
      await step("charge", () => ++chargeCount);
      write("charged,");
      await sleep(20);
      await step("ship", failInFirstAttempt);
      write("shipped");
    })
  );
  await assert.rejects(async () => await (await app.post()).text());
  assert.equal(await readText(app.post()), "charged,shipped");
  assert.equal(chargeCount, 1);
});

test("a stream that runs another step after a failed one is recorded", async () => {
  using app = startTestServer((_, { step }) =>
    createStreamedResponse(async (write) => {
      await step("ship", failInFirstAttempt).catch(() => step("refund", () => {}));
      write("refunded");
    })
  );
  await readText(app.post());
  assert.equal(await readText(app.post(), REPLAYED), "refunded");
});

test('a stream whose "refuse" step failed is recorded', async () => {
  using app = startTestServer((_, { step }) =>
    createStreamedResponse(async (write) => {
      await step("mail", failInFirstAttempt, AT_MOST_ONCE).catch(() => {});
      write("paid");
    })
  );
  await readText(app.post());
  assert.equal(await readText(app.post(), REPLAYED), "paid");
});

test("a buffered response is recorded even if a step that it did not await fails later", async () => {
  using app = startTestServer(async (_, { step }) => {
    const quotes = [step("slow", failInFirstAttempt), step("fast", () => "fast")];
    return new Response(await Promise.race(quotes));
  });
  await readText(app.post());
  assert.equal(await readText(app.post(), REPLAYED), "fast");
});

test("a stream that throws after a step is not recorded, and the retry resumes", async () => {
  let chargeCount = 0;
  using app = startTestServer((_, { step, attempt }) => {
    async function* generateChunks() {
      yield encoder.encode("working\n");
      await step("charge", () => sleep(20, chargeCount++));
      if (attempt === 1) await rejectAsDown();
    }
    return new Response(ReadableStream.from(generateChunks()));
  });
  await assert.rejects(readInProcess(app), /down/);
  assert.equal(await readInProcess(app), await readText(app.post(), REPLAYED));
  assert.equal(chargeCount, 1);
});

test("a stream that swallows a step's rollback is not recorded, and the retry resumes", async () => {
  const store = new TestStore();
  let chargeCount = 0;
  using app = startTestServer((_, { step, attempt }) => {
    async function* generateChunks() {
      yield encoder.encode("working\n");
      await step("charge", () => sleep(20, chargeCount++));
      await store.transaction(async (transaction) => {
        await step("order", transaction, () => 1);
        if (attempt === 1) await rejectAsDown();
      }).catch(() => {});
    }
    return new Response(ReadableStream.from(generateChunks()));
  }, { store });
  await assert.rejects(readInProcess(app), { code: "not_committed" });
  assert.equal(await readInProcess(app), await readText(app.post(), REPLAYED));
  assert.equal(chargeCount, 1);
});

test("a replaced owner's stream is aborted before its end", async () => {
  using replaced = await startReplacedOwner({ store: new MemoryStore() });
  const { readable, writable } = new TransformStream();
  const writer = writable.getWriter();
  writer.write(encoder.encode("first"));
  replaced.respond(new Response(readable));

  const response = await replaced.response;
  writer.close();
  await assert.rejects(response.text());
});

test("a large replay has the first response's body", async () => {
  const body = "0123456789".repeat(100_000);
  const headers = { "content-type": "text/plain" };
  using app = startTestServer(() => new Response(body, { headers }));
  await readText(app.post());

  const replay = await app.post({ headers: { "accept-encoding": "identity" } });
  assert.ok(await readText(replay, REPLAYED) === body, "The replay has another body");
});
