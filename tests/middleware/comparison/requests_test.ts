// A handler reads the same data from each kind of request, with or without protection.

import { createHash } from "node:crypto";
import { test } from "node:test";
import { Elysia } from "elysia";
import { validator } from "hono/validator";
import { JSON_TYPE, withContentType } from "../../support/payload.ts";
import { createOptionalPlugin, listenWithElysia } from "../elysia_app.ts";
import { ENTRY_POINTS, FETCH_ENTRY_POINTS, serveHono } from "../entry_points.ts";
import { compareApp, startHandlerComparison } from "./compare.ts";

const hashBytes = (bytes) => createHash("sha256").update(new Uint8Array(bytes)).digest("hex");
const catchErrorName = (promise) => promise.catch((error) => error.name);
const PART = '--b\r\nContent-Disposition: form-data; name="a"\r\n\r\nZoë\r\n--b--\r\n';

const REQUESTS = {
  "no body": {},
  "JSON": withContentType("application/json", '{"name":"Zoë"}'),
  "invalid JSON": withContentType("application/json", "{"),
  "JSON in chunks": withContentType("application/json", ['{"a"', ":1}"]),
  "long JSON": withContentType("application/json", JSON.stringify({ a: "x".repeat(200_000) })),
  "a form": withContentType("application/x-www-form-urlencoded", "a=1&b=x+y"),
  "a multipart form": withContentType("multipart/form-data; boundary=b", PART),
  "bytes": withContentType("application/octet-stream", Uint8Array.of(0, 255, 128)),
  "a PATCH with an unusual URL": {
    ...withContentType("text/plain", "a"),
    method: "PATCH",
    path: "/a%2Fb//c?x=%7e&",
  },
};

const READERS = {
  text: (request) => request.text(),
  json: (request) => request.json(),
  bytes: async (request) => hashBytes(await request.bytes()),
  arrayBuffer: async (request) => hashBytes(await request.arrayBuffer()),
  blob: async (request) => (await request.blob()).size,
  formData: async (request) => [...await request.formData()],
  stream: (request) => new Response(request.body).text(),
  clone: async (request) => [await request.clone().text(), await request.text()],
  copy: (request) => new Request(request, { headers: { a: "b" } }).text(),
  twice: async (
    request,
  ) => [await request.text(), request.bodyUsed, await catchErrorName(request.text())],
  members: (request) => {
    const { method, url, headers, signal } = request;
    const target = url.replace(/:\d+/, "");
    return Promise.resolve([method, target, headers.get("content-length"), signal.aborted]);
  },
};

for (const [entry, serveWith] of Object.entries(ENTRY_POINTS)) {
  // For Express and Fastify the test itself creates the `Request`, so one reader is enough.
  const readers = entry in FETCH_ENTRY_POINTS ? READERS : { bytes: READERS.bytes };
  for (const [name, request] of Object.entries(REQUESTS)) {
    test(`${entry}: ${name} reaches the handler unchanged`, async () => {
      using comparison = await startHandlerComparison(serveWith);
      for (const [readerName, read] of Object.entries(readers)) {
        const handler = async (request) =>
          Response.json([readerName, await catchErrorName(read(request))]);
        await comparison.compareHandler(handler, request);
      }
    });
  }
}

/** Too deep for a recursive comparison of the parsed body. */
const NESTED_ARRAYS = withContentType(JSON_TYPE, "[".repeat(10_000) + "]".repeat(10_000));

const PARSING_APPS = {
  withIdempotency: (options) =>
    FETCH_ENTRY_POINTS.withIdempotency(
      async (request) => Response.json((await request.json()).length),
      options,
    ),
  "Hono after a validator": (options) =>
    serveHono({
      outer: [validator("json", (json) => json)],
      handler: (c) => c.json(c.req.valid("json").length),
    }, options),
  Elysia: (options) =>
    listenWithElysia(
      new Elysia().use(createOptionalPlugin(options)).post("/orders", ({ body }) => [body.length]),
    ),
};

for (const [name, serveApp] of Object.entries(PARSING_APPS)) {
  test(`${name}: 10,000 nested arrays are handled and replayed`, async () => {
    await compareApp(serveApp, NESTED_ARRAYS);
  });
}
