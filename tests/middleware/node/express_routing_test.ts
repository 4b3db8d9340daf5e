// Errors, missing routes and repeated middleware in Express.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import session from "express-session";
import { noteErrors } from "../../../middleware/express.ts";
import { operationOf } from "../../../mod.ts";
import { assertProblem, REPLAYED, retryUntilFinal } from "../../support/http.ts";
import { assertStatus, postOrder, sendRaw } from "../client.ts";
import { createOptions, createProviderError, createSlowStore } from "../fixtures.ts";
import { EXPRESSES, serveExpress } from "./apps.ts";

const sendCreated = (_req, res) => res.status(201).send("ab");
const sendError = (error, _req, res, _next) => res.status(error.statusCode ?? 500).send("failed");

const ERROR_HANDLERS = {
  "no error handler": [],
  "an error handler": [sendError],
  "noteErrors after an error handler": [sendError, noteErrors],
  "noteErrors before an error handler": [noteErrors, sendError],
};

const FAILURES = {
  "thrown": () => {
    throw createProviderError();
  },
  "passed to next": (_req, _res, next) => void setTimeout(next, 1, createProviderError()),
  "not an Error": (_req, _res, next) => next({ statusCode: 429 }),
};

const NOT_FOUND_HANDLERS = {
  "Express's own 404": (_req, _res, next) => next(),
  "a catch-all's 404": (_req, res) => res.sendStatus(404),
  "a catch-all's error": (_req, _res, next) => next({ statusCode: 404 }),
};

function defineTests(entry, express) {
  /** Serves `handlers` as POST /orders behind the middleware, and `trailing` after the route. */
  function serveOrders(handlers, trailing = [], options = createOptions()) {
    return serveExpress(express, (app, protect) => {
      app.use(express.json(), protect).post("/orders", handlers);
      for (const middleware of trailing) app.use(middleware);
    }, options);
  }

  for (const [layout, errorHandlers] of Object.entries(ERROR_HANDLERS)) {
    for (const [kind, fail] of Object.entries(FAILURES)) {
      test(`${entry}: a provider's 429, ${kind}, keeps the key with ${layout}`, async () => {
        using app = await serveOrders(fail, errorHandlers);
        await assertStatus(postOrder(app), 429);
        await assertStatus(postOrder(app), 429, REPLAYED);
      });
    }

    test(`${entry}: a handler's own 429 releases the key with ${layout}`, async () => {
      using app = await serveOrders((_req, res) => res.sendStatus(429), errorHandlers);
      await assertStatus(postOrder(app), 429);
      await assertStatus(postOrder(app), 429);
    });

    test(`${entry}: a step's uncaught outcome_unknown is final with ${layout}`, async () => {
      const handler = (req, _res, next) =>
        operationOf(req).step("mail", assert.fail, { onAbandoned: "refuse" }).catch(next);
      using app = await serveOrders(handler, errorHandlers);
      await assertStatus(postOrder(app), 500);
      await assertStatus(postOrder(app), 500);
      await assertProblem(postOrder(app), 500, "outcome_unknown");
    });
  }

  for (const [subEntry, subExpress] of Object.entries(EXPRESSES)) {
    test(`${entry}: a provider's 429 in a mounted ${subEntry} app keeps the key`, async () => {
      const subApp = subExpress().post("/orders", FAILURES.thrown).use(sendError);
      using app = await serveExpress(express, (app, protect) => {
        app.use(protect, subApp);
      }, createOptions());
      await assertStatus(postOrder(app), 429);
      await assertStatus(postOrder(app), 429, REPLAYED);
    });
  }

  test(`${entry}: a response that an error handler ends midway is not recorded as complete`, async () => {
    function handler(_req, res, next) {
      res.write("a");
      setTimeout(next, 1, new Error("failed"));
    }
    using app = await serveOrders(handler, [(_error, _req, res, _next) => res.end()]);
    await assert.rejects(postOrder(app).then((response) => response.text()));
    await assertProblem(retryUntilFinal(() => postOrder(app)), 410, "response_unavailable");
  });

  test(`${entry}: a response arrives although the handler then throws`, async () => {
    function handler(req, res) {
      sendCreated(req, res);
      throw new Error("failed");
    }
    using app = await serveOrders(handler, [], createOptions({ store: createSlowStore() }));
    const first = await sendRaw(app.port);
    assert.deepEqual([first.status, String(first.body)], [201, "ab"]);
    assert.equal(await assertStatus(postOrder(app, { body: null }), 201, REPLAYED), "ab");
  });

  test(`${entry}: a response arrives although its session cannot be saved`, async () => {
    const store = new session.MemoryStore();
    store.set = (_id, _session, callback) => setTimeout(callback, 1, new Error("failed"));
    const sessions = session({ store, secret: "test", resave: false, saveUninitialized: true });
    const options = createOptions({ store: createSlowStore() });
    using app = await serveOrders([sessions, sendCreated], [], options);
    const first = await sendRaw(app.port);
    assert.deepEqual([first.status, String(first.body)], [201, "ab"]);
    assert.equal(await assertStatus(postOrder(app, { body: null }), 201, REPLAYED), "ab");
  });

  test(`${entry}: one middleware in two routers on one path runs the handler once`, async () => {
    using app = await serveExpress(express, (app, protect) => {
      app.use("/api", express.Router().use(protect).post("/users", assert.fail));
      app.use("/api", express.Router().use(protect).post("/orders", sendCreated));
    }, createOptions());
    await assertStatus(postOrder(app, { path: "/api/orders" }), 201);
    await assertStatus(postOrder(app, { path: "/api/orders" }), 201, REPLAYED);
  });

  test(`${entry}: a route's check before the middleware authorizes a replay`, async () => {
    const requireAdmin = (req, res, next) =>
      req.get("x-user") === "admin" ? next() : res.sendStatus(403);
    using app = await serveExpress(express, (app, protect) => {
      app.post("/orders", requireAdmin, protect, sendCreated);
    }, createOptions());
    await assertStatus(postOrder(app, { user: "admin" }), 201);
    await assertStatus(postOrder(app, { user: "viewer" }), 403);
  });

  for (const [name, notFound] of Object.entries(NOT_FOUND_HANDLERS)) {
    test(`${entry}: ${name} for a missing route is not recorded`, async () => {
      const options = createOptions();
      using oldApp = await serveExpress(express, (app, protect) => {
        app.use(protect, notFound);
      }, options);
      using newApp = await serveOrders(sendCreated, [], options);
      await assertStatus(postOrder(oldApp), 404);
      await assertStatus(postOrder(newApp), 201);
    });
  }

  test(`${entry}: a route's 404 is recorded`, async () => {
    using app = await serveOrders((_req, res) => res.sendStatus(404));
    await assertStatus(postOrder(app), 404);
    await assertStatus(postOrder(app), 404, REPLAYED);
  });

  test(`${entry}: the 404 of a mounted handler that has awaited something is recorded`, async () => {
    using app = await serveExpress(express, (app, protect) => {
      app.use(protect, (_req, res) => setImmediate().then(() => res.sendStatus(404)));
    }, createOptions());
    await assertStatus(postOrder(app), 404);
    await assertStatus(postOrder(app), 404, REPLAYED);
  });

  test(`${entry}: a parsed body of 10,000 nested arrays is compared`, async () => {
    const nest = (value) => "[".repeat(10_000) + value + "]".repeat(10_000);
    using app = await serveOrders(sendCreated);
    await assertStatus(postOrder(app, { body: nest(1) }), 201);
    await assertStatus(postOrder(app, { body: nest(1) }), 201, REPLAYED);
    await assertProblem(postOrder(app, { body: nest(2) }), 422, "payload_mismatch");
  });
}

for (const [entry, express] of Object.entries(EXPRESSES)) defineTests(entry, express);

test("Express 5: a provider's 429 in a rejected promise keeps the key", async () => {
  using app = await serveExpress(EXPRESSES["Express 5"], (app, protect) => {
    app.post("/orders", protect, () => Promise.reject(createProviderError()));
  }, createOptions());
  await assertStatus(postOrder(app), 429);
  await assertStatus(postOrder(app), 429, REPLAYED);
});

for (const [entry, express] of Object.entries(EXPRESSES)) {
  test(`${entry}: the router's 404 is not recorded after an earlier route has matched`, async () => {
    using app = await serveExpress(express, (app, protect) => {
      app.all(/.*/, (_req, _res, next) => next()).use(protect);
    }, createOptions());
    await assertStatus(postOrder(app), 404);
    await assertStatus(postOrder(app), 404);
  });

  test(`${entry}: the 404 of the route that contains the middleware is recorded`, async () => {
    using app = await serveExpress(express, (app, protect) => {
      app.post("/orders", protect, (_req, res) => res.sendStatus(404));
    }, createOptions());
    await assertStatus(postOrder(app), 404);
    await assertStatus(postOrder(app), 404, REPLAYED);
  });
}
