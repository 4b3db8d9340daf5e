// Fails when a runtime's node:http stops using the members that middleware/runtime/ reads or overrides.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { mock, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { BodyMemoryBudget } from "../../../http/body_memory_budget.ts";
import {
  captureLateWrites,
  ignoreLateWrites,
} from "../../../middleware/runtime/node_late_writes.ts";
import { hasReceivedLastByte, peekBody } from "../../../middleware/runtime/node_request.ts";
import { ResponseInterceptor } from "../../../middleware/runtime/node_response.ts";
import { DisconnectSuppressor } from "../../../middleware/runtime/node_socket.ts";
import { waitUntil } from "../../support/http.ts";

/** Sends the head of a POST with a body of 5 bytes, and returns both ends of the connection. */
async function openRequest() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const client = connect(server.address().port, "127.0.0.1").on("error", () => {});
  client.write("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 5\r\n\r\n");
  const [request, response] = await once(server, "request");
  return {
    client,
    request,
    response,
    socket: request.socket,
    [Symbol.dispose]() {
      client.destroy();
      server.close();
    },
  };
}

test("the socket's methods are restored when its last protected request ends", async () => {
  using connection = await openRequest();
  const { request, response, socket } = connection;
  const { emit, destroy } = socket;
  const first = new DisconnectSuppressor(request, response);
  const second = new DisconnectSuppressor(request, response);

  first.stop();
  assert.notEqual(socket.emit, emit);
  assert.notEqual(socket.destroy, destroy);
  second.stop();
  assert.equal(socket.emit, emit);
  assert.equal(socket.destroy, destroy);
});

test("stopping a suppressor again does not affect the socket's next request", async () => {
  using connection = await openRequest();
  const { request, response, socket } = connection;
  const previous = new DisconnectSuppressor(request, response);
  previous.stop();
  const current = new DisconnectSuppressor(request, response);
  const { emit } = socket;

  previous.stop();
  assert.equal(socket.emit, emit);
  current.stop();
});

test("a wrapper that other code has added to emit is kept, and still works", async () => {
  using connection = await openRequest();
  const { client, request, response, socket } = connection;
  const suppressor = new DisconnectSuppressor(request, response);
  const wrapper = socket.emit.bind(socket);
  socket.emit = wrapper;

  suppressor.stop();
  assert.equal(socket.emit, wrapper);
  const closed = new Promise((resolve) => socket.on("close", resolve));
  client.destroy();
  await closed;
});

test("a wrapper that was added between two requests sees the second one's events", async () => {
  using connection = await openRequest();
  const { request, response, socket } = connection;
  new DisconnectSuppressor(request, response).stop();
  const wrapper = mock.fn(socket.emit);
  socket.emit = wrapper;
  const suppressor = new DisconnectSuppressor(request, response);

  socket.emit("custom");
  suppressor.stop();
  assert.deepEqual(wrapper.mock.calls.map((call) => call.arguments), [["custom"]]);
  assert.equal(socket.emit, wrapper);
});

test("a client disconnect is hidden from a connection's second request", async () => {
  using connection = await openRequest();
  const { client, request, response, socket } = connection;
  new DisconnectSuppressor(request, response).stop();
  client.write("order");
  await text(request);
  const suppressor = new DisconnectSuppressor(request, response);

  client.destroy();
  await waitUntil(() => suppressor.isDisconnected);
  assert.equal(socket.writable, true);
  suppressor.stop();
  await waitUntil(() => socket.destroyed);
});

test("a client disconnect is hidden until the suppressor stops", async () => {
  using connection = await openRequest();
  const { client, request, response, socket } = connection;
  client.write("order");
  await text(request);
  const suppressor = new DisconnectSuppressor(request, response);
  let isClosed = false;
  response.on("close", () => isClosed = true);

  client.destroy();
  await waitUntil(() => suppressor.isDisconnected);
  assert.deepEqual([isClosed, response.destroyed, socket.writable], [false, false, true]);
  suppressor.stop();
  await waitUntil(() => isClosed);
});

test("a local destroy can be deferred until the suppressor stops", async () => {
  using connection = await openRequest();
  const { request, response, socket } = connection;
  const suppressor = new DisconnectSuppressor(request, response);
  suppressor.onLocalDestroy = () => true;

  socket.destroy();
  assert.equal(socket.destroyed, false);
  suppressor.stop();
  await waitUntil(() => socket.destroyed);
});

test("_readableState.ended is set before the request emits its end", async () => {
  using connection = await openRequest();
  const { client, request } = connection;
  assert.equal(request._readableState.ended, false);
  client.write("order");
  await peekBody(request, 5, new BodyMemoryBudget(5));
  assert.deepEqual([request._readableState.ended, request.readableEnded], [true, false]);
  assert.equal(await text(request), "order");
});

test("an empty chunked body stays readable if it is peeked in the request event", async (t) => {
  const server = createServer(async (request, response) => {
    await peekBody(request, undefined, new BodyMemoryBudget(0));
    await setImmediate();
    response.end(`readable: ${request.readable}`);
  }).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const client = connect(server.address().port, "127.0.0.1");
  const headers = "host: a\r\nconnection: close\r\ntransfer-encoding: chunked";
  client.write(`POST / HTTP/1.1\r\n${headers}\r\n\r\n0\r\n\r\n`);
  assert.match(await text(client), /readable: true/);
});

test("without _readableState, the end of a body is read from request.complete", () => {
  assert.equal(hasReceivedLastByte({ complete: false }), false);
  assert.equal(hasReceivedLastByte({ complete: true }), true);
});

test("an intercepted response looks sent, but is written only by send()", async () => {
  using connection = await openRequest();
  const { client, request, response } = connection;
  const pending = Promise.withResolvers();
  new ResponseInterceptor(
    response,
    new DisconnectSuppressor(request, response),
    100,
    pending.resolve,
  );

  response.writeHead(201).end("order");
  const { send } = await pending.promise;
  assert.deepEqual([response.headersSent, response.writableEnded], [true, true]);
  assert.equal(response.writableFinished, false);
  send();
  assert.match(String(await once(client, "data")), /^HTTP\/1.1 201 /);
});

test("a write after the response was sent can be ignored", async () => {
  using connection = await openRequest();
  const { response } = connection;
  response.end();
  await once(response, "finish");
  ignoreLateWrites(response);
  assert.equal(response.setHeader("location", "/orders/1").write("order"), false);
});

test("a second response can be captured after the first was sent", async () => {
  using connection = await openRequest();
  const { response } = connection;
  response.writeHead(503).end();
  await once(response, "finish");
  const captured = [];
  const initialHead = { status: 201, statusText: "", headers: [] };
  captureLateWrites(response, initialHead, {
    isTimeout: () => false,
    onTimeoutEnd: assert.fail,
    onEnd: (...args) => captured.push(...args),
    onStream: assert.fail,
  });

  response.setHeader("location", "/orders/1").end("order");
  assert.deepEqual(captured, [{ ...initialHead, headers: [["location", "/orders/1"]] }, "order"]);
});
