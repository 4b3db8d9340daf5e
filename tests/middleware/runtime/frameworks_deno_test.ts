// Fails when a framework changes a private API that middleware/runtime/ uses, and checks each fallback.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import "reflect-metadata";
import { Controller, Module, Post } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ExpressAdapter } from "@nestjs/platform-express";
import { Elysia } from "elysia";
import express5 from "express";
import express4 from "express-4";
import Fastify from "fastify";
import { Hono } from "hono";
import { idempotency as createElysiaPlugin } from "../../../middleware/elysia.ts";
import { idempotency as fastifyPlugin } from "../../../middleware/fastify.ts";
import { currentCall } from "../../../middleware/node/handler_monitor.ts";
import { startCachingBody, stopCachingBody } from "../../../middleware/runtime/elysia_body.ts";
import { extendLaterRoutes, overrideSource } from "../../../middleware/runtime/elysia_routes.ts";
import {
  observeHandler,
  setStreamErrorListener,
} from "../../../middleware/runtime/elysia_stream.ts";
import {
  canObserveErrors,
  isPlaceholderBody,
  observeHead,
  observeLayers,
} from "../../../middleware/runtime/express.ts";
import {
  createDetachedReply,
  instrumentRoute,
  prependHooks,
} from "../../../middleware/runtime/fastify.ts";
import { runIsolated, runUntilHandlerEnds } from "../../../middleware/runtime/hono_context.ts";
import {
  isRepeatedOnRoute,
  listRemainingEntries,
} from "../../../middleware/runtime/hono_routes.ts";
import { instrumentHandler } from "../../../middleware/runtime/nestjs.ts";
import { MemoryStore } from "../../../mod.ts";
import { assertProblem, createRequestInit, retryUntilFinal } from "../../support/http.ts";

const createRequest = () => new Request("http://localhost/", createRequestInit());
const createOptions = () => ({ store: new MemoryStore(), scope: () => "ada" });
const postTo = (server, options) =>
  fetch(`http://127.0.0.1:${server.address().port}/`, createRequestInit(options));

function stopServer(server) {
  server.close();
  server.closeAllConnections();
}

test("Hono: the match result lists the running entry and the later ones", async () => {
  let entries;
  function middleware(c, next) {
    entries = listRemainingEntries(c.req);
    return next();
  }
  const handler = (c) => c.text("order");
  await new Hono().use((_c, next) => next(), middleware).post("/", handler).fetch(createRequest());
  const routes = entries.map(([entry, { method }]) => [entry, method]);
  assert.deepEqual(routes, [[middleware, "ALL"], [handler, "POST"]]);
});

test("Hono: a middleware is recognized inside the wrapper of a sub-app with onError", async () => {
  const results = [];
  function middleware(c, next) {
    results.push(isRepeatedOnRoute(listRemainingEntries(c.req), middleware));
    return next();
  }
  const subApp = new Hono().onError(assert.fail).post("/", middleware, (c) => c.text("order"));
  await new Hono().use(middleware).route("/", subApp).fetch(createRequest());
  assert.deepEqual(results, [true, false]);
});

test("Hono: a request without a match result has no entries", () => {
  assert.deepEqual(listRemainingEntries({ routeIndex: 0 }), []);
});

test("Hono: the context keeps both an early response and the handler's", async () => {
  const [gate, handlerStatus] = [Promise.withResolvers(), Promise.withResolvers()];
  const isolate = (c, next) =>
    runIsolated(c, async () => {
      await runUntilHandlerEnds(c, next, listRemainingEntries(c.req));
      handlerStatus.resolve(c.res.status);
    });
  function respondEarly(c, next) {
    next();
    return c.text("timeout", 504);
  }
  const app = new Hono().post(
    "/",
    isolate,
    respondEarly,
    (c) => gate.promise.then(() => c.text("order", 201)),
  );

  assert.equal((await app.fetch(createRequest())).status, 504);
  gate.resolve();
  assert.equal(await handlerStatus.promise, 201);
});

test("Hono: a context without a res accessor is rejected before any work", () => {
  assert.throws(() => runIsolated({ res: undefined }, assert.fail), /Hono is not supported/);
});

test("Elysia: wrap and add place an extension around a route in a group", async () => {
  const calls = [];
  const logCall = (name) => () => void calls.push(name);
  const extension = {
    marker: () => {},
    lastHook: logCall("last hook"),
    isProtected: () => true,
    wrapHandler: (handler) => handler,
    wrapFetch: (fetch) => async (request) => {
      const response = await fetch(request);
      calls.push(`response ${response.status}`);
      return response;
    },
  };
  const app = new Elysia().macro({ authorize: { beforeHandle: logCall("macro") } }).group(
    "",
    (group) => {
      extendLaterRoutes(group, extension);
      return group.post("/", logCall("handler"), { authorize: true });
    },
  );
  await app.fetch(createRequest());
  assert.deepEqual(calls, ["macro", "last hook", "handler", "response 200"]);
});

test("Elysia: a hook's source text decides which members its context has", async () => {
  let user;
  const hook = (...args) => void (user = args[0].headers?.["x-user"]);
  const beforeHandle = overrideSource(hook, ({ headers }) => headers);
  await new Elysia().post("/", () => "order", { beforeHandle }).fetch(createRequest());
  assert.equal(user, "ada");
});

for (const member of ["wrap", "add", "applyMacro", "extender", "~adapter"]) {
  test(`Elysia: an app without ${member} is rejected at start-up`, () => {
    const app = Object.assign(new Elysia(), { [member]: undefined });
    assert.throws(() => app.use(createElysiaPlugin(createOptions())), /an Elysia 1.4 app/);
  });
}

test("Elysia: the parser reads the body through the request's own methods", async () => {
  const request = createRequest();
  startCachingBody(request);
  await new Elysia().post("/", ({ body }) => body).fetch(request);
  assert.equal(new TextDecoder().decode(await stopCachingBody(request)), "{}");
});

async function* generateThenThrow() {
  yield "order";
  throw new Error("Declined");
}

const FAILING_HANDLERS = {
  "a generator": generateThenThrow,
  "a stream": () => ReadableStream.from(generateThenThrow()),
  "a generator in status()": ({ status }) => status(201, generateThenThrow()),
  "a chunked Response": ({ set }) => {
    set.headers["x-order"] = "1";
    const body = ReadableStream.from(generateThenThrow()).pipeThrough(new TextEncoderStream());
    return new Response(body, { headers: { "transfer-encoding": "chunked" } });
  },
};

for (const [name, handler] of Object.entries(FAILING_HANDLERS)) {
  test(`Elysia: the error of ${name} is observed`, async () => {
    const messages = [];
    const request = createRequest();
    setStreamErrorListener(request, (error) => messages.push(error.message));
    const response = await new Elysia().post("/", observeHandler(handler)).fetch(request);
    await response.body.pipeTo(new WritableStream());
    assert.deepEqual(messages, ["Declined"]);
  });
}

/** Sends one request through `layers`, and resolves with the response's text. */
async function runExpressLayers(express, layers, options) {
  const server = express().use(layers).listen(0, "127.0.0.1");
  await once(server, "listening");
  try {
    return await (await postTo(server, options)).text();
  } finally {
    stopServer(server);
  }
}

for (const [name, express] of Object.entries({ "Express 5": express5, "Express 4": express4 })) {
  test(`${name}: the router passes a later layer's error to the observer`, async () => {
    function observe(req, res, next) {
      const respond = (error) => res.json([error.message, canObserveErrors(req)]);
      observeLayers(req, { callLayer: (call) => call(respond, (result) => result) });
      next();
    }
    const text = await runExpressLayers(express, [observe, () => assert.fail("Declined")]);
    assert.equal(text, '["Declined",true]');
  });

  test(`${name}: set() and status() call the head listener`, async () => {
    const statuses = [];
    await runExpressLayers(express, (_req, res) => {
      observeHead(res, (status) => statuses.push(status));
      res.set("retry-after", "1").status(503).end();
    });
    assert.deepEqual(statuses, [undefined, 503]);
  });
}

test("Express 4: _body distinguishes a parsed empty object from the placeholder", async () => {
  const layers = [express4.json(), (req, res) => res.json(isPlaceholderBody(req))];
  assert.equal(await runExpressLayers(express4, layers), "false");
  assert.equal(
    await runExpressLayers(express4, layers, { headers: { "content-type": "text/plain" } }),
    "true",
  );
});

test("Express: errors are unobservable if the router's layers have no known method", () => {
  class UnknownLayer {}
  const req = { app: { router: { stack: [new UnknownLayer()] } } };
  observeLayers(req, { callLayer: assert.fail });
  assert.equal(canObserveErrors(req), false);
});

test("Fastify: a change to the route context applies to the current request", async () => {
  const setCreatedStatus = (_request, reply) => Promise.resolve(void reply.code(201));
  const convertToUpperCase = (_request, _reply, payload, done) => done(null, payload.toUpperCase());
  const app = Fastify().post("/", () => "original");
  app.addHook("preHandler", (request, _reply, done) => {
    instrumentRoute(request, setCreatedStatus, () => "replaced");
    prependHooks(request, { onSend: convertToUpperCase, onError: assert.fail });
    done();
  });
  const { statusCode, body } = await app.inject({ method: "POST", url: "/" });
  assert.deepEqual([statusCode, body], [201, "REPLACED"]);
});

test("Fastify: a request without a route context is rejected", () => {
  assert.throws(() => instrumentRoute({}), /Fastify is not supported/);
});

test("Fastify: a detached reply runs the route's serializer and hooks", async () => {
  const payload = Promise.withResolvers();
  const schema = { response: { 201: { type: "object", properties: { id: {} } } } };
  const onSend = (_request, _reply, serialized, _done) => payload.resolve(serialized);
  const app = Fastify().post("/", { schema, onSend }, (request, reply) => {
    createDetachedReply(reply.code(201), request).send({ id: 1, secret: "omitted" });
    reply.hijack().raw.end();
  });
  await app.inject({ method: "POST", url: "/" });
  assert.equal(await payload.promise, '{"id":1}');
});

test("Fastify: a late response is unknown if no detached reply can be created", async (t) => {
  const gate = Promise.withResolvers();
  // With a synchronous digest, the handler starts before any timer can fire.
  const app = Fastify().register(fastifyPlugin, { ...createOptions(), sha256: "sync" });
  app.post("/", { handlerTimeout: 50 }, (_request, reply) => {
    reply.constructor = undefined;
    return gate.promise;
  });
  await app.listen({ host: "127.0.0.1", port: 0 });
  t.after(() => stopServer(app.server));
  const post = () => postTo(app.server, { body: null });

  assert.match(await (await post()).text(), /FST_ERR_HANDLER_TIMEOUT/);
  await assertProblem(post(), 409, "in_progress");
  gate.resolve("order");
  await assertProblem(retryUntilFinal(post), 500, "outcome_unknown");
});

test("NestJS: a controller's method is called through its apply", async (t) => {
  class OrdersController {
    async create() {
      await Promise.resolve();
      return { isObserved: currentCall.getStore().pending !== undefined };
    }
  }
  const { prototype } = OrdersController;
  Post()(prototype, "create", Object.getOwnPropertyDescriptor(prototype, "create"));
  Controller()(OrdersController);
  class AppModule {}
  Module({ controllers: [OrdersController] })(AppModule);
  const app = await NestFactory.create(AppModule, new ExpressAdapter(), { logger: false });
  app.useGlobalInterceptors({
    intercept(context, next) {
      instrumentHandler(context.getHandler());
      return currentCall.run({}, () => next.handle());
    },
  });
  await app.listen(0, "127.0.0.1");
  t.after(() => stopServer(app.getHttpServer()));

  assert.deepEqual(await (await postTo(app.getHttpServer())).json(), { isObserved: true });
});
