// Migrations of the databases that the code of releases 0.1 and 0.2 creates.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import pg from "pg";
import { VERSION } from "../../../stores/postgres/migrations/mod.ts";
import { getStoreFlags, runCliJson } from "../../cli/run_cli.ts";
import { loadRelease } from "../../support/release.ts";
import { createFileNamespace, createNamespace, sql } from "../../support/stores.ts";
import { awaitAll, createClaim, roundTrip } from "../helpers.ts";
import { createLease } from "../lease.ts";
import { waitUntilBlocked } from "./shared_pool.ts";

/** A schema in which a release has written a finished, a running and a free record. */
async function createReleaseSchema(version) {
  const namespace = createNamespace("postgres");
  const { schema } = namespace.options;
  const release = await loadRelease(version);
  await using store = await release.openStore(namespace.url, { schema, autoPurge: false });
  const finishedId = await roundTrip(store);
  const [running, free] = [1, 2].map(() => (createLease({ labels: "{}" })));
  await store.reserve(running);
  await store.checkpoint?.(running, "", "entry\n");
  await store.reserve(free);
  await store.release(free);
  return { ...namespace, schema, table: `${schema}.oncekey_records`, finishedId, running };
}

/** The definitions of a schema's columns, indexes and functions, without the schema's name. */
async function readDefinitions(schema) {
  const rows = await sql(
    `select concat_ws(' ', ordinal_position, column_name, data_type, is_nullable, column_default)
      as definition from information_schema.columns where table_schema = $1
    union all select indexdef from pg_indexes where schemaname = $1
    union all select concat(pg_get_functiondef(oid), has_function_privilege('public', oid, 'execute'))
      from pg_proc where pronamespace = to_regnamespace($1::text)`,
    [schema],
  );
  return rows.map(({ definition }) => definition.replaceAll(schema, "")).sort();
}

/** Identifies the stored version of each row, which changes with any write. */
function readRowVersions(table) {
  return sql(`select pg_relation_filenode('${table}'), xmin::text, ctid::text from ${table}`);
}

/** Another session's open transaction, which has locked every row. */
async function lockRows({ url, table }) {
  const client = new pg.Client(url);
  await client.connect();
  await client.query(`begin; update ${table} set attempt = attempt`);
  return { [Symbol.asyncDispose]: () => client.query("rollback").then(() => client.end()) };
}

/** A role with the privileges that the manual lists, which allow no DDL. */
async function createApplicationRole({ url, schema, table }) {
  await sql(`create role ${schema} login password 'secret';
    grant usage on schema ${schema} to ${schema};
    grant select, insert, update, delete on ${table} to ${schema}`);
  return {
    url: Object.assign(new URL(url), { username: schema, password: "secret" }).href,
    [Symbol.asyncDispose]: () => sql(`drop owned by ${schema}; drop role ${schema}`),
  };
}

const MIGRATION_METHODS = {
  "openStore": (namespace) => namespace.open(),
  "six concurrent starts": (namespace) =>
    awaitAll(Array.from({ length: 6 }, () => namespace.open())),
  "oncekey migrate": async (namespace) => {
    assert.equal((await runCliJson(["migrate", ...getStoreFlags(namespace)])).changed, true);
  },
  "the exported SQL": async (namespace) => {
    await sql((await runCliJson(["migrate", "--print", ...getStoreFlags(namespace)])).sql);
  },
};

const emptyNamespace = createFileNamespace("postgres");
await emptyNamespace.open();
const expectedDefinitions = await readDefinitions(emptyNamespace.options.schema);

for (const version of ["0.1", "0.2"]) {
  describe(`a database of release ${version}`, () => {
    for (const [method, migrate] of Object.entries(MIGRATION_METHODS)) {
      test(`gets the schema of a new database from ${method}, with no row rewritten`, async () => {
        await using namespace = await createReleaseSchema(version);
        const rowVersions = await readRowVersions(namespace.table);
        await migrate(namespace);
        assert.deepEqual(await readDefinitions(namespace.schema), expectedDefinitions);
        assert.deepEqual(await readRowVersions(namespace.table), rowVersions);
      });
    }

    test("keeps its results, leases and journals", async () => {
      await using namespace = await createReleaseSchema(version);
      const store = await namespace.open();
      assert.equal((await store.reserve(createClaim({ id: namespace.finishedId }))).result, "done");
      const { owner, progress } = await store.reserve(createClaim({ id: namespace.running.id }));
      assert.equal(owner, namespace.running.owner);
      assert.equal(progress, version === "0.1" ? "" : "entry\n");
    });

    test("rejects a role without DDL privileges, with an error that names oncekey migrate", async () => {
      await using namespace = await createReleaseSchema(version);
      await using role = await createApplicationRole(namespace);
      const expected = { code: "misconfigured", message: /oncekey migrate/ };
      await assert.rejects(namespace.open({}, role.url), expected);
    });

    test("accepts a role without DDL privileges after the migration, with no new grant", async () => {
      await using namespace = await createReleaseSchema(version);
      await using role = await createApplicationRole(namespace);
      await namespace.open();
      await roundTrip(await namespace.open({ autoPurge: false }, role.url));
    });
  });
}

for (const version of ["0.1", "0.2"]) {
  test(`the migration from ${version} does not block queries during an open transaction`, async () => {
    await using namespace = await createReleaseSchema(version);
    {
      await using _lock = await lockRows(namespace);
      const rejection = assert.rejects(namespace.open(), /open transaction uses it/);
      await waitUntilBlocked(namespace.url, namespace.schema);
      assert.equal((await sql(`select from ${namespace.table}`)).length, 3);
      await rejection;
    }
    await roundTrip(await namespace.open());
  });
}

test("only the migrations after the recorded version run", async () => {
  await using namespace = createNamespace("postgres");
  const prefix = `${namespace.options.schema}.oncekey_records`;
  await namespace.open();
  await sql(`drop index ${prefix}_expiry;
    create or replace function ${prefix}_schema_version() returns integer
    language sql as 'select ${VERSION - 1}'`);
  await namespace.open();
  assert.deepEqual(
    await sql(
      `select ${prefix}_schema_version() as version, to_regclass('${prefix}_expiry') as index`,
    ),
    [{ version: VERSION, index: null }],
  );
});

test("the exported SQL does not lower a later version", async () => {
  await using namespace = createNamespace("postgres");
  const name = `${namespace.options.schema}.oncekey_records_schema_version`;
  await namespace.open();
  await sql(`create or replace function ${name}() returns integer language sql as 'select 1000'`);
  await MIGRATION_METHODS["the exported SQL"](namespace);
  assert.deepEqual(await sql(`select ${name}() as version`), [{ version: 1000 }]);
});

test("a dropped table is created again", async () => {
  await using namespace = createNamespace("postgres");
  await namespace.open();
  await sql(`drop table ${namespace.options.schema}.oncekey_records`);
  await roundTrip(await namespace.open());
});

test("a restore that omits the functions and the index gets them again", async () => {
  await using namespace = createNamespace("postgres");
  const { schema } = namespace.options;
  const prefix = `${schema}.oncekey_records`;
  const id = await roundTrip(await namespace.open());
  await sql(`drop index ${prefix}_expiry; drop function ${prefix}_schema_version`);
  const store = await namespace.open();
  assert.deepEqual(await readDefinitions(schema), expectedDefinitions);
  assert.equal((await store.reserve(createClaim({ id }))).result, "done");
});

test("a table of release 0.2 that replaces a migrated one is migrated", async () => {
  await using namespace = createNamespace("postgres");
  const { schema } = namespace.options;
  await namespace.open({ autoPurge: false });
  await sql(`drop table ${schema}.oncekey_records`);
  const release = await loadRelease("0.2");
  await using oldStore = await release.openStore(namespace.url, { schema, autoPurge: false });
  const id = await roundTrip(oldStore);
  const store = await namespace.open();
  assert.equal((await store.reserve(createClaim({ id }))).result, "done");
  assert.deepEqual(await readDefinitions(schema), expectedDefinitions);
});

// A process that starts after the migration creates its release's functions again.
for (const version of ["0.1", "0.2"]) {
  test(`a process of ${version} neither acquires nor purges a migrated record`, async () => {
    await using namespace = await createReleaseSchema(version);
    const { url, schema, finishedId } = namespace;
    const store = await namespace.open();
    const release = await loadRelease(version);
    await using oldStore = await release.openStore(url, { schema, autoPurge: false });
    await assert.rejects(oldStore.reserve(createClaim({ id: finishedId })));
    assert.equal(await oldStore.purge(), 0);
    assert.equal((await store.reserve(createClaim({ id: finishedId }))).result, "done");
  });
}
