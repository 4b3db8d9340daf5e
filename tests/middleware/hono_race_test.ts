// The client gets the response of a middleware that stops waiting, and the retry gets the handler's.

import assert from "node:assert/strict";
import { test } from "node:test";
import { compress } from "hono/compress";
import { cors } from "hono/cors";
import { requestId } from "hono/request-id";
import { secureHeaders } from "hono/secure-headers";
import { timeout } from "hono/timeout";
import { drain, operationOf } from "../../mod.ts";
import { sleep } from "../support/http.ts";
import { findHeader, sendRaw } from "./client.ts";
import { serveHono } from "./entry_points.ts";
import { createGate, createGatedStore, createOptions } from "./fixtures.ts";

const FIRST = {
  headers: { "x-request-id": "first", "accept-encoding": "gzip", "x-timeout": "1" },
  body: "a",
};
const RETRY = { headers: { "x-request-id": "retry" }, body: "a" };

/** Applies `middleware` only to requests with `x-timeout`, so that a retry cannot time out under load. */
const whenRequested = (middleware) => (c, next) =>
  c.req.header("x-timeout") ? middleware(c, next) : next();

async function respondAfterTimeout(c, next) {
  await Promise.race([next(), sleep(20)]);
  return c.text("busy", 504);
}

function onError(_, c) {
  c.status(504);
  c.header("retry-after", "5");
  return c.json({ error: "slow" });
}

const APPS = {
  "timeout()": { outer: [whenRequested(timeout(20))] },
  "timeout() behind request-id": { outer: [requestId(), whenRequested(timeout(20))] },
  "timeout() among other middleware": {
    outer: [
      cors(),
      compress({ threshold: 0 }),
      requestId(),
      whenRequested(timeout(20)),
      secureHeaders(),
    ],
  },
  "timeout() with an onError that sets the status": {
    outer: [requestId(), whenRequested(timeout(20))],
    onError,
  },
  "middleware that returns its own response": {
    outer: [cors(), whenRequested(respondAfterTimeout)],
  },
  "a later timeout()": { inner: [whenRequested(timeout(20))] },
  "a later timeout() among other middleware": {
    outer: [cors(), requestId()],
    inner: [(_, next) => next(), whenRequested(timeout(20)), secureHeaders()],
    onError,
  },
  "later middleware that returns its own response": {
    outer: [cors()],
    inner: [whenRequested(respondAfterTimeout)],
  },
  "timeout() on both sides": {
    outer: [whenRequested(timeout(20))],
    inner: [whenRequested(timeout(25))],
  },
};

function toComparable({ status, headers, body }) {
  return { status, headers: headers.filter(([name]) => name !== "date"), body: String(body) };
}

for (const [name, app] of Object.entries(APPS)) {
  // A later timeout starts only once the store has replied.
  for (const slow of app.inner ? ["handler"] : ["handler", "store"]) {
    test(`${name}, and a slow ${slow}: the client gets the usual 504, and a retry the 201`, async () => {
      const gate = createGate();
      async function handler(c) {
        await gate.wait();
        c.status(201);
        c.header("location", "/orders/1");
        return c.json({ user: c.req.header("x-user"), body: await c.req.text() });
      }
      const options = createOptions(slow === "store" ? { store: createGatedStore(gate) } : {});
      // In the unprotected app, reading the request may fail once a response has been sent.
      const ignoreErrors = (c) => handler(c).catch(() => c.body(null));
      using unprotectedApp = serveHono({ ...app, handler: ignoreErrors });
      using protectedApp = serveHono({ ...app, handler }, options);

      const expected = await sendRaw(unprotectedApp.port, FIRST);
      const first = await sendRaw(protectedApp.port, FIRST);
      gate.open();
      assert.equal(first.status, 504);
      assert.deepEqual(toComparable(first), toComparable(expected));

      await drain(options.store);
      const retry = await sendRaw(protectedApp.port, RETRY);
      assert.equal(findHeader(retry, "idempotent-replayed"), "true");
      retry.headers = retry.headers.filter(([name]) => name !== "idempotent-replayed");
      assert.deepEqual(
        toComparable(retry),
        toComparable(await sendRaw(unprotectedApp.port, RETRY)),
      );
    });
  }
}

test("after a step, a later timeout() keeps the lease until the handler ends", async () => {
  const gate = Promise.withResolvers();
  const charged = Promise.withResolvers();
  const attempts = [];
  async function handler(c) {
    const { attempt, step } = operationOf(c.req);
    attempts.push(attempt);
    await step("charge", () => charged.resolve());
    await gate.promise;
    return c.text(await step("ship", () => "shipped"), 201);
  }
  async function respondAfterCharge(c, next) {
    await Promise.race([next(), charged.promise]);
    return c.text("busy", 503);
  }
  const options = createOptions();
  using app = serveHono({ inner: [respondAfterCharge], handler }, options);

  assert.equal((await sendRaw(app.port)).status, 503);
  assert.equal((await sendRaw(app.port)).status, 409);
  gate.resolve();
  await drain(options.store);
  const retry = await sendRaw(app.port);
  assert.deepEqual([retry.status, String(retry.body), attempts], [201, "shipped", [1]]);
});

test("a handler's throw after a later timeout() is the outcome", async () => {
  const gate = Promise.withResolvers();
  const options = createOptions();
  const onError = (error, c) => c.text(error.message, error.status ?? 500);
  using app = serveHono({ inner: [timeout(10)], handler: () => gate.promise, onError }, options);

  assert.equal((await sendRaw(app.port)).status, 504);
  gate.reject(new Error("Declined"));
  await drain(options.store);
  const retry = await sendRaw(app.port);
  assert.deepEqual([retry.status, String(retry.body)], [500, "Declined"]);
});
