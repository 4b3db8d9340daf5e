// Lets an example run on every runtime. An application calls its runtime's server directly.

import { createServer } from "node:http";
import net, { type AddressInfo } from "node:net";
import process from "node:process";

export type Handler = (request: Request) => Response | Promise<Response>;

export interface Server {
  url: string;
  stop(): Promise<void>;
}

// A project has the types of one runtime, and this file must type-check with each.
const { Deno, Bun } = Object(globalThis);
const honoServer = Deno || Bun ? undefined : await import("@hono/node-server");

/** Serves on loopback. Port 0 selects a free port. */
export function serve(fetch: Handler, port = 0): Server {
  const hostname = "127.0.0.1";
  if (Deno) {
    const server = Deno.serve({ hostname, port, onListen() {} }, fetch);
    return { url: `http://${hostname}:${server.addr.port}/`, stop: () => server.shutdown() };
  }
  if (Bun) {
    const server = Bun.serve({ hostname, port, fetch });
    return { url: `http://${hostname}:${server.port}/`, stop: () => server.stop() };
  }
  // `BoundSocket` (Node 26) makes the port available synchronously.
  const socket = new (Object(net).BoundSocket)({ host: hostname, port });
  const server = createServer(honoServer!.getRequestListener(fetch)).listen(socket);
  const url = `http://${hostname}:${(server.address() as AddressInfo).port}/`;
  return { url, stop: () => server[Symbol.asyncDispose]() };
}

/** Serves on `PORT`, and prints the URL. */
export function listen(fetch: Handler): Server {
  const server = serve(fetch, Number(process.env.PORT ?? 8000));
  console.log(`Listening on ${server.url}`);
  return server;
}
