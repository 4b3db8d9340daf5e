// Fastify with its reply methods, hooks and plugins.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import http2 from "node:http2";
import { Readable } from "node:stream";
import { text as readStreamText } from "node:stream/consumers";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import compress from "@fastify/compress";
import Fastify from "fastify";
import { idempotency } from "../../../middleware/fastify.ts";
import { idOf, operationOf } from "../../../mod.ts";
import {
  assertProblem,
  readText,
  REPLAYED,
  retryUntilFinal,
  waitUntil,
} from "../../support/http.ts";
import { findHeader, postOrder, sendRaw, startRequest } from "../client.ts";
import { compareApp } from "../comparison/compare.ts";
import { createGate, createOptions } from "../fixtures.ts";
import { serveFastify } from "./apps.ts";

const TEXT = "hello ".repeat(500);
const GZIP = { headers: { "accept-encoding": "gzip" } };

const createOrder = () => ({ id: crypto.randomUUID() });

function serveRoute(handler, options, { before, after, settings } = {}) {
  async function build(app, protect) {
    await before?.(app);
    protect();
    await after?.(app);
    app.post("/orders", handler);
  }
  return serveFastify(build, options, settings);
}

const HANDLERS = {
  "an object": (_, reply) => reply.code(201).header("location", "/orders/1").send({ TEXT }),
  "text": () => TEXT,
  "bytes": () => Buffer.from([0, 255]),
  "cookies": (_, reply) => reply.header("set-cookie", "a=1").header("set-cookie", "b=2").send("a"),
  "nothing": (_, reply) => Promise.resolve(void reply.code(202)),
  "a body that its status forbids": (_, reply) => reply.code(204).send({}),
  "a redirect": (_, reply) => reply.redirect("/next", 303),
  "a stream": (_, reply) => reply.type("text/plain").send(Readable.from([TEXT, TEXT])),
  "a stream without a type": () => Readable.from([Buffer.from("a")]),
  "a stream that fails immediately": () => Readable.from([Promise.reject(new Error("failed"))]),
  "a throw": () => Promise.reject(new Error("failed")),
  "a send that is not returned": (_, reply) => Promise.resolve(void reply.send("a")),
  "a throw after a send": (_, reply) => {
    reply.send("a").code(404).header("x-late", "1");
    return Promise.reject(new Error("late"));
  },
};

for (const [name, handler] of Object.entries(HANDLERS)) {
  test(`${name} is sent and replayed unchanged, also with compression`, async () => {
    const addCompression = (app) => app.register(compress);
    // With compression, Fastify sends these twice or with the wrong coding, even without the plugin.
    const isCompressible = !/a send|fails immediately/.test(name);
    const layouts = [{}, { before: addCompression }, { after: addCompression }];
    for (const layout of isCompressible ? layouts : [{}]) {
      await compareApp((options) => serveRoute(handler, options, layout), GZIP, {
        decompresses: true,
      });
    }
  });
}

test("compression encodes the replay of a buffered payload for the retry's Accept-Encoding", async () => {
  using app = await serveRoute(() => TEXT, createOptions(), {
    before: (app) => app.register(compress),
  });
  assert.equal(String(gunzipSync((await sendRaw(app.port, GZIP)).body)), TEXT);
  assert.equal(String((await sendRaw(app.port)).body), TEXT);
});

test("a hook that changes the payload runs once, whether it is added before or after the plugin", async () => {
  const addWrappingHook = (app) =>
    void app.addHook("onSend", (_, __, body, done) => done(null, `[${body}]`));
  for (const layout of [{ before: addWrappingHook }, { after: addWrappingHook }]) {
    await compareApp((options) => serveRoute(() => ({ a: 1 }), options, layout));
  }
});

test("the headers of hooks are set anew on a replay", async () => {
  const addHeaderHook = (hook, name) => (app) => {
    app.addHook(hook, (request, reply, ...rest) => {
      reply.header(name, request.headers["x-from"]);
      rest.at(-1)();
    });
  };
  function before(app) {
    addHeaderHook("onRequest", "x-a")(app);
    addHeaderHook("onSend", "x-b")(app);
  }
  using app = await serveRoute(createOrder, createOptions(), {
    before,
    after: addHeaderHook("onSend", "x-c"),
  });
  for (const from of ["first", "retry"]) {
    const response = await sendRaw(app.port, { headers: { "x-from": from } });
    const actual = ["x-a", "x-b", "x-c"].map((name) => findHeader(response, name));
    assert.deepEqual(actual, [from, from, from]);
  }
});

/** Registers the plugin in a child context with a prefix and a validated route, after a root route. */
function serveChildContext() {
  const schema = { body: { type: "object", required: ["item"] } };
  return serveFastify((app, protect) => {
    app.post("/open", createOrder);
    app.register((context, _options, done) => {
      protect(context);
      context.post("/orders", { schema }, (request) => operationOf(request).id);
      done();
    }, { prefix: "/v1" });
  }, createOptions({ scope: (request) => request.query.user }));
}

const CHILD_PATH = "/v1/orders?user=ada";

test("the plugin does not protect the routes of its parent context", async () => {
  using app = await serveChildContext();
  await readText(postOrder(app, { path: "/open", key: null }));
});

test("a request is identified by its path including the prefix", async () => {
  using app = await serveChildContext();
  assert.equal(
    await readText(postOrder(app, { path: CHILD_PATH, body: '{"item":1}' })),
    await idOf({ scope: "ada", method: "POST", path: "/v1/orders", key: "k" }),
  );
});

test("a payload that validation rejects leaves the key unused", async () => {
  using app = await serveChildContext();
  const invalid = await postOrder(app, { path: CHILD_PATH });
  assert.equal((await invalid.json()).code, "FST_ERR_VALIDATION");
  await readText(postOrder(app, { path: CHILD_PATH, body: '{"item":1}' }));
});

test("a body that a parser has consumed and not kept needs a fingerprint", async () => {
  const before = (app) =>
    void app.addContentTypeParser(
      "text/csv",
      (_, body) => readStreamText(body).then(() => new Map()),
    );
  const request = { headers: { "content-type": "text/csv" } };
  using appWithoutFingerprint = await serveRoute(createOrder, createOptions(), { before });
  assert.match(
    (await (await postOrder(appWithoutFingerprint, request)).json()).message,
    /Set "fingerprint"/,
  );
  using app = await serveRoute(createOrder, createOptions({ fingerprint: () => "" }), { before });
  assert.equal(
    await readText(postOrder(app, request)),
    await readText(postOrder(app, request), REPLAYED),
  );
});

test("an error handler's response is recorded, unless the error is retryable", async () => {
  const throwKey = (request) => assert.fail(operationOf(request).key);
  const retryable = (outcome) => outcome.message === "harmless";
  using app = await serveRoute(throwKey, createOptions({ retryable }));
  for (const [key, replayed] of [["harmless", undefined], ["harmful", "true"]]) {
    const send = () => sendRaw(app.port, { headers: { "idempotency-key": key } });
    await send();
    const retry = await send();
    assert.deepEqual([retry.status, findHeader(retry, "idempotent-replayed")], [500, replayed]);
  }
});

for (const [name, text] of [["nothing", ""], ["a stream", TEXT + TEXT], ["text", TEXT]]) {
  test(`${name} is recorded although its client has disconnected`, async () => {
    const gate = createGate();
    const handler = (...args) => gate.wait().then(() => HANDLERS[name](...args));
    using app = await serveRoute(handler, createOptions());
    const { disconnect } = startRequest(app);
    await gate.reached;
    await disconnect();
    gate.open();
    assert.equal(await readText(retryUntilFinal(() => postOrder(app)), REPLAYED), text);
  });
}

test("an error response is never appended to a started response", async () => {
  function handler(_request, reply) {
    reply.raw.write("a");
    throw new Error("failed");
  }
  using app = await serveRoute(handler, createOptions());
  await startRequest(app).socket.toArray().catch(() => {});
  await assertProblem(retryUntilFinal(() => postOrder(app)), 410, "response_unavailable");
});

test("a stream is recorded although its client disconnected before the plugin's hook", async () => {
  const gate = createGate();
  const recorded = Promise.withResolvers();
  const options = createOptions({ onEvent: recorded.resolve });
  const before = (app) =>
    void app.addHook("preValidation", ({ body }) => body ? gate.wait() : Promise.resolve());
  using app = await serveRoute(HANDLERS["a stream"], options, { before });
  const { disconnect } = startRequest(app);
  await gate.reached;
  await disconnect();
  gate.open();
  await recorded.promise;
  assert.equal(await readText(postOrder(app), REPLAYED), TEXT + TEXT);
});

test("a request from inject() is protected", async () => {
  const app = Fastify().register(idempotency, createOptions()).post("/orders", createOrder);
  const send = () =>
    app.inject().post("/orders").headers({ "idempotency-key": "k" }).body({ a: 1 });
  const [first, retry] = [await send(), await send()];
  assert.deepEqual([retry.body, retry.headers["idempotent-replayed"]], [first.body, "true"]);
});

for (const position of ["before", "during"]) {
  test(`over HTTP/2, a stream is recorded although its client cancels ${position} it`, async () => {
    const gate = createGate();
    async function handler() {
      if (position === "before") await gate.wait();
      return Readable.from(produce());
    }
    async function* produce() {
      yield "one";
      await gate.wait();
      yield "two";
    }
    const outcomes = [];
    const options = createOptions({ onEvent: ({ outcome }) => outcomes.push(outcome) });
    using app = await serveRoute(handler, options, {
      settings: { http2: true },
    });
    const session = http2.connect(app.url);
    try {
      const headers = { ":method": "POST", ":path": "/orders", "idempotency-key": "k" };
      const send = () => session.request({ ...headers, "content-type": "text/plain" }).end("a");
      const first = send().on("error", () => {});
      await (position === "before" ? gate.reached : once(first, "data"));
      first.close(http2.constants.NGHTTP2_CANCEL);
      await once(first, "close");
      await new Promise((resolve) => session.ping(resolve));
      gate.open();
      await waitUntil(() => outcomes.length);
      assert.equal(await readStreamText(send()), "onetwo");
      assert.deepEqual(outcomes, ["recorded", "replayed"]);
    } finally {
      session.destroy();
    }
  });
}

test("calling the plugin directly causes an error that shows the correct call", async () => {
  await assert.rejects(
    idempotency(createOptions()),
    /app\.register\(idempotency, \{ store, scope \}\)/,
  );
});
