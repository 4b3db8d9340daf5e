// The examples of release 0.2, unchanged, against the current source. Bun runs all of them except
// deno_server.ts, and prisma/, which needs a generated client.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { readText, REPLAYED, startTestServer } from "../support/http.ts";
import { extractExamples } from "../support/release.ts";
import { createDatabase, postCart } from "./checkout/environment.ts";
import { compileNestExample, postOrder, runExample, startExample } from "./run_example.ts";

const directory = await extractExamples("0.2");

async function assertReplays(post) {
  const first = await post();
  assert.deepEqual([first.status, first.replayed], [201, false]);
  assert.deepEqual(await post(), { ...first, replayed: true });
}

async function assertServerReplays(path, variables) {
  await using server = await startExample(path, variables);
  const route = path.endsWith("bun_routes.ts") ? "orders/7/pay" : "orders";
  await assertReplays(() => postOrder(server.url + route));
}

const SERVERS = [
  "bun_server",
  "bun_routes",
  "context",
  "cors",
  "elysia",
  "express",
  "fastify",
  "hono",
];

for (const name of SERVERS) {
  test(`${name}.ts replays`, () => assertServerReplays(join(directory, `${name}.ts`)));
}

test("nestjs/ replays", async () => {
  using compiled = await compileNestExample(join(directory, "nestjs"));
  await assertServerReplays(compiled.path);
});

for (const name of ["drizzle.ts", "kysely.ts"]) {
  test(`${name} replays`, async () => {
    await using database = await createDatabase();
    await assertServerReplays(join(directory, name), { DATABASE_URL: database.url });
  });
}

test("checkout.ts replays", async () => {
  await using database = await createDatabase();
  await using provider = await startExample(join(directory, "checkout_provider.ts"));
  const variables = { DATABASE_URL: database.url, PROVIDER_URL: provider.url };
  await using server = await startExample(join(directory, "checkout.ts"), variables);
  const cart = { product: "book", card: "tok_visa", email: "alice@example.com" };
  await assertReplays(() => postCart(server.url, "k", cart));
});

test("webhook.ts replays", async () => {
  await using server = await startExample(join(directory, "webhook.ts"), { WEBHOOK_SECRET: "s" });
  const body = '{"id":"evt_1","type":"paid","order":"7"}';
  const headers = { "X-Signature": createHmac("sha256", "s").update(body).digest("hex") };
  await readText(fetch(server.url, { method: "POST", headers, body }));
  await readText(fetch(server.url, { method: "POST", headers, body }), REPLAYED);
});

test("custom_store.ts replays", async () => {
  const { SqlStore } = await import(join(directory, "custom_store.ts"));
  using server = startTestServer(undefined, { store: new SqlStore(new DatabaseSync(":memory:")) });
  assert.equal(await readText(server.post()), await readText(server.post(), REPLAYED));
});

const EXPECTED_OUTPUTS = {
  "queue.ts": /^m1: acknowledged.*^m1: acknowledged/ms,
  "telemetry.ts": /^request 2 > idempotency replayed$/m,
  "demo.ts": /orders: 1, charges: 1, receipts: 1\n$/,
};

for (const [name, expectedOutput] of Object.entries(EXPECTED_OUTPUTS)) {
  test(`${name} succeeds`, async () => {
    assert.match(await runExample(join(directory, name)), expectedOutput);
  });
}
