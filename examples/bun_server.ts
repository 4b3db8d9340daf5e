// An orders API on Bun. PORT and ONCEKEY_STORE (a store's URL) are optional.
//
//   bun examples/bun_server.ts
//
// Send this twice, then once more with another item:
//
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import process from "node:process";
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

const store = await openStore(process.env.ONCEKEY_STORE ?? "memory:");

const server = Bun.serve({
  hostname: "127.0.0.1",
  port: Number(process.env.PORT ?? 8000),
  // By default Bun closes a connection that is idle for 10 seconds, even while the handler runs.
  idleTimeout: 60,
  fetch: withIdempotency(createOrder, { store, scope: authenticate }),
});
console.log(`Listening on ${server.url}`);

async function shutDown(): Promise<void> {
  await server.stop();
  // A handler whose client has disconnected is still running, and its outcome must be recorded.
  const drained = await drain(store);
  await store.close();
  process.exit(drained ? 0 : 1);
}

process.once("SIGINT", shutDown).once("SIGTERM", shutDown);
