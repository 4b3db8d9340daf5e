// The service that demo.ts kills. Its steps need no transaction, so it runs on any store.
// For an application, start from checkout.ts instead.

import { randomInt } from "node:crypto";
import process from "node:process";
import { operationOf, withIdempotency } from "@oncekey/idempotency";
import { openStore } from "@oncekey/idempotency/open";
import { authenticate } from "./auth.ts";
import { serve } from "./serve.ts";
import type { Charge } from "../checkout_provider.ts";

const [storeUrl, providerUrl] = process.argv.slice(2);

async function callProvider(path: string, json: object, headers = {}): Promise<Response> {
  const body = JSON.stringify(json);
  const response = await fetch(`${providerUrl}${path}`, { method: "POST", headers, body });
  if (!response.ok) throw new Error(`The provider responded with ${response.status}`);
  return response;
}

async function checkOut(request: Request): Promise<Response> {
  const { step } = operationOf(request)!;

  const order = await step("order", () => {
    console.log("writes the order");
    return { order: randomInt(1000, 10_000), amount: 1900 };
  });

  const charge = await step("charge", async ({ id }) => {
    console.log(`charges the card under the step's id, ${id}`);
    const parameters = { ...order, card: "tok_visa" };
    const response = await callProvider("charges", parameters, { "Idempotency-Key": id });
    return await response.json() as Charge;
  });

  await step("receipt", async () => {
    console.log("sends the receipt");
    await callProvider("receipts", { ...order, to: "alice@example.com" });
  }, { onAbandoned: "refuse" }).catch(console.error);

  return Response.json({ ...order, charge: charge.status }, { status: 201 });
}

const store = await openStore(storeUrl, { allowDataLoss: true });
// With the default lease, the retry would wait 45 seconds for the dead process's key.
const options = { store, scope: authenticate, leaseMs: 1000, retentionMs: 600_000 };
console.log(serve(withIdempotency(checkOut, options)).url);
