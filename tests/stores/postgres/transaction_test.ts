import assert from "node:assert/strict";
import { describe, test } from "node:test";
import pg from "pg";
import { fromPg, PostgresStore } from "../../../stores/postgres/mod.ts";
import { waitUntil } from "../../support/http.ts";
import { createNamespace } from "../../support/stores.ts";
import { POSTGRES_DRIVERS, POSTGRES_JS_3 } from "../drivers/list.ts";
import { createClaim } from "../helpers.ts";
import { createLease } from "../lease.ts";

/** Reserves a record. `inTransaction` runs a callback in a transaction of `driver`. */
async function createRunningRecord(driver, overrides) {
  const stack = new AsyncDisposableStack();
  const namespace = stack.use(createNamespace("postgres"));
  const connection = stack.use(await driver.connect(namespace.url));
  const { schema } = namespace.options;
  const store = new PostgresStore(connection.query, { schema, autoPurge: false });
  const lease = createLease();
  await store.reserve({ ...lease, ...overrides });
  return {
    store,
    lease,
    url: namespace.url,
    table: `${schema}.oncekey_records`,
    inspect: () => store.inspect(lease.id),
    inTransaction: (work) =>
      connection.transaction("read committed", (query) => work(store.within(query), query)),
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };
}

for (const driver of [...POSTGRES_DRIVERS, POSTGRES_JS_3]) {
  describe(`a transaction of ${driver.name}`, () => {
    test("appends journal entries at its commit, and binds the key", async () => {
      await using record = await createRunningRecord(driver);
      const { lease, inTransaction, inspect } = record;
      for (const [before, entries] of [["", "one "], ["one ", "two"]]) {
        await inTransaction(async (transaction) => {
          assert.equal(await transaction.lockForStep(lease), before);
          await transaction.keepAlive();
          await transaction.checkpoint(lease, entries);
          assert.equal((await inspect()).progress, before);
        });
      }
      await inTransaction((transaction) => transaction.lock(lease));
      const { progress, marks } = await inspect();
      assert.deepEqual([progress, marks], ["one two", "120000b"]);
    });

    test("deletes the journal when it completes the record", async () => {
      await using record = await createRunningRecord(driver);
      const { store, lease, inTransaction, inspect } = record;
      await store.checkpoint(lease, "", "entry");
      await inTransaction(async (transaction) => {
        await transaction.lock(lease);
        await transaction.complete(lease, "done");
      });
      const finished = await inspect();
      assert.deepEqual([finished.result, finished.progress, finished.marks], ["done", "", "0"]);
    });

    test("accepts a second step only after the first was aborted", async () => {
      await using record = await createRunningRecord(driver);
      const { store, lease } = record;
      await record.inTransaction(async (transaction, query) => {
        await transaction.lockForStep(lease);
        await transaction.checkpoint(lease, "aborted");
        const expected = { name: "TypeError", message: /each step needs its own transaction/ };
        await assert.rejects(store.within(query).lockForStep(lease), expected);
        await assert.rejects(store.within(query).lock(lease), expected);
        await transaction.abort();
        assert.equal(await transaction.lockForStep(lease), "");
        await transaction.checkpoint(lease, "kept");
      });
      assert.equal((await record.inspect()).progress, "kept");
    });

    test("is kept alive between an error and the rollback to its savepoint", async () => {
      await using record = await createRunningRecord(driver);
      let isKeptAlive = false;
      await record.inTransaction(async (transaction, query) => {
        await query("select (1 / 0)::text", []).catch(() => {});
        await transaction.keepAlive();
        isKeptAlive = true;
      }).catch(() => {});
      assert.ok(isKeptAlive);
    });
  });
}

const [PG_POOL] = POSTGRES_DRIVERS;

test("only the transaction that took the lock can complete or checkpoint", async () => {
  await using record = await createRunningRecord(PG_POOL);
  const { store, lease } = record;
  const client = new pg.Client(record.url);
  await client.connect();
  try {
    const transaction = store.within(fromPg(client));
    await client.query("begin");
    await transaction.lock(lease);
    await client.query("rollback");
    await assert.rejects(transaction.complete(lease, "done"), /has ended/);
    await client.query("begin");
    await assert.rejects(transaction.checkpoint(lease, "step"), /has ended/);
  } finally {
    await client.end();
  }
  const { state, progress } = await record.inspect();
  assert.deepEqual([state, progress], ["running", ""]);
});

test("a lock cancels a grace period", async () => {
  await using record = await createRunningRecord(PG_POOL, { leaseMs: 1 });
  const { store, lease, inspect } = record;
  await waitUntil(async () => (await inspect()).lapsed);
  const retry = createClaim({ id: lease.id, takeover: false, givesNotice: true });
  assert.equal((await store.reserve(retry)).marks, `1-${retry.owner}`);
  await record.inTransaction(async (transaction) => {
    await transaction.lock(lease);
    assert.equal(await store.renew(lease), true);
    const { lapsed, owner } = await store.reserve(createClaim({ id: lease.id }));
    assert.deepEqual([lapsed, owner], [false, lease.owner]);
  });
  assert.equal((await inspect()).marks, "120000");
});

test("while its owner's transaction locks a record, only a renewal succeeds", async () => {
  await using record = await createRunningRecord(PG_POOL);
  const { store, lease } = record;
  const before = await record.inspect();
  await record.inTransaction(async (transaction) => {
    await transaction.lock(lease);
    assert.equal(await store.renew(lease), true);
    await Promise.all([
      store.checkpoint(lease, "", "step"),
      store.complete(lease, "done"),
      store.release(lease),
      store.forget(lease.id, { force: true }),
      record.inTransaction((second) => second.lock(lease)),
    ].map((write) => assert.rejects(write, { code: "locked" })));
    assert.deepEqual(await record.inspect(), before);
  });
});

test("pg sends the lock and its savepoint in one round trip, with the owner escaped", async () => {
  const owner = String.raw`o'); \' $1 --`;
  await using record = await createRunningRecord(PG_POOL, { owner });
  const client = new pg.Client(record.url);
  await client.connect();
  try {
    await client.query("begin");
    let roundTripCount = 0;
    client.connection.on("readyForQuery", () => roundTripCount++);
    assert.equal(await record.store.within(fromPg(client)).lock({ ...record.lease, owner }), true);
    assert.equal(roundTripCount, 1);
    await client.query("rollback to savepoint oncekey");
  } finally {
    await client.end();
  }
});

test("a renewal does not succeed while another process's write is uncommitted", async () => {
  await using record = await createRunningRecord(PG_POOL);
  const { store, lease, table } = record;
  await record.inTransaction(async (_transaction, query) => {
    await query(`update ${table} set owner = 'other', attempt = 2`, []);
    await assert.rejects(store.renew(lease), { code: "locked" });
  });
  assert.equal(await store.renew(lease), false);
});
