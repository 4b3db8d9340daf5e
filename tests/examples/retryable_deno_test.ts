import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { startTestServer } from "../support/http.ts";
import { ROOT } from "../support/runtime.ts";

const FILES = [
  "docs/errors.md",
  "docs/recipes.md",
  "examples/checkout.ts",
  "examples/drizzle.ts",
  "examples/webhook.ts",
];

for (const file of FILES) {
  test(`the retryable of ${file} releases the key after a throw and after a 429`, async () => {
    const text = readFileSync(join(ROOT, file), "utf8");
    const [, expression] = /retryable: \(outcome\) =>\s+([^`,]+)/.exec(text)!;
    const retryable = new Function("outcome", `return ${expression}`);
    using server = startTestServer((_request, { attempt }) => {
      if (attempt === 1) throw new Error("No connection");
      return new Response(null, { status: attempt === 2 ? 429 : 201 });
    }, { retryable });

    for (const status of [599, 429, 201]) {
      const response = await server.post();
      await response.text();
      assert.equal(response.status, status);
    }
  });
}
