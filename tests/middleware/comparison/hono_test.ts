// Hono's own middleware, before or after `idempotency`, produces the same responses as without it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { bearerAuth } from "hono/bearer-auth";
import { bodyLimit } from "hono/body-limit";
import { every } from "hono/combine";
import { compress } from "hono/compress";
import { contextStorage, getContext } from "hono/context-storage";
import { deleteCookie, setCookie } from "hono/cookie";
import { cors } from "hono/cors";
import { csrf } from "hono/csrf";
import { etag } from "hono/etag";
import { HTTPException } from "hono/http-exception";
import { languageDetector } from "hono/language";
import { poweredBy } from "hono/powered-by";
import { prettyJSON } from "hono/pretty-json";
import { requestId } from "hono/request-id";
import { secureHeaders } from "hono/secure-headers";
import { streamSSE, streamText } from "hono/streaming";
import { timeout } from "hono/timeout";
import { timing } from "hono/timing";
import { validator } from "hono/validator";
import { sleep } from "../../support/http.ts";
import { findHeader, sendRaw } from "../client.ts";
import { serveHono } from "../entry_points.ts";
import { createOptions } from "../fixtures.ts";
import { compareApp, startHandlerComparison } from "./compare.ts";

const REQUEST = {
  path: "/orders?pretty",
  headers: {
    "content-type": "application/json",
    "accept-encoding": "gzip",
    "accept-language": "fr",
    "authorization": "Bearer token",
    "origin": "https://shop.example",
    "x-request-id": "r1",
  },
  body: '{"amount":1}',
};

function setDefaults(c) {
  setCookie(c, "sid", "old");
  setCookie(c, "id", "1");
  c.header("vary", "Accept");
  c.header("cache-control", "no-store");
  c.header("x-frame-options", "DENY");
}

const MIDDLEWARE = {
  "cors": cors(),
  "cors by origin": cors({ origin: (origin) => origin, credentials: true }),
  "compress": compress({ threshold: 0 }),
  "etag": etag(),
  "secure-headers": secureHeaders(),
  "timeout": timeout(20_000),
  "timing": timing(),
  "request-id": requestId(),
  "body-limit": bodyLimit({ maxSize: 100 }),
  "validator": validator("json", (value) => value),
  "pretty-json": prettyJSON(),
  "powered-by": poweredBy(),
  "bearer-auth": bearerAuth({ token: "token" }),
  "csrf": csrf(),
  "language": languageDetector({ supportedLanguages: ["en", "fr"], fallbackLanguage: "en" }),
  "context-storage": every(contextStorage(), (_, next) => getContext() && next()),
  "headers and cookies": (c, next) => {
    setDefaults(c);
    return next();
  },
  "headers and cookies behind cors": every(cors(), (c, next) => {
    setDefaults(c);
    return next();
  }),
  "headers set afterwards": async (c, next) => {
    await next();
    setDefaults(c);
  },
};

const HANDLERS = {
  json: async (c) => c.json(await c.req.json(), 201),
  text: (c) => c.text("hello ".repeat(500)),
  html: (c) => c.html("<p>Zoë</p>"),
  empty: (c) => c.body(null, 204),
  redirect: (c) => c.redirect("/next", 303),
  notFound: (c) => c.notFound(),
  raw: (c) => {
    c.header("x-inner", "1");
    return new Response("raw", { headers: { vary: "Accept-Encoding", "set-cookie": "a=1" } });
  },
  logout: (c) => {
    deleteCookie(c, "sid");
    setCookie(c, "cartid", "12");
    return c.text("bye");
  },
  changeHeaders: (c) => {
    c.header("vary", "Accept-Encoding", { append: true });
    c.header("cache-control", "private");
    c.header("x-frame-options", undefined);
    return c.json({});
  },
  exception: () => {
    throw new HTTPException(402, { message: "declined" });
  },
  events: (c) =>
    streamSSE(c, async (stream) => {
      await stream.writeSSE({ data: "a" });
      await sleep(8);
      await stream.writeSSE({ data: "b" });
    }),
  streamedText: (c) => streamText(c, async (stream) => void await stream.write("a")),
};

/** `compress()` skips a response with `Transfer-Encoding` or without a type, but compresses its replay. */
function undoCompression(retry, expected) {
  if (findHeader(retry, "content-encoding") === findHeader(expected, "content-encoding")) {
    return retry;
  }
  const added = ["content-encoding", "content-length", "vary"];
  const headers = retry.headers.filter(([name]) => !added.includes(name));
  headers.push(...expected.headers.filter(([name]) => name === "vary"));
  return { ...retry, headers, body: gunzipSync(retry.body) };
}

for (const [name, middleware] of Object.entries(MIDDLEWARE)) {
  for (const side of ["outer", "inner"]) {
    test(`${side} ${name}: each handler's response is sent and replayed unchanged`, async () => {
      using comparison = await startHandlerComparison((handler, options) =>
        serveHono({ [side]: [middleware], handler }, options)
      );
      const options = {
        variableHeaders: ["server-timing"],
        normalizeReplay: name === "compress" && side === "outer" ? undoCompression : undefined,
      };
      for (const [kind, handler] of Object.entries(HANDLERS)) {
        await comparison.compareHandler(handler, REQUEST, options)
          .catch((error) => assert.fail(`${kind}: ${error.message}`));
      }
    });
  }
}

test("a chunked body passes body-limit on either side", async () => {
  for (const side of ["outer", "inner"]) {
    const app = { [side]: [bodyLimit({ maxSize: 100 })], handler: HANDLERS.json };
    await compareApp((options) => serveHono(app, options), { ...REQUEST, body: ["[1,", "2]"] });
  }
});

test("a replay applies the handler's header changes to the retry's own outer headers", async () => {
  const setOuterHeaders = (c, next) => {
    const id = c.req.header("x-request-id");
    for (const name of ["vary", "x-frame-options", "cache-control", "x-id"]) c.header(name, id);
    setCookie(c, "outer", id);
    return next();
  };
  const options = createOptions();
  const ids = [];
  options.onEvent = ({ id }) => ids.push(id);
  using app = serveHono(
    { outer: [cors(), setOuterHeaders], handler: HANDLERS.changeHeaders },
    options,
  );
  await sendRaw(app.port, { headers: { "x-request-id": "first" } });
  const retry = await sendRaw(app.port, { headers: { "x-request-id": "second" } });

  const joinValues = (name) =>
    retry.headers.filter(([key]) => key === name).map(([, value]) => value).join(", ");
  assert.deepEqual(
    ["vary", "x-frame-options", "cache-control", "x-id", "set-cookie"].map(joinValues),
    ["second, Accept-Encoding", "", "private", "second", "outer=second; Path=/"],
  );
  assert.equal(findHeader(retry, "oncekey-removed"), undefined);
  assert.doesNotMatch((await options.store.inspect(ids[0])).result, /first|origin/);
});
