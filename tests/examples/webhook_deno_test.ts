import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { test } from "node:test";
import { startExample } from "./run_example.ts";

const PAID = { id: "evt_1", type: "paid", order: "7" };

async function startReceiver() {
  const server = await startExample("webhook.ts", { WEBHOOK_SECRET: "s3cret" });
  async function deliverEvent(event, { secret = "s3cret", method = "POST", path = "" } = {}) {
    // The indentation ensures that only the raw bytes match the signature.
    const body = typeof event === "string" ? event : JSON.stringify(event, null, 3);
    const headers = { "X-Signature": createHmac("sha256", secret).update(body).digest("hex") };
    const response = await fetch(server.url + path, { method, headers, body });
    await response.bytes();
    return response.status;
  }
  const stopAndListApplied = async () => (await server.stop()).stdout.trim().split("\n").slice(1);
  return { ...server, deliverEvent, stopAndListApplied };
}

test("a redelivery whose body differs is accepted, and not applied", async () => {
  await using receiver = await startReceiver();
  assert.equal(await receiver.deliverEvent({ ...PAID, delivery: 1 }), 204);
  assert.equal(await receiver.deliverEvent({ ...PAID, delivery: 2 }), 204);
  assert.equal(await receiver.deliverEvent(PAID, { path: "other" }), 404);
  assert.deepEqual(await receiver.stopAndListApplied(), ["Order 7 is paid"]);
});

test("an invalid delivery neither consumes an id nor gets a replay", async () => {
  await using receiver = await startReceiver();
  const wrongSecret = { secret: "wrong" };
  assert.equal(await receiver.deliverEvent({ ...PAID, order: "8" }, wrongSecret), 401);
  const wrongMethod = { ...wrongSecret, method: "PUT" };
  assert.equal(await receiver.deliverEvent({ ...PAID, order: "9" }, wrongMethod), 405);
  assert.equal(await receiver.deliverEvent("not JSON"), 400);
  assert.equal(await receiver.deliverEvent({ type: "paid" }), 400);
  assert.equal(await receiver.deliverEvent(PAID), 204);
  assert.equal(await receiver.deliverEvent(PAID, wrongSecret), 401);
  assert.deepEqual(await receiver.stopAndListApplied(), ["Order 7 is paid"]);
});

test("the sender's retry runs again after a failure", async () => {
  await using receiver = await startReceiver();
  const refund = { id: "evt_2", type: "refunded", order: "7" };
  const statuses = [];
  for (const event of [refund, PAID, refund, refund]) {
    statuses.push(await receiver.deliverEvent(event));
  }
  assert.deepEqual(statuses, [503, 204, 204, 204]);
  assert.deepEqual(await receiver.stopAndListApplied(), ["Order 7 is paid", "Order 7 is refunded"]);
});
