// An application for Node, which node.ts compiles against the installed package. It sends itself a
// request twice through each wrapper, and prints the responses.

import { once } from "node:events";
import type { AddressInfo } from "node:net";
import process from "node:process";
import { serve } from "@hono/node-server";
import { drain, operationOf, withIdempotency } from "@oncekey/idempotency";
import { idempotency } from "@oncekey/idempotency/hono";
import { openStore } from "@oncekey/idempotency/open";
import { Hono } from "hono";

const store = await openStore(process.argv[2], { schema: "oncekey_node" });
const options = { store, scope: () => "ada", encryption: { keys: [btoa("k".repeat(32))] } };
let runs = 0;

async function handler(request: Request): Promise<Response> {
  const order = await operationOf(request)!.step("order", () => request.json());
  // Binary bodies are stored in another encoding than text.
  const body = Uint8Array.of(0xff, ++runs, JSON.stringify(order).length);
  return new Response(body, { status: 201 });
}

const plain = withIdempotency(handler, options);
const hono = new Hono().use(idempotency(options)).post("/", (c) => handler(c.req.raw));

async function sendTwice(url: string, send: (request: Request) => Promise<Response>) {
  const headers = { "idempotency-key": crypto.randomUUID(), "content-type": "application/json" };
  for (const _ of ["first", "retry"]) {
    const response = await send(new Request(url, { method: "POST", headers, body: "[1]" }));
    const body = [...new Uint8Array(await response.arrayBuffer())];
    console.log(response.status, response.headers.get("idempotent-replayed"), body.join());
  }
}

// Node's own `Request` and `Response` come first, since the server replaces them permanently.
await sendTwice("http://127.0.0.1/", plain);
for (const app of [{ fetch: plain }, hono]) {
  const server = serve({ fetch: app.fetch, hostname: "127.0.0.1", port: 0 });
  await once(server, "listening");
  await sendTwice(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`, fetch);
  server.close();
}
await drain(store);
await store.close();
