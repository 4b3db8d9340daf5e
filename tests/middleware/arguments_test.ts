// The arguments that entry points accept. The error for a wrong argument names the expected one.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Elysia } from "elysia";
import { Hono } from "hono";
import { idempotency as elysiaPlugin } from "../../middleware/elysia.ts";
import { idempotency, sendResponse } from "../../middleware/express.ts";
import { idempotency as honoMiddleware } from "../../middleware/hono.ts";
import { operationOf, withIdempotency } from "../../mod.ts";
import { assertProblem, createRequestInit, readText, REPLAYED } from "../support/http.ts";
import { createOptions } from "./fixtures.ts";

const request = new Request("http://localhost/", { method: "POST" });

async function createHonoContext() {
  let context;
  const app = new Hono().post("/", (c) => {
    context = c;
    return c.text("ok");
  });
  await app.fetch(request);
  return context;
}

test("a handler from withIdempotency rejects an argument that is not a request", async () => {
  const handler = withIdempotency(assert.fail, createOptions());
  for (const argument of [await createHonoContext(), { request }, { method: "POST" }, undefined]) {
    await assert.rejects(handler(argument), { name: "TypeError", message: /context\.request/ });
  }
});

test("operationOf accepts an unprotected Request or HonoRequest", async () => {
  const context = await createHonoContext();
  for (const argument of [request, context.req]) assert.equal(operationOf(argument), undefined);
});

test("operationOf throws for an argument that is not a request", async () => {
  for (const argument of [await createHonoContext(), { request }, new Response(), undefined]) {
    assert.throws(() => operationOf(argument), {
      name: "TypeError",
      message: /pass c\.req in Hono/,
    });
  }
});

test("Express's middleware throws for another framework's arguments", async () => {
  const context = await createHonoContext();
  assert.throws(
    () => idempotency(createOptions())(context, () => {}),
    /Express's req, res and next/,
  );
});

test("sendResponse rejects other arguments than res and a Response", async () => {
  await assert.rejects(
    sendResponse(new Response(), await createHonoContext()),
    /res and a Response/,
  );
});

/** A subclass with private fields, like Next.js's `NextRequest`. */
class ShopRequest extends Request {
  #tenant = "acme";

  get tenant() {
    return this.#tenant;
  }

  set tenant(tenant) {
    this.#tenant = tenant;
  }

  async readOrder() {
    return { tenant: this.#tenant, ...await this.json() };
  }
}

const createShopRequest = (options) =>
  new ShopRequest(
    "http://localhost/orders",
    createRequestInit({ body: '{"item":"book"}', ...options }),
  );

const WRAPPERS = {
  withIdempotency: (handler) => withIdempotency(handler, createOptions()),
  Hono: (handler) =>
    new Hono().post("/orders", honoMiddleware(createOptions()), (c) => handler(c.req.raw)).fetch,
  Elysia: (handler) =>
    new Elysia().use(elysiaPlugin(createOptions()))
      .post("/orders", ({ request }) => handler(request), { parse: "none" }).fetch,
};

for (const [name, protect] of Object.entries(WRAPPERS)) {
  test(`${name}: accessors and methods of a Request subclass use its private fields`, async () => {
    const handle = protect(async (request) => {
      request.tenant = request.tenant.toUpperCase();
      return Response.json([request instanceof ShopRequest, await request.readOrder()]);
    });
    const expected = '[true,{"tenant":"ACME","item":"book"}]';
    assert.equal(await readText(handle(createShopRequest())), expected);
    assert.equal(await readText(handle(createShopRequest()), REPLAYED), expected);
  });

  test(`${name}: the body of a Request subclass is compared`, async () => {
    const handle = protect(() => new Response("ok"));
    await readText(handle(createShopRequest()));
    await assertProblem(handle(createShopRequest({ body: "{}" })), 422, "payload_mismatch");
  });

  test(`${name}: a Request subclass and its clones have the operation's signal`, async () => {
    const handle = protect((request) => {
      const signals = [request.signal, request.clone().signal, request.clone().clone().signal];
      return Response.json(signals.map((signal) => signal === operationOf(request).signal));
    });
    assert.equal(await readText(handle(createShopRequest())), "[true,true,true]");
  });
}
