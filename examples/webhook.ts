// A webhook receiver that applies each event once, however often it is delivered.
//
//   WEBHOOK_SECRET=s3cret deno run --allow-net --allow-env examples/webhook.ts      (or bun)
//
//   body='{"id":"evt_1","type":"paid","order":"7"}'
//   signature=$(printf %s "$body" | openssl dgst -sha256 -hmac s3cret -r | cut -c -64)
//   curl -i http://127.0.0.1:8000/ -H "X-Signature: $signature" --json "$body"

import { Buffer } from "node:buffer";
import { createHmac, timingSafeEqual } from "node:crypto";
import process from "node:process";
import { MemoryStore, withIdempotency } from "@oncekey/idempotency";
import { listen } from "./support/serve.ts";

const secret = process.env.WEBHOOK_SECRET ?? "";
if (!secret) throw new Error("Set WEBHOOK_SECRET");

/** Runs before the key is reserved, so a forgery can neither consume an id nor get a replay. */
function readVerifiedEventId(request: Request, body: Uint8Array): string | undefined | Response {
  const actual = Buffer.from(request.headers.get("x-signature") ?? "", "hex");
  const expected = createHmac("sha256", secret).update(body).digest();
  if (actual.length !== expected.length || !timingSafeEqual(actual, expected)) {
    return new Response("Bad signature", { status: 401 });
  }
  try {
    return JSON.parse(new TextDecoder().decode(body)).id;
  } catch {
    return new Response("Not an event", { status: 400 });
  }
}

const paidOrders = new Set<string>();

async function applyEvent(request: Request): Promise<Response> {
  const { type, order } = await request.json();
  // Events come in any order. The sender will deliver this one again.
  if (type === "refunded" && !paidOrders.has(order)) {
    return new Response("Too early", { status: 503 });
  }
  if (type === "paid") paidOrders.add(order);
  console.log(`Order ${order} is ${type}`);
  return new Response(null, { status: 204 });
}

const receiveEvent = withIdempotency(applyEvent, {
  store: new MemoryStore(),
  scope: () => "payment-provider",
  key: readVerifiedEventId,
  // A redelivery may differ, for example in its attempt count, so nothing is compared.
  fingerprint: () => "",
  // The sender retries after a failure, and that retry has to run. `undefined` leaves statuses such
  // as 429 to the default, which also releases the key.
  retryable: (outcome) => outcome instanceof Error || outcome.status >= 500 ? true : undefined,
  // Longer than the sender's retry period.
  retentionMs: 7 * 24 * 3_600_000,
});

// Another method would skip `key`, and so the signature. On another path, an event would be new.
listen((request) => {
  if (new URL(request.url).pathname !== "/") return new Response(null, { status: 404 });
  return request.method === "POST" ? receiveEvent(request) : new Response(null, { status: 405 });
});
