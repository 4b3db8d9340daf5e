import assert from "node:assert/strict";
import { test } from "node:test";
import { assertProtected, compileNestExample, startExample } from "./run_example.ts";

test("the NestJS example protects its orders", async () => {
  using compiled = await compileNestExample("nestjs");
  await using server = await startExample(compiled.path);
  const { item, attempt } = await assertProtected(`${server.url}orders`);
  assert.deepEqual({ item, attempt }, { item: "book", attempt: 1 });
});
