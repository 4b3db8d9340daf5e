// Where in a Hono app the middleware runs, and for which requests.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Hono } from "hono";
import { every } from "hono/combine";
import { idempotency } from "../../middleware/hono.ts";
import { createRequestInit, readText, REPLAYED } from "../support/http.ts";
import { createOptions } from "./fixtures.ts";

const createOrder = (c) => c.json({ id: crypto.randomUUID() }, 201);
const passThrough = (_c, next) => next();
const requireAdmin = (c, next) => c.req.header("x-user") === "admin" ? next() : c.text("No", 403);
const requestOrder = (app, options) => app.request("/orders", createRequestInit(options));

async function assertRunsOnce(app, options) {
  const firstBody = await readText(requestOrder(app, options));
  assert.equal(await readText(requestOrder(app, options), REPLAYED), firstBody);
}

test("the router's 404 needs no key", async () => {
  const protect = idempotency(createOptions());
  const app = new Hono().use(passThrough, protect, protect).get("/orders", createOrder);
  assert.equal((await requestOrder(app, { key: null })).status, 404);
});

for (const laterMiddleware of [[], [passThrough]]) {
  test(`the router's 404 after ${laterMiddleware.length} middleware is not recorded`, async () => {
    const createApp = (options) => new Hono().use(idempotency(options), ...laterMiddleware);
    const options = createOptions();
    assert.equal((await requestOrder(createApp(options))).status, 404);
    await assertRunsOnce(createApp(options).post("/orders", createOrder));
  });
}

test("a handler's own 404 is recorded", async () => {
  const app = new Hono().use(idempotency(createOptions())).post("/orders", (c) => c.notFound());
  await requestOrder(app);
  const retry = await requestOrder(app);
  assert.deepEqual([retry.status, retry.headers.get("idempotent-replayed")], [404, "true"]);
});

test("the 404 of a middleware that responds itself is recorded", async () => {
  const app = new Hono().use(idempotency(createOptions()), (c, _next) => c.text("No order", 404));
  await requestOrder(app);
  const retry = await requestOrder(app);
  assert.deepEqual([retry.status, retry.headers.get("idempotent-replayed")], [404, "true"]);
});

const createRouter = (protect) => new Hono().use(protect);
const respondAsMiddleware = (c, _next) => createOrder(c);

const LAYOUTS = {
  "twice in the app": (protect) => new Hono().use(protect, protect).post("/orders", createOrder),
  "in two routers with one prefix": (protect) =>
    new Hono().route("/", createRouter(protect).post("/other", createOrder))
      .route("/", createRouter(protect).post("/orders", createOrder)),
  "before a middleware that responds": (protect) => new Hono().use(protect, respondAsMiddleware),
  "on both sides of a middleware that responds": (protect) =>
    new Hono().use(protect, respondAsMiddleware, protect),
  "in the app and on a route that another shadows": (protect) =>
    createRouter(protect).post("/orders", respondAsMiddleware).post("/:id", protect, createOrder),
  "combined with its handler": (protect) => new Hono().use(every(protect, createOrder)),
};

for (const [name, createApp] of Object.entries(LAYOUTS)) {
  test(`one instance ${name} runs the handler once`, async () => {
    await assertRunsOnce(createApp(idempotency(createOptions())));
  });
}

const ADMIN_ROUTES = {
  "a route": (app, protect) => app.post("/orders", requireAdmin, protect, createOrder),
  "a sub-app with onError": (app, protect) => {
    const admin = new Hono().onError((_error, c) => c.text("Failed", 500));
    return app.route("/", admin.use(requireAdmin).post("/orders", protect, createOrder));
  },
};

for (const [name, addRoute] of Object.entries(ADMIN_ROUTES)) {
  test(`${name} that repeats the app's instance authorizes before a replay`, async () => {
    const protect = idempotency(createOptions());
    const app = addRoute(createRouter(protect), protect);
    await assertRunsOnce(app, { user: "admin" });
    assert.equal((await requestOrder(app, { user: "viewer" })).status, 403);
  });
}
