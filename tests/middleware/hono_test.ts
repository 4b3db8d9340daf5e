import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { compress } from "hono/compress";
import { setCookie } from "hono/cookie";
import { cors } from "hono/cors";
import { HTTPException } from "hono/http-exception";
import { requestId } from "hono/request-id";
import { streamSSE } from "hono/streaming";
import { validator } from "hono/validator";
import { idempotency } from "../../middleware/hono.ts";
import { MemoryStore, operationOf, withIdempotency } from "../../mod.ts";
import {
  assertProblem,
  createRequestInit,
  readText,
  REPLAYED,
  serve,
  sleep,
} from "../support/http.ts";
import { assertReplayed, createRequest, postOrder } from "./client.ts";
import { createOptions } from "./fixtures.ts";

const echoBody = async (c) => c.json({ body: await c.req.json(), id: crypto.randomUUID() }, 201);

/** Middleware that calls `action` before the next middleware. */
const runBefore = (action) => async (c, next) => {
  await action(c);
  await next();
};

/** Serves `handler` with `outer` middleware before `idempotency` and `inner` middleware after it. */
function startApp({ outer = [], inner = [], handler = echoBody, ...options } = {}) {
  const hono = new Hono();
  const store = new MemoryStore();
  const runs = [];
  hono.onError((error, c) =>
    error instanceof HTTPException ? error.getResponse() : c.text(`onError: ${error.message}`, 500)
  );
  hono.use(runBefore((c) => c.set("user", c.req.header("x-user"))), ...outer);
  hono.use(idempotency({ store, scope: (c) => c.get("user"), ...options }), ...inner);
  hono.all("/orders", (c) => {
    runs.push(operationOf(c.req));
    return handler(c);
  });
  const server = serve(hono.fetch);
  return { ...server, hono, store, runs, post: (options) => postOrder(server, options) };
}

test("a retry is replayed, and a different payload gets 422", async () => {
  using app = startApp();
  await assertReplayed(app);
  await assertProblem(app.post({ body: "1" }), 422, "payload_mismatch");
  assert.equal(app.runs.length, 1);
});

test("scope gets Hono's context", async () => {
  using app = startApp();
  assert.notEqual(await readText(app.post()), await readText(app.post({ user: "bob" })));
  await assertProblem(app.post({ user: null }), 401, "scope_missing");
  assert.equal(app.runs.length, 2);
});

test("operationOf(c.req) returns the operation of a protected request only", async () => {
  using app = startApp();
  await readText(app.post());
  await readText(app.post({ method: "PUT" }));
  assert.deepEqual(app.runs.map((operation) => operation?.key), ["k", undefined]);
});

test("withIdempotency replays the middleware's records", async () => {
  using app = startApp();
  using wrapperApp = serve(withIdempotency(assert.fail, createOptions({ store: app.store })));
  assert.equal(await readText(app.post()), await readText(postOrder(wrapperApp), REPLAYED));
});

const BODY_READERS = {
  "c.req.json()": runBefore((c) => c.req.json()),
  "c.req.text()": runBefore((c) => c.req.text()),
  "c.req.arrayBuffer()": runBefore((c) => c.req.arrayBuffer()),
  "c.req.blob()": runBefore((c) => c.req.blob()),
  "validator()": validator("json", (value) => value),
  "bodyLimit()": bodyLimit({ maxSize: 100 }),
};

for (const [name, middleware] of Object.entries(BODY_READERS)) {
  test(`a body that earlier middleware has read with ${name} is compared`, async () => {
    using app = startApp({ outer: [middleware] });
    assert.deepEqual(JSON.parse(await readText(app.post({ body: '{"a":1}' }))).body, { a: 1 });
    await readText(app.post({ body: '{ "a": 1 }' }), REPLAYED);
    await assertProblem(app.post({ body: '{"a":2}' }), 422, "payload_mismatch");
  });
}

test("a form that a validator has parsed is compared by its content", async () => {
  const createForm = (text) => {
    const body = new FormData();
    body.set("file", new Blob([text]));
    return { body };
  };
  using app = startApp({
    outer: [validator("form", (value) => value)],
    handler: async (c) => c.text(await c.req.valid("form").file.text()),
  });
  assert.equal(await readText(app.post(createForm("a"))), "a");
  await readText(app.post(createForm("a")), REPLAYED);
  await assertProblem(app.post(createForm("b")), 422, "payload_mismatch");
});

test("a body that was read through c.req.raw causes an error", async () => {
  using app = startApp({ outer: [runBefore((c) => c.req.raw.text())] });
  assert.match(await (await app.post()).text(), /body has been read/);
  assert.equal(app.runs.length, 0);
});

const failWith = (error) => ({ handler: () => Promise.reject(error) });
const FAILURES = {
  "a later validator's 400 is recorded": {
    setup: { inner: [validator("json", (_value, c) => c.text(`invalid ${Math.random()}`, 400))] },
    status: 400,
    runCount: 0,
  },
  "onError's 500 is recorded": { setup: failWith(new Error("failed")), status: 500, runCount: 1 },
  "an HTTPException's 402 is recorded": {
    setup: failWith(new HTTPException(402)),
    status: 402,
    runCount: 1,
  },
  "an HTTPException's 429 releases the key": {
    setup: failWith(new HTTPException(429)),
    status: 429,
    runCount: 2,
  },
};

for (const [name, { setup, status, runCount }] of Object.entries(FAILURES)) {
  test(name, async () => {
    using app = startApp(setup);
    const first = await app.post();
    const retry = await app.post();
    assert.deepEqual([first.status, retry.status, app.runs.length], [status, status, runCount]);
    assert.equal(await retry.text(), await first.text());
  });
}

test("the handler's headers are replayed, and those of outer middleware are not", async () => {
  let count = 0;
  const setOuterHeaders = async (c, next) => {
    c.header("x-before", String(++count));
    c.header("cache-control", "no-store");
    if (count === 1) c.header("x-first-only", "yes");
    setCookie(c, "outer", String(count));
    await next();
    c.header("x-after", String(count));
  };
  function handler(c) {
    setCookie(c, "inner", "1");
    c.header("cache-control", "private");
    return c.text("ok");
  }
  using app = startApp({
    outer: [requestId(), setOuterHeaders, cors({ origin: (origin) => origin })],
    handler,
  });
  const names = [
    "x-before",
    "x-after",
    "x-first-only",
    "access-control-allow-origin",
    "cache-control",
  ];
  const getHeaders = async (origin, key) => {
    const { headers } = await app.post({ key, headers: { origin, "x-request-id": origin } });
    assert.equal(headers.get("x-request-id"), origin);
    return [
      ...names.map((name) => headers.get(name)),
      headers.getSetCookie().map((cookie) => cookie.split(";")[0]).sort(),
    ];
  };
  assert.deepEqual(await getHeaders("a"), ["1", "1", "yes", "a", "private", [
    "inner=1",
    "outer=1",
  ]]);
  assert.deepEqual(await getHeaders("b"), ["2", "2", null, "b", "private", ["outer=2"]]);
  assert.deepEqual(await getHeaders("c", null), ["3", "3", null, "c", "no-store", ["outer=3"]]);
  assert.doesNotMatch((await app.store.inspect(app.runs[0].id)).result, /x-|origin|cookie/);
});

test("behind cors(), a raw Response keeps the headers that its handler set on the context", async () => {
  function handler(c) {
    c.header("x-inner", "1");
    setCookie(c, "a", "1");
    return new Response("ok");
  }
  using app = startApp({ outer: [cors()], handler });
  const [first, retry] = [await app.post(), await app.post()];
  assert.deepEqual([first.headers.get("x-inner"), first.headers.getSetCookie().length], ["1", 1]);
  assert.deepEqual([retry.headers.get("x-inner"), retry.headers.getSetCookie().length], ["1", 0]);
});

test("operationOf works after middleware that replaces the raw request", async () => {
  using app = startApp({ inner: [bodyLimit({ maxSize: 100 })] });
  await readText(app.post({ body: new Blob(["{}"]).stream() }));
  assert.equal(app.runs[0].key, "k");
});

test("outer headers also reach onError's response when an option's callback throws", async () => {
  using app = startApp({ outer: [cors()], fingerprint: () => assert.fail("no") });
  const response = await app.post();
  assert.deepEqual([await response.text(), response.headers.get("access-control-allow-origin")], [
    "onError: no",
    "*",
  ]);
});

const LONG_TEXT = "hello ".repeat(1000);
const ACCEPTS_GZIP = { headers: { "accept-encoding": "gzip" } };

for (const side of ["outer", "inner"]) {
  test(`a response is replayed with ${side} compress()`, async () => {
    using app = startApp({ [side]: [compress()], handler: (c) => c.text(LONG_TEXT) });
    assert.equal(await assertReplayed(app, ACCEPTS_GZIP), LONG_TEXT);
  });
}

test("a proxied gzip response is replayed behind cors()", async () => {
  const headers = { "content-encoding": "gzip" };
  using upstream = serve(() => new Response(gzipSync(LONG_TEXT), { headers }));
  using app = startApp({ outer: [cors()], handler: () => fetch(upstream.url) });
  assert.equal(await assertReplayed(app, ACCEPTS_GZIP), LONG_TEXT);
});

test("server-sent events are replayed in full", async () => {
  const handler = (c) =>
    streamSSE(c, async (stream) => {
      for (const data of ["a", "b"]) await stream.writeSSE({ data }).then(() => sleep(20));
    });
  using app = startApp({ outer: [cors()], handler });
  assert.equal(await readText(app.post()), "data: a\n\ndata: b\n\n");
  assert.equal(await readText(app.post(), REPLAYED), "data: a\n\ndata: b\n\n");
});

test("a 429 that onError took from an SDK's error does not release the key", async () => {
  const app = new Hono().onError((error, c) => c.text("slow down", error.statusCode));
  let chargeCount = 0;
  app.use(idempotency({ store: new MemoryStore(), scope: () => "ada" })).post("/", () => {
    chargeCount++;
    throw Object.assign(new Error("rate limited"), { statusCode: 429 });
  });
  for (const _ of ["first", "retry"]) {
    assert.equal((await app.request("/", createRequestInit())).status, 429);
  }
  assert.equal(chargeCount, 1);
});

test("a handler that returns nothing is not recorded as a success", async () => {
  using app = startApp({ handler: () => {} });
  assert.equal((await app.post()).status, 500);
  await assertProblem(app.post(), 500, "outcome_unknown");
});

test("a second instance of the middleware causes an error", async () => {
  using app = startApp({
    inner: [idempotency({ store: new MemoryStore(), scope: () => "other" })],
  });
  assert.match(await (await app.post()).text(), /applied twice/);
  assert.equal(app.runs.length, 0);
});

test("options without scope throw", () => {
  assert.throws(() => idempotency({ store: new MemoryStore() }), /"scope"/);
});

test("retryable gets the handler's error, and the default applies if it returns undefined", async () => {
  const cases = [
    [new Error("no"), (outcome) => outcome instanceof Error, 2],
    [new Error("no"), () => undefined, 1],
    [new HTTPException(429), () => undefined, 2],
    [new HTTPException(429), () => false, 1],
  ];
  for (const [error, decide, expectedRunCount] of cases) {
    const outcomes = [];
    const retryable = (outcome) => {
      outcomes.push(outcome);
      return decide(outcome);
    };
    using app = startApp({ ...failWith(error), retryable });
    for (const _ of ["first", "retry"]) await (await app.post()).text();
    assert.equal(outcomes[0], error);
    assert.equal(app.runs.length, expectedRunCount);
  }
});

/** Sends `body` with a Content-Length to an app whose earlier middleware reads it as text. */
async function sendBodyReadAsText(body, length) {
  using app = startApp({ outer: [runBefore((c) => c.req.text())], handler: (c) => c.text("ok") });
  return await app.hono.fetch(createRequest({ body, headers: { "content-length": length } }));
}

test("a body that lost its byte order mark in c.req.text() is complete", async () => {
  await readText(sendBodyReadAsText(new TextEncoder().encode('\ufeff{"a":1}'), "10"));
});

test("a body from c.req.text() that is shorter than its Content-Length gets 400", async () => {
  await assertProblem(sendBodyReadAsText("to=bob&amount=10", "19"), 400, "request_incomplete");
});
