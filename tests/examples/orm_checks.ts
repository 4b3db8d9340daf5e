import assert from "node:assert/strict";
import { createNamespace, sql } from "../support/stores.ts";
import { assertProtected, postOrder, startExample } from "./run_example.ts";

/** Asserts the behaviour that the ORM examples share. */
export async function assertOrmExample(name) {
  await using namespace = createNamespace("postgres");
  const { schema } = namespace.options;
  await using server = await startExample(name, { DATABASE_URL: namespace.url, SCHEMA: schema });
  await assertProtected(server.url);
  assert.equal((await postOrder(server.url, { key: "2", item: "unicorn" })).status, 400);
  assert.equal((await postOrder(server.url, { key: "2", item: "horse" })).status, 422);
  assert.equal((await postOrder(server.url, { key: "3", item: "horse" })).status, 201);
  assert.equal((await postOrder(server.url, { key: "4", item: "flaky" })).status, 502);
  const resumed = await postOrder(server.url, { key: "4", item: "flaky" });
  assert.deepEqual([resumed.status, resumed.replayed], [201, false]);

  const rows = await sql(`select item, charge from ${schema}.orders order by id`);
  assert.deepEqual(rows.map(({ item }) => item), ["book", "book", "horse", "flaky"]);
  assert.equal(rows[3].charge, resumed.body.charge);
}
