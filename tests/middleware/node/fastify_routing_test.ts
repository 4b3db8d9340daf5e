// Where the plugin runs in Fastify's lifecycle.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";
import { assertProblem, REPLAYED, retryUntilFinal } from "../../support/http.ts";
import { assertStatus, postOrder } from "../client.ts";
import { createOptions, createProviderError } from "../fixtures.ts";
import { serveFastify } from "./apps.ts";

const createOrder = () => ({ id: crypto.randomUUID() });

function requireAdmin(request, reply, done) {
  if (request.headers["x-user"] === "admin") done();
  else reply.code(403).send();
}

function serveOrders(handler, options = createOptions()) {
  return serveFastify((app, protect) => {
    protect();
    app.post("/orders", handler);
  }, options);
}

const AUTHORIZED_APPS = {
  "the preHandler of a route declared before the plugin has loaded": (app, protect) => {
    protect();
    app.post("/orders", { preHandler: requireAdmin }, createOrder);
  },
  "the preHandler of a route declared after the plugin has loaded": async (app, protect) => {
    await protect();
    app.post("/orders", { preHandler: [requireAdmin] }, createOrder);
  },
  "a child context's preHandler": (app, protect) => {
    protect();
    app.register((child, _options, done) => {
      child.addHook("preHandler", requireAdmin).post("/orders", createOrder);
      done();
    });
  },
};

for (const [name, build] of Object.entries(AUTHORIZED_APPS)) {
  test(`${name} authorizes a replay`, async () => {
    const options = createOptions();
    using app = await serveFastify(build, options);
    using otherApp = await serveFastify(build, options);
    await assertStatus(postOrder(app, { user: "admin" }), 200);
    await assertStatus(postOrder(app, { user: "viewer" }), 403);
    await assertStatus(postOrder(otherApp, { user: "viewer" }), 403);
    await assertStatus(postOrder(app, { user: "admin" }), 200, REPLAYED);
  });
}

test("the 404 for a missing route is not recorded", async () => {
  const options = createOptions();
  using oldApp = await serveFastify((_app, protect) => protect(), options);
  using newApp = await serveOrders(createOrder, options);
  await assertStatus(postOrder(oldApp), 404);
  await assertStatus(postOrder(newApp), 200);
});

test("a missing route requires no key", async () => {
  using app = await serveOrders(createOrder);
  await assertStatus(postOrder(app, { path: "/missing", key: null }), 404);
});

test("the 404 of a handler's callNotFound() is recorded", async () => {
  using app = await serveOrders((_request, reply) => reply.callNotFound());
  await assertStatus(postOrder(app), 404);
  await assertStatus(postOrder(app), 404, REPLAYED);
});

test("an async handler may send a stream without returning the reply", async () => {
  using app = await serveOrders((_request, reply) => {
    reply.send(Readable.from(["a", "b"]));
    return Promise.resolve();
  });
  assert.equal(await assertStatus(postOrder(app), 200), "ab");
  assert.equal(await assertStatus(postOrder(app), 200, REPLAYED), "ab");
});

test("a provider's 429 keeps the key", async () => {
  using app = await serveOrders(() => Promise.reject(createProviderError()));
  await assertStatus(postOrder(app), 429);
  await assertStatus(postOrder(app), 429, REPLAYED);
});

test("a hijacked reply whose handler throws midway is not recorded as complete", async () => {
  using app = await serveOrders((_request, reply) => {
    reply.hijack().raw.write("a");
    return Promise.reject(new Error("failed")).finally(() => setTimeout(() => reply.raw.end(), 5));
  });
  await assert.rejects(postOrder(app).then((response) => response.text()));
  await assertProblem(retryUntilFinal(() => postOrder(app)), 410, "response_unavailable");
});

test("register() accepts Fastify's own options", async () => {
  const options = createOptions({ prefix: "/v1", logLevel: "warn", logSerializers: {} });
  using app = await serveOrders(createOrder, options);
  await assertStatus(postOrder(app), 200);
  await assertStatus(postOrder(app), 200, REPLAYED);
});
