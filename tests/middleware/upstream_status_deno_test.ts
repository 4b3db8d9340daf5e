// These frameworks respond to an uncaught error with the error's own status.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Elysia } from "elysia";
import express from "express";
import Fastify from "fastify";
import * as elysiaEntry from "../../middleware/elysia.ts";
import * as expressEntry from "../../middleware/express.ts";
import * as fastifyEntry from "../../middleware/fastify.ts";
import { MemoryStore, operationOf } from "../../mod.ts";
import { createRequestInit, readText, serve } from "../support/http.ts";

const SERVERS = {
  async Express(handler, options) {
    const app = express().set("env", "test").use(expressEntry.idempotency(options));
    app.post("/", async (req, res) => res.send(await handler(req)));
    const server = app.listen(0, "127.0.0.1");
    await once(server, "listening");
    return {
      url: `http://127.0.0.1:${server.address().port}`,
      [Symbol.dispose]: () => server.close(),
    };
  },
  async Fastify(handler, options) {
    const app = Fastify().register(fastifyEntry.idempotency, options).post("/", handler);
    const url = await app.listen({ host: "127.0.0.1", port: 0 });
    return { url, [Symbol.dispose]: () => app.close() };
  },
  Elysia(handler, options) {
    const app = new Elysia().use(elysiaEntry.idempotency(options));
    return serve(app.post("/", ({ request }) => handler(request)).fetch);
  },
};

for (const [framework, startServer] of Object.entries(SERVERS)) {
  test(`${framework}: after a step, the retry of a provider's 429 resumes`, async () => {
    let chargeCount = 0;
    async function checkout(request) {
      const { step, attempt } = operationOf(request);
      await step("charge", () => ++chargeCount);
      return await step("ship", () => {
        if (attempt > 1) return "shipped";
        throw Object.assign(new Error("Rate limited"), { status: 429 });
      });
    }
    using server = await startServer(checkout, { store: new MemoryStore(), scope: () => "ada" });

    const first = await fetch(server.url, createRequestInit());
    await first.body.cancel();
    assert.equal(first.status, 429);
    assert.equal(await readText(fetch(server.url, createRequestInit())), "shipped");
    assert.equal(chargeCount, 1);
  });
}
