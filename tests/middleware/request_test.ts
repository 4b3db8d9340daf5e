// The handler's request behaves as it would without the wrapper.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  assertProblem,
  createRequestInit,
  readText,
  scope,
  serve,
  startTestServer,
} from "../support/http.ts";
import { withContentType } from "../support/payload.ts";
import { THIS_RUNTIME } from "../support/runtime.ts";
import { postOrder } from "./client.ts";

const BODY = '{"name":"Zoë"}';
const getReadResult = (promise) => promise.then(() => "read", (error) => error.name);

const READERS = {
  text: (request) => request.text(),
  json: (request) => request.json(),
  bytes: async (request) => (await request.bytes()).toHex(),
  arrayBuffer: async (request) => (await request.arrayBuffer()).byteLength,
  blob: async (request) => (await request.blob()).size,
  stream: (request) => new Response(request.body).text(),
  clone: async (request) => [await request.clone().text(), await request.text()],
  copy: (request) => new Request(request, { headers: { a: "b" } }).text(),
  // This fails on @hono/node-server's requests even without the wrapper.
  ...THIS_RUNTIME !== "node" && { prototype: (request) => Request.prototype.text.call(request) },
  async twice(request) {
    const wasUsed = request.bodyUsed;
    const json = await request.json();
    return [wasUsed, json, request.bodyUsed, await getReadResult(request.text())];
  },
  async textThenBytes(request) {
    return [await request.text(), await getReadResult(request.bytes()), request.bodyUsed];
  },
  members(request) {
    const { method, headers, signal } = request;
    return [request instanceof Request, method, headers.get("x-user"), signal.aborted];
  },
};

for (const [name, read] of Object.entries(READERS)) {
  test(`the reader "${name}" gets the same result as without the wrapper`, async () => {
    const handler = async (request) => Response.json(await read(request));
    using unprotected = serve(handler);
    using app = startTestServer(handler);
    const expected = await readText(fetch(unprotected.url, createRequestInit({ body: BODY })));
    assert.equal(await readText(app.post({ body: BODY })), expected);
    const chunked = withContentType("application/json", new Blob([BODY]).stream());
    assert.equal(await readText(app.post({ key: "chunked", ...chunked })), expected);
  });
}

const echoField = async (request) => new Response((await request.formData()).get("a"));

test("the handler can read a multipart form", async () => {
  using app = startTestServer(echoField);
  const body = new FormData();
  body.set("a", "multipart");
  assert.equal(await readText(app.post({ body })), "multipart");
});

test("the handler can read a URL-encoded form", async () => {
  using app = startTestServer(echoField);
  assert.equal(await readText(app.post({ body: new URLSearchParams("a=plain") })), "plain");
});

const echoUserAndBody = async (request) =>
  new Response(`${scope(request)} ${await request.text()}`);

test("the handler can forward a copy of its request", async () => {
  using upstream = serve(echoUserAndBody);
  using app = startTestServer((request) => fetch(new Request(upstream.url, request)));
  assert.equal(await readText(app.post({ body: "[1]" })), "ada [1]");
});

test("the handler can pass its request to fetch", async () => {
  using upstream = serve(echoUserAndBody);
  using app = startTestServer((request) => fetch(request));
  const request = new Request(upstream.url, createRequestInit({ body: "[2]" }));
  assert.equal(await readText(app.wrapped(request)), "ada [2]");
});

test("a property that scope sets on the request reaches the handler", async () => {
  using app = startTestServer((request) => new Response(request.user), {
    scope(request) {
      request.user = scope(request);
      return request.user;
    },
  });
  assert.equal(await readText(app.post()), "ada");
});

test("the server's second argument still provides the client's address", async () => {
  const findAddress = {
    deno: (_, info) => info.remoteAddr.hostname,
    bun: (request, server) => server.requestIP(request).address,
    node: (_, { incoming }) => incoming.socket.remoteAddress,
  }[THIS_RUNTIME];
  using app = startTestServer((request, _, server) => new Response(findAddress(request, server)));
  assert.equal(await readText(app.post()), "127.0.0.1");
});

test("invalid JSON fails in the handler, so the outcome is unknown", async () => {
  using app = startTestServer(async (request) => Response.json(await request.json()));
  assert.equal((await app.post({ body: "{" })).status, 599);
  await assertProblem(app.post({ body: "{" }), 500, "outcome_unknown");
});

const PATCHERS = {
  // The methods of @hono/node-server's requests are read-only.
  ...THIS_RUNTIME !== "node" && { assignment: (request, json) => Object.assign(request, { json }) },
  defineProperty: (request, json) => Object.defineProperty(request, "json", { value: json }),
};

const echoJson = async (request) => Response.json(await request.json());

for (const [name, patchJson] of Object.entries(PATCHERS)) {
  const withPatchedJson = (handler) => (request) => {
    const readJson = request.json.bind(request);
    patchJson(request, async () => ({ wrapped: await readJson() }));
    return handler(request);
  };

  test(`inner middleware can replace json() by ${name}`, async () => {
    using app = startTestServer(withPatchedJson(echoJson));
    assert.equal(await readText(app.post({ body: "[1]" })), '{"wrapped":[1]}');
  });

  test(`outer middleware can replace json() by ${name}`, async () => {
    using app = startTestServer(echoJson);
    using outerServer = serve(withPatchedJson(app.wrapped));
    assert.equal(await readText(postOrder(outerServer, { body: "[1]" })), '{"wrapped":[1]}');
  });
}
