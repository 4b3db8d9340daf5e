// @hono/node-server replaces `Request` and `Response` with classes that create the native objects lazily.

import assert from "node:assert/strict";
import { test } from "node:test";
import { streamText } from "hono/streaming";
import { assertProblem, readText, startTestServer } from "../support/http.ts";
import { assertReplayed, findHeader, postOrder, sendRaw } from "./client.ts";
import { serveHono } from "./entry_points.ts";
import { createOptions } from "./fixtures.ts";

const NativeResponse = Response;

for (const kind of ["lazy", "native"]) {
  test(`a ${kind} response is sent and replayed with its status, headers and body`, async () => {
    using app = startTestServer(() => {
      assert.notEqual(Response, NativeResponse);
      const ResponseClass = kind === "native" ? NativeResponse : Response;
      return ResponseClass.json({ name: "Zoë" }, {
        status: 201,
        headers: { location: "/orders/1" },
      });
    });
    for (const replayed of [false, true]) {
      const response = await app.post();
      assert.equal(response.status, 201);
      assert.equal(response.headers.get("location"), "/orders/1");
      assert.equal(response.headers.get("content-type"), "application/json");
      assert.equal(await readText(response, { replayed }), '{"name":"Zoë"}');
    }
  });
}

test("a chunked stream that ends immediately does not also get a Content-Length", async () => {
  const handler = (c) => streamText(c, (stream) => stream.write("done"));
  using app = serveHono({ handler }, createOptions());
  for (const _ of ["first", "retry"]) {
    const response = await sendRaw(app.port);
    assert.equal(String(response.body), "done");
    assert.ok(
      !findHeader(response, "content-length") || !findHeader(response, "transfer-encoding"),
    );
  }
});

test("a body that earlier middleware has read without a native Request is compared", async () => {
  const outer = [async (c, next) => {
    await c.req.json();
    await next();
  }];
  const handler = async (c) => c.json(await c.req.json());
  using app = serveHono({ outer, handler }, createOptions());
  assert.equal(await assertReplayed(app, { body: "[1]" }), "[1]");
  await assertProblem(postOrder(app, { body: "[2]" }), 422, "payload_mismatch");
});

test("a large replay is complete after earlier middleware has lengthened its body", async () => {
  const outer = [async (c, next) => {
    await next();
    c.res = new Response(`{"data":${await c.res.text()}}`, c.res);
  }];
  const handler = (c) => c.json("x".repeat(100_000));
  using app = serveHono({ outer, handler }, createOptions());
  const expected = await readText(postOrder(app));
  const replay = await readText(postOrder(app), { replayed: true });
  assert.equal(replay.length, expected.length);
});
