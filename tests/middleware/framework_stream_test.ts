// Hono and Elysia close a stream whose producer throws as if it were complete.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Elysia } from "elysia";
import { Hono } from "hono";
import { stream, streamSSE, streamText } from "hono/streaming";
import { idempotency as elysiaPlugin } from "../../middleware/elysia.ts";
import { idempotency as honoMiddleware } from "../../middleware/hono.ts";
import { drain, operationOf } from "../../mod.ts";
import { assertProblem, readText, REPLAYED, serve, sleep } from "../support/http.ts";
import { postOrder } from "./client.ts";
import { listenWithElysia } from "./elysia_app.ts";
import { createOptions } from "./fixtures.ts";

const encoder = new TextEncoder();

function createHonoServer(helper) {
  return (produce, options) => {
    const handler = (c) =>
      helper(c, async (output) => {
        for await (const chunk of produce(operationOf(c.req))) await output.write(chunk);
      });
    return serve(new Hono().post("/orders", honoMiddleware(options), handler).fetch);
  };
}

function createElysiaServer(createHandler) {
  return (produce, options) =>
    listenWithElysia(
      new Elysia().use(elysiaPlugin(options)).post("/orders", createHandler(produce)),
    );
}

const HONO_APPS = {
  "Hono's stream()": createHonoServer(stream),
  "Hono's streamText()": createHonoServer(streamText),
  "Hono's streamSSE()": createHonoServer(streamSSE),
};

const ELYSIA_APPS = {
  "an Elysia generator": createElysiaServer((produce) =>
    async function* ({ request }) {
      yield* produce(operationOf(request));
    }
  ),
  "a generator from an async Elysia handler": createElysiaServer(
    (produce) => async ({ request }) => {
      await sleep(0);
      return produce(operationOf(request));
    },
  ),
  "a stream from an Elysia handler": createElysiaServer((produce) => ({ request }) =>
    ReadableStream.from(produce(operationOf(request)))
  ),
  "a generator in Elysia's status()": createElysiaServer((produce) => ({ request, status }) =>
    status(201, produce(operationOf(request)))
  ),
  "a chunked Response that Elysia adds a header to": createElysiaServer(
    (produce) => ({ request, set }) => {
      set.headers["x-shop"] = "acme";
      const body = ReadableStream.from(produce(operationOf(request)));
      return new Response(body, { headers: { "transfer-encoding": "chunked" } });
    },
  ),
};

/** The client must get an error status or a broken connection. */
async function assertIncomplete(app) {
  await assert.rejects(async () => await readText(postOrder(app)));
}

// A stream that ends within 5 ms is recorded before any of it is sent.
for (const delayMs of [0, 20]) {
  for (const [name, serveApp] of Object.entries({ ...HONO_APPS, ...ELYSIA_APPS })) {
    test(`${name}: a retry resumes after a step that fails ${delayMs} ms after a chunk`, async () => {
      const calls = [];
      async function* produce({ attempt, step }) {
        await step("charge", () => calls.push("charge"));
        yield encoder.encode("charged,");
        if (delayMs) await sleep(delayMs);
        await step("ship", () => {
          calls.push("ship");
          if (attempt === 1) throw new Error("The warehouse is unavailable");
        });
        yield encoder.encode("shipped");
      }
      const options = createOptions();
      using app = serveApp(produce, options);

      await assertIncomplete(app);
      await drain(options.store);
      assert.equal(await readText(postOrder(app)), "charged,shipped");
      assert.equal(await readText(postOrder(app), REPLAYED), "charged,shipped");
      assert.deepEqual(calls, ["charge", "ship", "ship"]);
    });
  }

  for (const [name, serveApp] of Object.entries(ELYSIA_APPS)) {
    test(`${name}: a throw ${delayMs} ms after a chunk is not recorded as complete`, async () => {
      async function* produce() {
        yield encoder.encode("charged,");
        if (delayMs) await sleep(delayMs);
        throw new Error("Failed");
      }
      using app = serveApp(produce, createOptions());
      await assertIncomplete(app);
      await assertProblem(postOrder(app), 410, "response_unavailable");
    });
  }
}

test("a synchronous Elysia generator that throws is not recorded as complete", async () => {
  function* produce() {
    yield encoder.encode("charged,");
    throw new Error("Failed");
  }
  using app = listenWithElysia(
    new Elysia().use(elysiaPlugin(createOptions())).post("/orders", produce),
  );
  await assertIncomplete(app);
  await assertProblem(postOrder(app), 410, "response_unavailable");
});
