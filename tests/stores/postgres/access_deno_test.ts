// A database whose default privileges grant new objects to the roles of a data API.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openStore } from "../../../stores/open.ts";
import { runCliJson } from "../../cli/run_cli.ts";
import { loadRelease } from "../../support/release.ts";
import { startPostgres } from "../../support/servers/mod.ts";
import { createUniqueName, sql } from "../../support/stores.ts";
import { roundTrip } from "../helpers.ts";

const server = await startPostgres();
after(() => server.stop());
const getRoleUrl = (username) => Object.assign(new URL(server.url), { username }).href;
const runSql = (text, role = "postgres") => sql(text, [], getRoleUrl(role));

const OTHER_ROLES = ["anon", "authenticated", "reporting"];
for (const role of [...OTHER_ROLES, "migrator", "app"]) await runSql(`create role ${role} login`);

async function createExposedSchema() {
  const schema = createUniqueName();
  await runSql(`create schema ${schema} authorization migrator;
    grant usage on schema ${schema} to public;
    alter default privileges for role migrator in schema ${schema}
      grant all on tables to anon, authenticated, public;
    alter default privileges for role migrator in schema ${schema}
      grant all on functions to anon, authenticated, public`);
  const table = `${schema}.oncekey_records`;
  return {
    schema,
    table,
    migrate: async (open = openStore) => (await open(getRoleUrl("migrator"), { schema })).close(),
    grantToApp: () => runSql(`grant select, insert, update, delete on ${table} to app`, "migrator"),
    async listProblems(role) {
      const { findings } = await runCliJson([
        "doctor",
        "--store",
        getRoleUrl(role),
        "--schema",
        schema,
      ]);
      return findings.filter(({ verdict, check }) => verdict !== "ok" && check !== "latency")
        .map(({ verdict, check, detail }) => `${verdict} ${check}: ${detail}`).join("\n");
    },
  };
}

async function assertOnlyApplicationHasAccess({ schema, table }) {
  for (const role of ["migrator", "app"]) {
    await using store = await openStore(getRoleUrl(role), { schema });
    await roundTrip(store);
  }
  const statements = [
    `select result from ${table}`,
    `update ${table} set result = ''`,
    `select ${table}_swap_many_v3('00', ',', 1)`,
    `select ${table}_claim_v3('a', '', '', '', '', '1 s', '1 s')`,
    `select ${table}_complete_v3('a', '', '', '', '', '', 1, '1 s')`,
    `select ${table}_lock_v3('a', '', '', '', 1, 1, true)`,
  ];
  for (const role of OTHER_ROLES) {
    for (const text of statements) await assert.rejects(runSql(text, role), /permission denied/);
  }
}

test("the application has access to a new table, and the data API has none", async () => {
  const namespace = await createExposedSchema();
  await namespace.migrate();
  await namespace.grantToApp();
  await assertOnlyApplicationHasAccess(namespace);
});

test("migrating a table of 0.1 revokes the data API's access, even if functions are private", async () => {
  const namespace = await createExposedSchema();
  await namespace.migrate((await loadRelease()).openStore);
  await namespace.grantToApp();
  await runSql(`select result from ${namespace.table}`, "anon");
  await runSql(
    "alter default privileges for role migrator revoke execute on functions from public",
  );
  await runSql(`alter default privileges for role migrator in schema ${namespace.schema}
    revoke all on functions from public`);
  await namespace.migrate();
  await assertOnlyApplicationHasAccess(namespace);
});

test("doctor names the other roles that can read or write", async () => {
  const namespace = await createExposedSchema();
  await namespace.migrate();
  await namespace.grantToApp();
  assert.equal(await namespace.listProblems("app"), "");
  await runSql(`grant select (result) on ${namespace.table} to reporting`);
  assert.match(await namespace.listProblems("app"), /^warn access: .*: reporting$/);
  await runSql(`grant delete on ${namespace.table} to anon`);
  assert.match(await namespace.listProblems("app"), /^fail access: .*: anon, reporting$/);
  await runSql(`grant select on ${namespace.table} to public`);
  assert.match(await namespace.listProblems("app"), /^fail access: .*: public$/);
});

test("doctor reports row security that restricts the application", async () => {
  const namespace = await createExposedSchema();
  await namespace.migrate();
  await namespace.grantToApp();
  await runSql(`alter table ${namespace.table} enable row level security`);
  assert.match(await namespace.listProblems("app"), /^fail writes: Row security/);
  assert.match(await namespace.listProblems("migrator"), /warn access: Row security/);
  await runSql(`create policy reading on ${namespace.table} for select to app using (true)`);
  assert.match(await namespace.listProblems("app"), /^fail writes: Row security/);
  await runSql(`create policy everything on ${namespace.table} to app using (true)`);
  assert.equal(await namespace.listProblems("app"), "");
});

test("openStore rejects a read-only session", async () => {
  const namespace = await createExposedSchema();
  await namespace.migrate();
  await runSql(`create role reader login in role migrator;
    alter role reader set default_transaction_read_only = on`);
  const expected = { code: "misconfigured", message: /read-only.*primary/ };
  await assert.rejects(openStore(getRoleUrl("reader"), { schema: namespace.schema }), expected);
});

test("openStore rejects a role that lacks a privilege on the table", async () => {
  const namespace = await createExposedSchema();
  await namespace.migrate();
  await runSql(`grant select, delete on ${namespace.table} to app`);
  const expected = { code: "misconfigured", message: /lacks privileges.*: insert, update/ };
  await assert.rejects(openStore(getRoleUrl("app"), { schema: namespace.schema }), expected);
});
