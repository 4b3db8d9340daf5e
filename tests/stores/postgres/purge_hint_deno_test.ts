// The column purge_after, the indexed lower bound of a row's expiry.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import pg from "pg";
import { fromPg, PostgresStore } from "../../../stores/postgres/mod.ts";
import { waitUntil } from "../../support/http.ts";
import { createNamespace, sql } from "../../support/stores.ts";
import { createClaim } from "../helpers.ts";
import { createLease } from "../lease.ts";

/** A store on one connection, whose open transaction a test can use for its statistics. */
async function createStore() {
  const stack = new AsyncDisposableStack();
  const namespace = stack.use(createNamespace("postgres"));
  const { schema } = namespace.options;
  const client = new pg.Client(namespace.url);
  await client.connect();
  stack.defer(() => client.end());
  return {
    schema,
    client,
    table: `${schema}.oncekey_records`,
    store: new PostgresStore(fromPg(client), { schema, autoPurge: false }),
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };
}

/** Runs `work` in a transaction, and returns the number of its heap-only updates. */
async function countHotUpdates({ client, schema }, work) {
  const statisticsSql =
    "select n_tup_hot_upd::int as count from pg_stat_xact_user_tables where schemaname = $1";
  const readCount = async () => (await client.query(statisticsSql, [schema])).rows[0].count;
  await client.query("begin");
  const countBefore = await readCount();
  await work();
  const countAfter = await readCount();
  await client.query("commit");
  return countAfter - countBefore;
}

for (const count of [1, 10]) {
  test(`the completions in a batch of ${count} are heap-only updates`, async () => {
    await using fixture = await createStore();
    const leases = Array.from({ length: count }, () => createLease());
    await Promise.all(leases.map((lease) => fixture.store.reserve(lease)));
    const completeAll = () =>
      Promise.all(leases.map((lease) => fixture.store.complete(lease, "done")));
    assert.equal(await countHotUpdates(fixture, completeAll), count);
  });
}

test("a completion in the application's transaction is a heap-only update", async () => {
  await using fixture = await createStore();
  const lease = createLease();
  await fixture.store.reserve(lease);
  const transaction = fixture.store.within(fromPg(fixture.client));
  const hotUpdateCount = await countHotUpdates(fixture, async () => {
    await transaction.lock(lease);
    await transaction.complete(lease, "done");
  });
  // The lock extends the lease, which changes purge_after.
  assert.equal(hotUpdateCount, 1);
});

const WRITES = {
  "a renewal with a longer retention": (store, lease) =>
    store.renew({ ...lease, retentionMs: 10 * lease.retentionMs + lease.leaseMs }),
  "a checkpoint": (store, lease) => store.checkpoint(lease, "", "entry"),
  "a completion": (store, lease) => store.complete(lease, "done"),
  "a completion with a shorter retention": (store, lease) =>
    store.complete({ ...lease, retentionMs: 1 }, "done"),
  "a completion with a longer retention": (store, lease) =>
    store.complete({ ...lease, retentionMs: 10 * lease.retentionMs + lease.leaseMs }, "done"),
  "a release": (store, lease) => store.release(lease),
  "forget": (store, lease) => store.forget(lease.id, { force: true }),
  "amend": async (store, { id }) => store.amend(id, await store.inspect(id), { labels: "{}" }),
};

for (const [name, write] of Object.entries(WRITES)) {
  test(`after ${name}, purge_after is at most a lease before the expiry`, async () => {
    await using fixture = await createStore();
    const lease = createLease({ leaseMs: 60_000, retentionMs: 3_600_000 });
    await fixture.store.reserve(lease);
    await write(fixture.store, lease);
    const rows = await sql(
      `select expires_at between purge_after and purge_after + '60 s' as is_bounded
      from ${fixture.table}`,
    );
    assert.deepEqual(rows, [{ is_bounded: true }]);
  });
}

test("a row is neither purged nor listed between its purge_after and its expiry", async () => {
  await using fixture = await createStore();
  const { store, table } = fixture;
  const { id } = createLease();
  await store.reserve(createLease({ id, retentionMs: 1 }));
  await waitUntil(async () => (await sql(`select from ${table} where purge_after < now()`)).length);
  assert.deepEqual([await store.listExpiredIds(10), await store.purge()], [[], 0]);
  assert.equal((await store.inspect(id)).state, "running");
});

/** Migrates the golden schema with a finished row that is live, and one that has expired. */
async function migrateGoldenSchema({ schema, table, store }, version) {
  const goldenUrl = new URL(`../../golden/postgres_v${version}.sql`, import.meta.url);
  await sql(readFileSync(goldenUrl, "utf8").replaceAll("golden", schema));
  const [liveId, expiredId] = [createClaim().id, createClaim().id];
  for (const [id, expiresAt] of [[liveId, "2100-01-01Z"], [expiredId, "2000-01-01Z"]]) {
    await sql(
      `insert into ${table}
          (created_at, lease_ends_at, expires_at, attempt, id, state, fingerprint, owner, result)
        values (now(), now(), $2, 1, decode($1, 'hex'), 'finished', 'f', 'o', 'done')`,
      [id, expiresAt],
    );
  }
  const readIndexFile = () => sql(`select pg_relation_filenode('${table}_expiry')`);
  const indexFile = await readIndexFile();
  await store.ready();
  assert.deepEqual(await readIndexFile(), indexFile);
  return { liveId, expiredId };
}

for (const version of [1, 2]) {
  test(`a row of version ${version} keeps its expiry`, async () => {
    await using fixture = await createStore();
    const { liveId } = await migrateGoldenSchema(fixture, version);
    assert.equal((await fixture.store.inspect(liveId)).expiresAt, Date.UTC(2100, 0));
    assert.equal((await fixture.store.reserve(createClaim({ id: liveId }))).result, "done");
  });

  test(`a row of version ${version} is purged only if it has expired`, async () => {
    await using fixture = await createStore();
    const { expiredId } = await migrateGoldenSchema(fixture, version);
    assert.deepEqual(await fixture.store.listExpiredIds(10), [expiredId]);
    assert.equal(await fixture.store.purge(), 1);
  });

  test(`an expired row of version ${version} is not replayed`, async () => {
    await using fixture = await createStore();
    const claim = createClaim({ id: (await migrateGoldenSchema(fixture, version)).expiredId });
    assert.equal((await fixture.store.reserve(claim)).owner, claim.owner);
  });
}
