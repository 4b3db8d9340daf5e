import assert from "node:assert/strict";
import { test } from "node:test";
import { assertProtected, startExample } from "./run_example.ts";

const origin = "https://shop.example";

test("cors.ts allows the key, and exposes the headers of rejections and replays", async () => {
  await using server = await startExample("cors.ts");
  const url = `${server.url}orders`;
  await assertProtected(url);
  const preflight = await fetch(url, {
    method: "OPTIONS",
    headers: { origin, "access-control-request-method": "POST" },
  });
  assert.match(preflight.headers.get("access-control-allow-headers"), /Idempotency-Key/);

  const headers = { origin, "authorization": "Bearer alice-token", "idempotency-key": "cors" };
  const results = [];
  for (const body of ["first", "first", "other"]) {
    const response = await fetch(url, { method: "POST", headers, body });
    await response.text();
    results.push([response.status, response.headers.has("idempotent-replayed")]);
    assert.equal(response.headers.get("access-control-allow-origin"), origin);
    const exposed = response.headers.get("access-control-expose-headers");
    assert.deepEqual(exposed.split(/, ?/), ["Idempotent-Replayed", "Retry-After"]);
  }
  assert.deepEqual(results, [[201, false], [201, true], [422, false]]);
});
