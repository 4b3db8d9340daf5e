import assert from "node:assert/strict";
import { after, test } from "node:test";
import pg from "pg";
import { fromPg, PostgresStore } from "../../../stores/postgres/mod.ts";
import { readText, REPLAYED, sleep, startTestServer, waitUntil } from "../../support/http.ts";
import { startPostgres } from "../../support/servers/mod.ts";
import { createUniqueName, sql } from "../../support/stores.ts";
import { createLease } from "../lease.ts";
import { waitUntilBlocked } from "./shared_pool.ts";

const server = await startPostgres();
after(() => server.stop());
const runSql = (text) => sql(text, [], server.url);

function runConcurrently(count, run) {
  return Promise.all(Array.from({ length: count }, (_, index) => run(index)));
}

/** A store on its own pool. `statements` has the text of each statement sent. */
function createStore(options, poolOptions = {}) {
  const pool = new pg.Pool({ connectionString: server.url, ...poolOptions }).on("error", () => {});
  const statements = [];
  function query(text, params) {
    statements.push(text);
    return fromPg(pool)(text, params);
  }
  const store = new PostgresStore(query, { autoPurge: false, ...options });
  return Object.assign(store, { pool, statements, [Symbol.asyncDispose]: () => pool.end() });
}

/** A new owner's lease on the id that is `number` in hex. */
function createNumberedLease(number, overrides) {
  return createLease({ id: number.toString(16).padStart(64, "0"), ...overrides });
}

for (const isolation of ["read\\ committed", "serializable"]) {
  const poolOptions = { options: `-c default_transaction_isolation=${isolation}` };

  test(`ten pools that migrate and reserve concurrently get one grant per id, under ${isolation}`, async () => {
    const schema = createUniqueName();
    const grantCounts = await runConcurrently(10, async (poolIndex) => {
      await using store = createStore({ schema }, poolOptions);
      const grants = await runConcurrently(100, async (index) => {
        const lease = createNumberedLease(poolIndex % 2 ? index : 99 - index);
        return (await store.reserve(lease)).owner === lease.owner &&
          await store.complete(lease, "done");
      });
      return grants.filter(Boolean).length;
    });
    assert.equal(grantCounts.reduce((sum, count) => sum + count), 100);
  });
}

test("100 concurrent calls share two statements", async () => {
  await using store = createStore({ schema: createUniqueName() });
  await store.ready();
  store.statements.length = 0;
  const leases = await runConcurrently(100, createNumberedLease);
  await Promise.all(leases.map((lease) => store.reserve(lease)));
  assert.equal(store.statements.length, 2);
  await Promise.all(leases.map((lease) => store.complete(lease, "done")));
  assert.equal(store.statements.length, 4);
});

test("a replay neither writes nor locks its row", async () => {
  const schema = createUniqueName();
  await using store = createStore({ schema });
  await runConcurrently(100, (index) => store.complete(createNumberedLease(index), "done"));
  const readVersions = () =>
    runSql(`select xmin::text, xmax::text, ctid::text from ${schema}.oncekey_records`);
  const versions = await readVersions();
  const replays = await runConcurrently(100, (index) => store.reserve(createNumberedLease(index)));
  assert.ok(replays.every(({ result }) => result === "done"));
  assert.deepEqual(await readVersions(), versions);
});

/** Migrates `schema`, and returns the pool options of a role that may only use its table. */
async function createRestrictedRole(schema) {
  await using ownerStore = createStore({ schema });
  await ownerStore.ready();
  await runSql(`create role ${schema} login; grant usage on schema ${schema} to ${schema};
    grant select, insert, update, delete on ${schema}.oncekey_records to ${schema}`);
  return { connectionString: Object.assign(new URL(server.url), { username: schema }).href };
}

test("a role without DDL privileges can use a current table", async () => {
  const schema = createUniqueName();
  await using store = createStore({ schema }, await createRestrictedRole(schema));
  using app = startTestServer(undefined, { store });
  assert.equal(await readText(app.post()), await readText(app.post(), REPLAYED));
  assert.equal(await store.purge(), 0);
});

test("without DDL privileges, the error for a missing table names oncekey migrate", async () => {
  const schema = createUniqueName();
  await using store = createStore({ schema, table: "other" }, await createRestrictedRole(schema));
  await assert.rejects(store.ready(), /permission denied.*oncekey migrate/);
});

test("an unrelated table with the same name is rejected and unchanged", async () => {
  const table = createUniqueName();
  await runSql(`create table ${table} as select now() - interval '1 day' as expires_at`);
  await using store = createStore({ table });
  await assert.rejects(store.purge(), { code: "misconfigured" });
  assert.equal((await runSql(`select from ${table}`)).length, 1);
});

test("a table that was restored without its functions keeps its records", async () => {
  const schema = createUniqueName();
  await using before = createStore({ schema });
  const { owner } = await before.reserve(createNumberedLease(1));
  const functions = await runSql(
    `select oid::regproc::text as name from pg_proc where pronamespace = '${schema}'::regnamespace`,
  );
  await runSql(`drop function ${functions.map(({ name }) => name).join()}`);
  await using restored = createStore({ schema });
  assert.equal((await restored.reserve(createNumberedLease(1))).owner, owner);
});

test("schema and table names keep their case", async () => {
  await using store = createStore({ schema: "My-Schema", table: "Order" });
  await store.reserve(createNumberedLease(1));
  assert.equal((await runSql('select from "My-Schema"."Order"')).length, 1);
});

test("a table name that is invalid or could inject SQL is rejected", () => {
  for (const table of ['a"; drop table b; --', "a.b", "", "t".repeat(49), 1]) {
    assert.throws(() => new PostgresStore(() => {}, { table }), /"table"/);
  }
});

test("an invalid row does not fail the other calls of its batch", async () => {
  const schema = createUniqueName();
  await using store = createStore({ schema });
  await store.ready();
  await runSql(`alter table ${schema}.oncekey_records add check (fingerprint <> 'bad')`);
  const invalidFields = { 3: { fingerprint: "bad" }, 11: { id: "not hex" } };
  const outcomes = await runConcurrently(
    20,
    (index) =>
      store.reserve(createNumberedLease(index, invalidFields[index])).then(
        ({ state }) => state,
        () => "failed",
      ),
  );
  assert.deepEqual(
    outcomes,
    outcomes.map((_, index) => invalidFields[index] ? "failed" : "running"),
  );
});

test("a persistent serialization failure is reported after 20 attempts in all", async () => {
  const schema = createUniqueName();
  await using store = createStore({ schema });
  await store.ready();
  await runSql(`create function ${schema}.fail() returns trigger language plpgsql
    as $$ begin raise serialization_failure; end $$;
    create trigger fail before insert on ${schema}.oncekey_records execute function ${schema}.fail()`);
  store.statements.length = 0;
  await assert.rejects(store.reserve(createNumberedLease(1)), { code: "40001" });
  assert.equal(store.statements.length, 20);
});

test("a row committed after the statement's snapshot is found, not claimed", async () => {
  const schema = createUniqueName();
  await using store = createStore({ schema });
  await store.ready();
  const client = await store.pool.connect();
  await client.query("begin");
  const first = createNumberedLease(1);
  await new PostgresStore(fromPg(client), { schema, autoPurge: false }).reserve(first);
  const second = store.reserve(createNumberedLease(1));
  await waitUntilBlocked(server.url, schema);
  await client.query("commit");
  client.release();
  assert.equal((await second).owner, first.owner);
});

test("the session's time zone does not affect leases", async () => {
  const schema = createUniqueName();
  await using east = createStore({ schema }, { options: "-c timezone=Pacific/Kiritimati" });
  await using west = createStore({ schema }, { options: "-c timezone=Pacific/Pago_Pago" });
  for (const [number, first, second] of [[1, east, west], [2, west, east]]) {
    const { owner } = await first.reserve(createNumberedLease(number));
    assert.equal((await second.reserve(createNumberedLease(number))).owner, owner);
  }
});

test("a LATIN1 database replays a response in UTF-8", async () => {
  const database = createUniqueName();
  await runSql(`create database ${database} encoding 'LATIN1' template template0`);
  const connectionString = Object.assign(new URL(server.url), { pathname: database }).href;
  await using store = createStore({}, { connectionString });
  using app = startTestServer(() => new Response("😀"), { store });
  assert.equal(await readText(app.post()), await readText(app.post(), REPLAYED));
});

test("plans made on an empty, analysed table never scan it", async () => {
  const schema = createUniqueName();
  const countScans = async () =>
    Number(
      (await runSql(`select seq_scan from pg_stat_user_tables where schemaname = '${schema}'`))[0]
        .seq_scan,
    );
  const withStore = async (work) => {
    await using store = createStore({ schema }, { max: 1 });
    await work(store);
  };
  await withStore((store) => store.ready());
  await runSql(`vacuum analyze ${schema}.oncekey_records`);
  await withStore(async (store) => {
    for (let index = 0; index < 50; index++) {
      // One call, and then a batch of two.
      for (const numbers of [[index], [100 + index, 200 + index]]) {
        const leases = numbers.map((number) => createNumberedLease(number));
        await Promise.all(leases.map((lease) => store.reserve(lease)));
        await Promise.all(leases.map((lease) => store.complete(lease, "done")));
        await Promise.all(leases.map((lease) => store.renew(lease)));
      }
    }
  });
  await waitUntil(async () =>
    (await runSql(
      `select from pg_stat_user_tables where schemaname = '${schema}' and n_tup_upd = 150`,
    ))
      .length
  );
  // Building each of the two indexes counts as one.
  assert.ok(await countScans() <= 2);
});

test("expired rows are purged as the store is used, a bounded batch at a time", async () => {
  const schema = createUniqueName();
  await using loader = createStore({ schema });
  await runConcurrently(
    2500,
    (index) => loader.reserve(createNumberedLease(index, { leaseMs: 1, retentionMs: 1 })),
  );
  await sleep(10);
  assert.equal(await loader.purge(100), 100);
  await using store = createStore({ schema, autoPurge: true });
  await waitUntil(async () => {
    await store.reserve(createNumberedLease(9999));
    return (await runSql(`select from ${schema}.oncekey_records`)).length === 1;
  });
  assert.equal(store.statements.filter((text) => text.includes("delete")).length, 3);
});
