// A fetch handler on a real socket, served as an application on the runtime under test would.

import { createServer } from "node:http";
import net from "node:net";
import { THIS_RUNTIME } from "./runtime.ts";

const HOST = "127.0.0.1";
const honoServer = THIS_RUNTIME === "node" ? await import("@hono/node-server") : undefined;

const NativeResponse = Response;
let keepsNativeResponse = false;

/**
 * On Node, the first server substitutes @hono/node-server's own classes for `Request` and `Response`.
 * After this call, it does so for `Request` alone.
 */
export function keepNativeResponse() {
  keepsNativeResponse = true;
}

/** Serves `handler` on a loopback port. A throw becomes a 599, to distinguish it from any rejection. */
export function serve(handler) {
  const listen = { deno: listenOnDeno, bun: listenOnBun, node: listenOnNode }[THIS_RUNTIME];
  const { port, stop } = listen(handler);
  return { url: `http://${HOST}:${port}`, port, [Symbol.dispose]: () => void stop() };
}

function onError(error) {
  return new Response(`thrown: ${error.message}`, { status: 599 });
}

function listenOnDeno(handler) {
  const abort = new AbortController();
  const options = { hostname: HOST, port: 0, onListen() {}, onError, signal: abort.signal };
  return { port: Deno.serve(options, handler).addr.port, stop: () => abort.abort() };
}

function listenOnBun(fetch) {
  const server = Bun.serve({ hostname: HOST, port: 0, fetch, error: onError, idleTimeout: 60 });
  return { port: server.port, stop: () => server.stop(true) };
}

function listenOnNode(handler) {
  const server = createServer(honoServer.getRequestListener(handler, { errorHandler: onError }));
  if (keepsNativeResponse) Object.defineProperty(globalThis, "Response", { value: NativeResponse });
  // Given a host, `listen` would bind only later, and leave the port unknown.
  server.listen(new net.BoundSocket({ host: HOST, port: 0 }));
  return { port: server.address().port, stop: () => server.close().closeAllConnections() };
}
