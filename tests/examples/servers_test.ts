import assert from "node:assert/strict";
import { test } from "node:test";
import { assertProtected, startExample } from "./run_example.ts";

const DENO_PERMISSIONS = {
  "context.ts": ["net", "env"],
  "hono.ts": ["net", "env"],
  "elysia.ts": ["net", "env"],
  "express.ts": ["net", "env", "read", "sys"],
  "fastify.ts": ["net", "env", "read", "sys"],
};

for (const [name, permissions] of Object.entries(DENO_PERMISSIONS)) {
  test(`${name} protects its orders, and its handler has the body and the operation`, async () => {
    await using server = await startExample(name, {}, permissions);
    const { item, attempt } = await assertProtected(`${server.url}orders`);
    assert.deepEqual({ item, attempt }, { item: "book", attempt: 1 });
  });
}
