import assert from "node:assert/strict";
import type { Handler } from "../http/rivals.ts";

/** Calls `handler` with an order under `key`, or under a new key, and reads the response. */
export async function postOrder(
  handler: Handler,
  key: string = crypto.randomUUID(),
): Promise<void> {
  const headers = {
    "idempotency-key": key,
    "content-type": "application/json",
    "x-user": "user-7",
  };
  const init = { method: "POST", headers, body: '{"item":"book"}' };
  const response = await handler(new Request("http://localhost/orders", init));
  await response.arrayBuffer();
  assert.equal(response.status, 201);
}
