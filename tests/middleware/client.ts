// HTTP clients for the servers that the middleware tests start, and assertions on their responses.

import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { connect } from "node:net";
import { buffer } from "node:stream/consumers";
import { createRequestInit, readText, REPLAYED } from "../support/http.ts";

export function postOrder(server, { path = "/orders", ...options } = {}) {
  return fetch(server.url + path, createRequestInit(options));
}

/** A request for a handler that is called without a server. */
export function createRequest(options) {
  return new Request("http://localhost/orders", createRequestInit(options));
}

/** Asserts the response's status and whether it is a replay, and resolves with its text. */
export async function assertStatus(pendingResponse, status, { replayed = false } = {}) {
  const response = await pendingResponse;
  const text = await response.text();
  assert.equal(response.status, status, text);
  assert.equal(response.headers.get("idempotent-replayed"), replayed ? "true" : null);
  return text;
}

/** Sends a request twice, asserts that the second response replays the first, and returns its text. */
export async function assertReplayed(server, options) {
  const text = await readText(postOrder(server, options));
  assert.equal(await readText(postOrder(server, options), REPLAYED), text);
  return text;
}

/**
 * Unlike `fetch`, this neither decompresses the response nor merges its headers. They are sorted by
 * name, and those with the same name keep their order. An array in `body` is sent as chunks.
 */
export async function sendRaw(
  port,
  { method = "POST", path = "/orders", headers = {}, body } = {},
) {
  const isChunked = Array.isArray(body);
  const outgoing = request({
    host: "127.0.0.1",
    port,
    agent: false,
    method,
    path,
    headers: {
      "idempotency-key": "k",
      "x-user": "ada",
      ...isChunked ? { "transfer-encoding": "chunked" } : {},
      ...headers,
    },
  });
  for (const chunk of isChunked ? body : []) outgoing.write(chunk);
  outgoing.end(isChunked ? undefined : body);

  const [incoming] = await once(outgoing, "response");
  const pairs = [];
  for (let index = 0; index < incoming.rawHeaders.length; index += 2) {
    pairs.push([incoming.rawHeaders[index].toLowerCase(), incoming.rawHeaders[index + 1]]);
  }
  return {
    status: incoming.statusCode,
    statusText: incoming.statusMessage,
    headers: pairs.sort(([a], [b]) => a.localeCompare(b)),
    body: await buffer(incoming),
  };
}

/** The first value of a header in a response from `sendRaw`. */
export function findHeader(response, name) {
  return response.headers.find(([headerName]) => headerName === name)?.[1];
}

/** Opens a socket and sends the start of a POST. `remainder` continues after its first headers. */
export function openRequestSocket(server, remainder) {
  const socket = connect(server.port, "127.0.0.1").on("error", () => {});
  socket.write(`POST /orders HTTP/1.1\r\nhost: a\r\nidempotency-key: k\r\n${remainder}`);
  return socket;
}

/**
 * Sends the same request as `postOrder` on its own socket. `disconnect` resolves once the server has
 * responded on a later connection, which shows that it has processed the disconnect.
 */
export function startRequest(server, body = "{}") {
  const socket = openRequestSocket(
    server,
    `content-type: application/json\r\ncontent-length: ${body.length}\r\n\r\n${body}`,
  );
  async function disconnect() {
    await once(socket.destroy(), "close");
    const probe = connect(server.port, "127.0.0.1");
    probe.write("GET /probe HTTP/1.1\r\nhost: a\r\n\r\n");
    await once(probe, "data");
    probe.destroy();
  }
  return { socket, disconnect };
}
