import assert from "node:assert/strict";
import { mock, test } from "node:test";
import { withIdempotency } from "../../mod.ts";
import { createRequest } from "./client.ts";
import { createOptions } from "./fixtures.ts";

test("concurrent requests complete while an application's test has mocked the timers", async () => {
  const handler = withIdempotency(() => new Response("Paid"), createOptions());
  mock.timers.enable();
  try {
    const pending = ["a", "b"].map((key) =>
      handler(createRequest({ key, headers: { "content-length": "2" } }))
    );
    for (const response of await Promise.all(pending)) assert.equal(await response.text(), "Paid");
  } finally {
    mock.timers.reset();
  }
});
