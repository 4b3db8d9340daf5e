import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { PostgresStore } from "../../stores/postgres/mod.ts";
import { createClaim, roundTrip } from "../stores/helpers.ts";
import { readOutput } from "../support/command.ts";
import { findProgram } from "../support/servers/mod.ts";
import { createNamespace, mysql, POSTGRES_URL, sql } from "../support/stores.ts";
import { executeSql } from "./execute_sql.ts";
import { assertCliError, getStoreFlags, runCli, runCliJson } from "./run_cli.ts";

const ID = "a".repeat(64);

/** Asserts that the commands which must not create a table all fail with `expectedMessage`. */
async function assertCommandsFail(namespace, expectedMessage) {
  const flags = getStoreFlags(namespace);
  for (const command of [["inspect", ID], ["forget", ID], ["purge"]]) {
    assertCliError(await runCli([...command, ...flags]), expectedMessage);
  }
  const { code, stdout } = await runCli(["doctor", ...flags]);
  assert.equal(code, 1);
  assert.match(stdout, expectedMessage);
}

/** Runs the output of `migrate --print` twice in a database's own client. */
async function runPrintedSql(flags, clientName, clientArgs) {
  const { stdout } = await runCli(["migrate", "--print", ...flags]);
  const client = spawn(await findProgram(clientName), clientArgs);
  client.stdin.end(stdout.repeat(2));
  await readOutput(client);
}

const getSqlitePath = ({ url }) => url.slice("sqlite:".length);

for (const kind of ["sqlite", "redis", "postgres", "mysql"]) {
  test(`migrate prepares ${kind}, and a second run changes nothing`, async () => {
    await using namespace = createNamespace(kind);
    const flags = getStoreFlags(namespace);
    for (const expectedChanged of [kind !== "redis", false]) {
      const { code, changed } = await runCliJson(["migrate", ...flags]);
      assert.deepEqual({ code, changed }, { code: 0, changed: expectedChanged });
    }
    assert.equal((await runCliJson(["inspect", ID, ...flags])).outcome, "absent");
  });
}

test("the SQL of --print, run in psql, creates a table that needs no further DDL", async () => {
  await using namespace = createNamespace("postgres");
  const names = { schema: namespace.options.schema, table: "My-keys" };
  const flags = ["--schema", names.schema, "--table", names.table];
  await runPrintedSql(flags, "psql", ["-X", "-v", "ON_ERROR_STOP=1", POSTGRES_URL]);

  const store = new PostgresStore((text, params) => {
    assert.match(text, /^select /);
    return sql(text, params);
  }, { ...names, autoPurge: false });
  assert.equal((await store.reserve(createClaim())).state, "running");
});

test("the SQL of --print, run in the mysql client, creates a table that is current", async () => {
  await using namespace = createNamespace("mysql");
  const flags = [...getStoreFlags(namespace), "--table", "My-keys"];
  const { hostname, port, username, password } = new URL(namespace.url);
  await runPrintedSql(flags, "mariadb", [
    ...["--no-defaults", "--protocol=tcp", `--host=${hostname}`, `--port=${port}`],
    ...[`--user=${username}`, `--password=${decodeURIComponent(password)}`],
  ]);
  assert.equal((await runCliJson(["migrate", ...flags])).changed, false);
  await roundTrip(await namespace.open({ table: "My-keys" }));
});

test("other commands do not create a missing Postgres schema", async () => {
  await using namespace = createNamespace("postgres");
  await assertCommandsFail(namespace, /no such table/);
  const { schema } = namespace.options;
  assert.deepEqual(await sql("select from pg_namespace where nspname = $1", [schema]), []);
});

test("other commands do not create a missing MySQL database", async () => {
  await using namespace = createNamespace("mysql");
  await assertCommandsFail(namespace, /no such table/);
  assert.deepEqual(await mysql("show databases like ?", [namespace.options.schema]), []);
});

test("other commands do not create a missing SQLite file", async () => {
  await using namespace = createNamespace("sqlite");
  await assertCommandsFail(namespace, /no such file/);
  assert.equal(existsSync(getSqlitePath(namespace)), false);
});

test("other commands do not modify an unrelated SQLite database", async () => {
  await using namespace = createNamespace("sqlite");
  await executeSql(namespace, "create table orders (id)");
  const original = readFileSync(getSqlitePath(namespace));
  await assertCommandsFail(namespace, /no table of records/);
  assert.ok(original.equals(readFileSync(getSqlitePath(namespace))));
});

test("purge does not delete from an unrelated Postgres table", async () => {
  await using namespace = createNamespace("postgres");
  const { schema } = namespace.options;
  await sql(`create schema ${schema};
    create table ${schema}.logins as select now() - interval '1 day' as expires_at`);
  const result = await runCli(["purge", "--table", "logins", ...getStoreFlags(namespace)]);
  assertCliError(result, /has not been migrated/);
  assert.equal((await sql(`select from ${schema}.logins`)).length, 1);
});

test("only migrate updates an SQLite file of version 1", async () => {
  await using namespace = createNamespace("sqlite");
  const flags = getStoreFlags(namespace);
  const schemaUrl = new URL("../golden/sqlite_v1.sql", import.meta.url);
  await executeSql(namespace, readFileSync(schemaUrl, "utf8"));
  const original = readFileSync(getSqlitePath(namespace));
  await assertCommandsFail(namespace, /at version 1, and this release needs 2.*oncekey migrate/s);
  assert.ok(original.equals(readFileSync(getSqlitePath(namespace))));

  assert.equal((await runCliJson(["migrate", ...flags])).changed, true);
  assert.match((await runCli(["doctor", ...flags])).stdout, /current \(version 2\)/);
});
