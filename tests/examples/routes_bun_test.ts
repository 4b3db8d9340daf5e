import assert from "node:assert/strict";
import { test } from "node:test";
import { assertProtected, startExample } from "./run_example.ts";

test("bun_routes.ts protects each path separately, and its handler has the params", async () => {
  await using server = await startExample("bun_routes.ts");
  for (const order of ["7", "8"]) {
    assert.equal((await assertProtected(`${server.url}orders/${order}/pay`)).order, order);
  }
});
