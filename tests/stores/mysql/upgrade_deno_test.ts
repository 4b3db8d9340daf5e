// Migrations of the database that the code of release 0.2 creates. Release 0.1 has no MySQL store.

import assert from "node:assert/strict";
import { test } from "node:test";
import { createConnection } from "mysql2/promise";
import { assertCliError, getStoreFlags, runCli, runCliJson } from "../../cli/run_cli.ts";
import { loadRelease } from "../../support/release.ts";
import { createNamespace, createUniqueName, mysql } from "../../support/stores.ts";
import { awaitAll, checkContract, createClaim, roundTrip } from "../helpers.ts";
import { createLease } from "../lease.ts";

const release = await loadRelease("0.2");
const APPLICATION_PRIVILEGES = "select, insert, update, delete, execute";

/** A database that release 0.2 has migrated as the user `migrator`, with two records. */
async function createReleaseDatabase() {
  const stack = new AsyncDisposableStack();
  const namespace = stack.use(createNamespace("mysql"));
  const { schema } = namespace.options;
  await mysql(`create database ${schema}`);

  /** Creates a user with `privileges` on this database. */
  async function createUser(privileges) {
    const name = createUniqueName();
    await mysql(`create user ${name}`);
    stack.defer(() => mysql(`drop user if exists ${name}`));
    await mysql(`grant ${privileges} on ${schema}.* to ${name}`);
    const url = Object.assign(new URL(`/${schema}`, namespace.url), {
      username: name,
      password: "",
    });
    return { name, url: url.href };
  }

  const migrator = await createUser("all");
  await using store = await release.openStore(migrator.url, { autoPurge: false });
  const finishedId = await roundTrip(store);
  const running = createLease({ labels: "{}" });
  await store.reserve(running);
  await store.checkpoint(running, "", "entry\n");
  return {
    ...namespace,
    migrator,
    createUser,
    finishedId,
    running,
    readRows: () => mysql(`select * from ${schema}.oncekey_records order by id`),
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };
}

async function listDefiners({ options: { schema } }) {
  const rows = await mysql(
    `select distinct substring_index(definer, '@', 1) as name from information_schema.routines
    where routine_schema = ?`,
    [schema],
  );
  return rows.map(({ name }) => name);
}

const MIGRATION_METHODS = {
  "openStore": (database) => database.open(),
  "six concurrent starts": (database) => awaitAll(Array.from({ length: 6 }, () => database.open())),
  "oncekey migrate": async (database) => {
    assert.equal((await runCliJson(["migrate", ...getStoreFlags(database)])).changed, true);
  },
  "the exported SQL": async (database) => {
    const { sql } = await runCliJson(["migrate", "--print", ...getStoreFlags(database)]);
    const statements = sql.replace(/^delimiter .*/gm, "").split("\n//").slice(0, -1);
    const connection = await createConnection(database.url);
    try {
      for (const statement of statements) await connection.query(statement);
    } finally {
      await connection.end();
    }
  },
};

for (const [method, migrate] of Object.entries(MIGRATION_METHODS)) {
  test(`after ${method}, a user without DDL privileges reads the unchanged rows`, async () => {
    await using database = await createReleaseDatabase();
    const application = await database.createUser(APPLICATION_PRIVILEGES);
    const rows = await database.readRows();
    await migrate(database);
    assert.deepEqual(await database.readRows(), rows);

    const store = await database.open({ autoPurge: false }, application.url);
    assert.equal((await store.reserve(createClaim({ id: database.finishedId }))).result, "done");
    assert.equal((await store.inspect(database.running.id)).progress, "entry\n");
  });
}

test("the procedures that 0.2 created pass the store contract", async () => {
  await using database = await createReleaseDatabase();
  await checkContract(await database.open({ autoPurge: false }));
});

test("before the migration, the error for a user without DDL privileges names oncekey migrate", async () => {
  await using database = await createReleaseDatabase();
  const { url } = await database.createUser(APPLICATION_PRIVILEGES);
  await assert.rejects(database.open({}, url), {
    code: "misconfigured",
    message: /oncekey migrate/,
  });
});

test("after migrate --recreate as another user, the first user can be dropped", async () => {
  await using database = await createReleaseDatabase();
  const newMigrator = await database.createUser("all");
  // MySQL lets a superuser drop a definer, so this user has only the privilege to drop users.
  await mysql(`grant create user on *.* to ${newMigrator.name}`);
  const application = await database.createUser(APPLICATION_PRIVILEGES);
  await database.open({}, database.migrator.url).then((store) => store.close());
  const store = await database.open({ autoPurge: false }, application.url);

  assert.equal((await runCliJson(["migrate", "--recreate", "--store", newMigrator.url])).code, 0);
  assert.deepEqual(await listDefiners(database), [newMigrator.name]);
  await mysql(`drop user ${database.migrator.name}`, [], newMigrator.url);
  assert.equal((await store.reserve(createClaim({ id: database.finishedId }))).result, "done");
});

test("migrate --recreate drops nothing for a user who cannot create procedures", async () => {
  await using database = await createReleaseDatabase();
  await database.open({}, database.migrator.url);
  const { url } = await database.createUser(`${APPLICATION_PRIVILEGES}, create, alter routine`);
  assertCliError(await runCli(["migrate", "--recreate", "--store", url]), /denied/);
  await roundTrip(await database.open({ autoPurge: false }, url));
});

test("migrate --recreate is rejected for another store, and with --print", async () => {
  await using namespace = createNamespace("postgres");
  assertCliError(
    await runCli(["migrate", "--recreate", ...getStoreFlags(namespace)]),
    /for MySQL only/,
  );
  assertCliError(await runCli(["migrate", "--recreate", "--print"]), /not both/);
});
