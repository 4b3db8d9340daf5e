// `atomically` and transactional steps in each framework, on Postgres.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cors as elysiaCors } from "@elysiajs/cors";
import compression from "compression";
import { Elysia } from "elysia";
import { cors as honoCors } from "hono/cors";
import { requestId } from "hono/request-id";
import { idempotency as elysiaPlugin } from "../../middleware/elysia.ts";
import { sendResponse } from "../../middleware/express.ts";
import { idempotency as createInterceptor } from "../../middleware/nestjs.ts";
import { operationOf } from "../../mod.ts";
import { PostgresStore } from "../../stores/postgres/mod.ts";
import { POSTGRES_DRIVERS } from "../stores/drivers/list.ts";
import { serve } from "../support/http.ts";
import { createNamespace, sql } from "../support/stores.ts";
import { assertStatus, findHeader, postOrder, sendRaw } from "./client.ts";
import { serveHono } from "./entry_points.ts";
import { createOptions } from "./fixtures.ts";
import { EXPRESSES, serveExpress, serveFastify } from "./node/apps.ts";
import { NEST_VERSIONS, serveNest } from "./node/nest_apps.ts";

const namespace = createNamespace("postgres");
const { schema } = namespace.options;
const connection = await POSTGRES_DRIVERS[0].connect(namespace.url, {});
const store = new PostgresStore(connection.query, { schema, autoPurge: false });
await store.ready();
await sql(`create table ${schema}.orders (id text)`);
after(async () => {
  await connection[Symbol.asyncDispose]();
  await namespace.remove();
});

/** All tests share `store`, so each has its own scope. */
function createScopedOptions() {
  const uniqueScope = crypto.randomUUID();
  return createOptions({ store, scope: () => uniqueScope });
}

/** Runs `work(query)` in a transaction, which it rolls back without an error if `rollsBack` is set. */
function runTransaction(work, { rollsBack }) {
  return connection.transaction("read committed", async (query) => {
    const value = await work(query);
    if (rollsBack) await query("rollback", []);
    return value;
  });
}

/** Each serves `handler(operation)`, which returns a `Response` or an object, after setting a request id. */
const SERVERS = {
  Fastify: (handler, options) =>
    serveFastify((app, protect) => {
      app.addHook("onRequest", (request, reply, done) => {
        reply.header("x-request-id", request.headers["x-from"]);
        done();
      });
      protect();
      app.setErrorHandler((error, _, reply) => reply.code(500).send(error.code ?? error.message));
      app.post("/orders", (request) => handler(operationOf(request)));
    }, options),
};
for (const [name, express] of Object.entries(EXPRESSES)) {
  SERVERS[name] = (handler, options) =>
    serveExpress(express, (app, protect) => {
      app.use((req, res, next) => {
        res.set("x-request-id", req.get("x-from"));
        next();
      });
      app.post("/orders", protect, compression(), (req, res, next) => {
        const send = (value) =>
          value instanceof Response
            ? sendResponse(res, value)
            : res.location("/orders/1").json(value);
        handler(operationOf(req)).then(send).catch(next);
      });
      app.use((error, _req, res, _next) => res.status(500).send(error.code ?? error.message));
    }, options);
}
for (const [version, nest] of Object.entries(NEST_VERSIONS)) {
  for (const adapterName of ["ExpressAdapter", "FastifyAdapter"]) {
    SERVERS[`${version} on ${adapterName}`] = (handler, options) =>
      serveNest(nest, new nest[adapterName](), {
        sendsResponse: true,
        async handler(request, response) {
          const value = await handler(operationOf(request));
          const needsConversion = value instanceof Response && adapterName === "ExpressAdapter";
          if (needsConversion) await sendResponse(response, value);
          else response.status(200).send(value);
        },
        configureApp(app) {
          app.useGlobalGuards({
            canActivate(context) {
              const [request, response] = context.getArgs();
              response.header("x-request-id", request.headers["x-from"]);
              return true;
            },
          });
          app.useGlobalInterceptors(createInterceptor(options));
          app.useGlobalFilters({
            catch: (error, host) =>
              void host.getArgByIndex(1).status(500).send(error.code ?? error.message),
          });
        },
      });
  }
}

/** Serves a handler that inserts a row in `atomically` or in a step, and responds with `createValue()`. */
async function startOrderApp(serveWith, { usesStep, rollsBackOnce, createValue }) {
  const orderId = crypto.randomUUID();
  const handler = ({ attempt, atomically, step }) =>
    runTransaction((query) => {
      async function insertOrder() {
        await query(`insert into ${schema}.orders values ($1)`, [orderId]);
        return createValue();
      }
      if (usesStep) return step("order", store.within(query), insertOrder);
      return atomically(store.within(query), insertOrder);
    }, { rollsBack: rollsBackOnce && attempt === 1 });
  const server = await serveWith(handler, createScopedOptions());

  async function send(from) {
    const response = await sendRaw(server.port, {
      headers: { "x-from": from, "accept-encoding": "gzip" },
    });
    assert.equal(findHeader(response, "x-request-id"), from);
    if (response.status === 500) assert.equal(findHeader(response, "location"), undefined);
    return [response.status, String(response.body), findHeader(response, "idempotent-replayed")];
  }
  async function countRows() {
    return (await sql(`select id from ${schema}.orders where id = '${orderId}'`)).length;
  }
  return { ...server, send, countRows };
}

const createOrder = () => ({ id: 1 });
const CREATED = { status: 201, headers: { location: "/orders/1" } };
const TRANSACTIONS = {
  "atomically": { status: 201, createValue: () => Response.json(createOrder(), CREATED) },
  "a transactional step": { status: 200, usesStep: true, createValue: createOrder },
};

for (const [entry, serveWith] of Object.entries(SERVERS)) {
  for (const [name, { status, ...transaction }] of Object.entries(TRANSACTIONS)) {
    test(`${entry}: the response of ${name} is sent and replayed after a commit`, async () => {
      using app = await startOrderApp(serveWith, transaction);
      assert.deepEqual(await app.send("first"), [status, '{"id":1}', undefined]);
      assert.deepEqual(await app.send("retry"), [status, '{"id":1}', "true"]);
      assert.equal(await app.countRows(), 1);
    });

    test(`${entry}: the response of ${name} is discarded after a rollback`, async () => {
      using app = await startOrderApp(serveWith, { ...transaction, rollsBackOnce: true });
      assert.deepEqual(await app.send("first"), [500, "not_committed", undefined]);
      assert.deepEqual(await app.send("second"), [status, '{"id":1}', undefined]);
      assert.deepEqual(await app.send("third"), [status, '{"id":1}', "true"]);
      assert.equal(await app.countRows(), 1);
    });
  }

  test(`${entry}: atomically rolls back work that does not return a Response`, async () => {
    using app = await startOrderApp(serveWith, { createValue: createOrder });
    const [, body] = await app.send("first");
    assert.match(body, /must return a Response/);
    assert.equal(await app.countRows(), 0);
  });
}

function serveHonoTransaction(respond, { rollsBack = false } = {}) {
  const handler = (c) =>
    runTransaction(
      (query) => operationOf(c.req).atomically(store.within(query), () => respond(c)),
      { rollsBack },
    );
  const outer = [honoCors({ origin: (origin) => origin }), requestId()];
  const onError = (error, c) => c.text(error.code, 500);
  return serveHono({ outer, handler, onError }, createScopedOptions());
}

/** Resolves with the status, the two headers of outer middleware, and Location. */
async function sendToHono(app, from) {
  const response = await sendRaw(app.port, { headers: { "origin": from, "x-request-id": from } });
  const names = ["access-control-allow-origin", "x-request-id", "location"];
  return [response.status, ...names.map((name) => findHeader(response, name))];
}

const HONO_RESPONDERS = {
  "a Response": () => new Response("ok", CREATED),
  "c.text()": (c) => c.text("ok", CREATED),
};

for (const [name, respond] of Object.entries(HONO_RESPONDERS)) {
  test(`Hono: a transaction records ${name} without the outer headers`, async () => {
    using app = serveHonoTransaction(respond);
    assert.deepEqual(await sendToHono(app, "first"), [201, "first", "first", "/orders/1"]);
    assert.deepEqual(await sendToHono(app, "retry"), [201, "retry", "retry", "/orders/1"]);
  });
}

test("Hono: after a rollback, only the outer headers are sent", async () => {
  using app = serveHonoTransaction(HONO_RESPONDERS["c.text()"], { rollsBack: true });
  assert.deepEqual(await sendToHono(app, "first"), [500, "first", "first", undefined]);
});

function serveElysiaTransaction(createValue, { rollsBack = false } = {}) {
  const handler = ({ request, set }) =>
    runTransaction((query) =>
      operationOf(request).atomically(store.within(query), () => {
        set.status = 201;
        set.headers.location = "/orders/1";
        return createValue();
      }), { rollsBack });
  const app = new Elysia().use(elysiaCors()).use(elysiaPlugin(createScopedOptions()));
  return serve(app.post("/orders", handler).fetch);
}

const createRandomResponse = () => Response.json({ id: crypto.randomUUID() });

test("Elysia: a transaction records a Response with the status and headers of set", async () => {
  using app = serveElysiaTransaction(createRandomResponse);
  const bodies = new Set();
  for (const origin of ["first", "retry"]) {
    const response = await postOrder(app, { headers: { origin } });
    assert.equal(response.status, 201);
    assert.equal(response.headers.get("location"), "/orders/1");
    assert.equal(response.headers.get("access-control-allow-origin"), origin);
    bodies.add(await response.text());
  }
  assert.equal(bodies.size, 1);
});

test("Elysia: atomically rejects work that does not return a Response", async () => {
  using app = serveElysiaTransaction(createOrder);
  assert.match(await (await postOrder(app)).text(), /must return a Response/);
});

test("Elysia: after a rollback, the server gets an error instead of the response", async () => {
  using app = serveElysiaTransaction(createRandomResponse, { rollsBack: true });
  await assertStatus(postOrder(app), 599);
});
