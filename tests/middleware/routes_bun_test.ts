import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { MemoryStore, withIdempotency } from "../../mod.ts";
import { createRequestInit, readText, REPLAYED, scope } from "../support/http.ts";
import { createOptions } from "./fixtures.ts";

function servePayRoute(handler) {
  const options = createOptions({ scope: (request) => request.params.id && scope(request) });
  const routes = { "/orders/:id/pay": { POST: withIdempotency(handler, options) } };
  return Bun.serve({ hostname: "127.0.0.1", port: 0, routes });
}

function postPayment(server) {
  return fetch(`${server.url}orders/7/pay`, createRequestInit({ headers: { cookie: "seen=yes" } }));
}

test("a route's handler can use params, cookies and server.timeout", async () => {
  using server = servePayRoute((request, server) => {
    server.timeout(request, 30);
    return Response.json([request.params.id, request.cookies.get("seen")]);
  });
  assert.equal(await readText(postPayment(server)), '["7","yes"]');
  assert.equal(await readText(postPayment(server), REPLAYED), '["7","yes"]');
});

test("a cookie that is set through request.cookies is not replayed", async () => {
  using server = servePayRoute((request) => {
    request.cookies.set("session", "secret");
    return new Response("ok");
  });
  assert.match((await postPayment(server)).headers.get("set-cookie"), /^session=secret/);
  const retry = await postPayment(server);
  await readText(retry, REPLAYED);
  assert.equal(retry.headers.get("set-cookie"), null);
});

test("a WebSocket upgrade passes through", async () => {
  using server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch: withIdempotency((request, server) => void server.upgrade(request), {
      store: new MemoryStore(),
      scope,
    }),
    websocket: { open: (socket) => void socket.send("hello"), message() {} },
  });
  const socket = new WebSocket(server.url);
  const [message] = await once(socket, "message");
  assert.equal(message.data, "hello");
  socket.close();
});
