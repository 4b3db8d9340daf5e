import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { idempotentFetch } from "../../client/mod.ts";

export const JSON_TYPE = { "content-type": "application/json" };
export const respondWith = (status, headers = {}, body = "") => (response) =>
  response.writeHead(status, headers).end(body);
export const BUSY = respondWith(503, { "retry-after": "0" });
export const DONE = respondWith(201, {}, "done");
export const NO_RESPONSE = () => {};
export const DISCONNECT = (response) => response.socket.destroy();

/** Starts a server that calls `responders` in order, repeats the last, and records the requests. */
export async function startScriptedServer(...responders) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const { method, headers } = request;
    requests.push({ method, headers, body: String(await buffer(request)) });
    responders[Math.min(requests.length, responders.length) - 1](response);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}/`;
  const post = (init) => idempotentFetch(url, { method: "POST", ...init });
  const close = () => {
    server.closeAllConnections();
    server.close();
  };
  return { url, requests, post, [Symbol.dispose]: close };
}

export async function readResponse(pending) {
  const response = await pending;
  return [response.status, await response.text()];
}

export const listKeys = ({ requests }) => requests.map(({ headers }) => headers["idempotency-key"]);
