// An orders API on Deno. PORT and ONCEKEY_STORE (a store's URL) are optional.
//
//   deno run --allow-net --allow-env examples/deno_server.ts
//
// Send this twice, then once more with another item:
//
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'
//
// An sqlite: store also needs --allow-read and --allow-write.

import { setTimeout as sleep } from "node:timers/promises";
import { drain, withIdempotency } from "@oncekey/idempotency";
import { openStore } from "@oncekey/idempotency/open";
import { authenticate } from "./support/auth.ts";

async function createOrder(request: Request): Promise<Response> {
  const { pathname } = new URL(request.url);
  if (request.method !== "POST" || pathname !== "/orders") {
    return new Response(null, { status: 404 });
  }
  const { item } = await request.json().catch(() => null) ?? {};
  if (typeof item !== "string") {
    return Response.json({ error: "item must be a string" }, { status: 400 });
  }

  console.log(`Charging ${authenticate(request)}`);
  await sleep(500);
  return Response.json({ id: crypto.randomUUID(), item }, { status: 201 });
}

const store = await openStore(Deno.env.get("ONCEKEY_STORE") ?? "memory:");

const server = Deno.serve({
  hostname: "127.0.0.1",
  port: Number(Deno.env.get("PORT") ?? 8000),
  onListen: ({ hostname, port }) => console.log(`Listening on http://${hostname}:${port}/`),
}, withIdempotency(createOrder, { store, scope: authenticate }));

async function shutDown(): Promise<void> {
  await server.shutdown();
  // A handler whose client has disconnected is still running, and its outcome must be recorded.
  const drained = await drain(store);
  await store.close();
  Deno.exit(drained ? 0 : 1);
}

Deno.addSignalListener("SIGINT", shutDown);
Deno.addSignalListener("SIGTERM", shutDown);
