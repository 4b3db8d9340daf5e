import assert from "node:assert/strict";
import { test } from "node:test";
import { MysqlStore } from "../../../stores/mysql/mod.ts";
import { waitUntil } from "../../support/http.ts";
import { mysql, MYSQL_URL } from "../../support/stores.ts";
import { MYSQL_DRIVERS } from "../drivers/mysql.ts";
import { awaitAll, createClaim, roundTrip } from "../helpers.ts";
import { createLease } from "../lease.ts";
import { createSharedPool, holdLocks } from "./shared_pool.ts";

const [driver] = MYSQL_DRIVERS;
const ISOLATION_LEVELS = ["read uncommitted", "read committed", "repeatable read", "serializable"];

/** A store whose statements pass through `intercept(text, params, send)`. */
function createInterceptedStore({ pool, namespace }, intercept) {
  const wrap = (query) => (text, params) => intercept(text, params, () => query(text, params));
  const connections = {
    small: wrap(pool.connections.small),
    large: wrap(pool.connections.large),
    withSession: (work) => pool.connections.withSession((query) => work(wrap(query))),
  };
  const options = { schema: namespace.options.schema, autoPurge: false };
  return new MysqlStore({ ...pool, connections }, options);
}

for (const level of ISOLATION_LEVELS) {
  test(`under ${level}, six pools that compete for absent and expired ids get one grant per id`, async () => {
    await using stack = new AsyncDisposableStack();
    const shared = stack.use(createSharedPool(driver));
    const options = { schema: shared.namespace.options.schema, autoPurge: false };
    const stores = [];
    for (let count = 0; count < 6; count++) {
      const { pool, client } = stack.use(createSharedPool(driver));
      client.on("connection", (connection) => {
        connection.query(`set session transaction isolation level ${level}`);
      });
      stores.push(new MysqlStore(pool, options));
    }
    // They also migrate concurrently.
    await awaitAll(stores.map((store) => store.ready()));

    for (let round = 0; round < 3; round++) {
      const ids = Array.from({ length: 80 }, () => createClaim().id).sort();
      const expiredIds = ids.filter((_, index) => index % 2);
      const shortTimes = { leaseMs: 1, retentionMs: 1 };
      await awaitAll(
        expiredIds.map((id) => shared.store.reserve(createClaim({ id, ...shortTimes }))),
      );
      await waitUntil(async () => !await shared.store.inspect(expiredIds.at(-1)));

      const grantedIds = [];
      const claims = stores.flatMap((store, index) =>
        (index % 2 ? ids.toReversed() : ids).map(async (id) => {
          const claim = createClaim({ id });
          if ((await store.reserve(claim)).owner !== claim.owner) return;
          grantedIds.push(id);
          assert.equal(await store.complete({ ...claim, attempt: 1 }, claim.owner), true);
        })
      );
      await awaitAll([...claims, ...stores.map((store) => store.purge(15))]);
      assert.deepEqual(grantedIds.sort(), ids);
    }
    const rows = await mysql(`select 1 from ${shared.table} where result = owner`);
    assert.equal(rows.length, 240);
  });
}

test("a blocked batch holds no gap lock for the ids that it has looked up", async () => {
  await using shared = createSharedPool(driver);
  const [absent, adjacent, last] = ["1", "2", "f"].map((digit) => digit.repeat(64));
  await roundTrip(shared.store, createClaim({ id: "8".repeat(64) }));
  await using gapLock = await holdLocks(
    MYSQL_URL,
    `select 1 from ${shared.table} where id = unhex(?) for update`,
    [last],
  );
  const batch = Promise.all([
    shared.store.renew(createLease({ id: absent })),
    shared.store.reserve(createClaim({ id: last })),
  ]);
  await shared.findWaitingBatch();
  await roundTrip(await shared.namespace.open(), createClaim({ id: adjacent }));
  assert.equal(await shared.store.inspect(last), undefined);
  await gapLock.end();
  assert.equal((await batch)[1].state, "running");
});

test("a batch that loses a deadlock is sent again", async () => {
  await using shared = createSharedPool(driver);
  await shared.store.ready();
  const claims = ["0", "f"].map((digit) => createClaim({ id: digit.repeat(64) }));
  // InnoDB rolls back the transaction that has written less.
  const extraIds = Array.from({ length: 20 }, () => createClaim().id);
  await using otherTransaction = await holdLocks(
    MYSQL_URL,
    shared.buildInsertSql(claims[1].id, ...extraIds),
  );
  const batch = Promise.all(claims.map((claim) => shared.store.reserve(claim)));
  await shared.findWaitingBatch();
  await otherTransaction.query(shared.buildInsertSql(claims[0].id));
  await otherTransaction.end();
  assert.deepEqual((await batch).map(({ owner }) => owner), claims.map(({ owner }) => owner));
});

test("a locked row fails its own call, and blocks neither its batch nor a purge", async () => {
  await using shared = createSharedPool(driver);
  const { store } = shared;
  const lease = createLease();
  const expired = [1, 2].map(() => createClaim({ leaseMs: 1, retentionMs: 1 }));
  await awaitAll([lease, ...expired].map((claim) => store.reserve(claim)));
  await waitUntil(async () =>
    !await store.inspect(expired[0].id) && !await store.inspect(expired[1].id)
  );
  const lockSql = `select 1 from ${shared.table} where id = unhex(?) for update`;
  await using _running = await holdLocks(MYSQL_URL, lockSql, [lease.id]);
  await using _expired = await holdLocks(MYSQL_URL, lockSql, [expired[0].id]);
  await awaitAll([
    assert.rejects(store.renew(lease), { code: "locked" }),
    assert.rejects(store.reserve(createClaim({ id: expired[0].id })), { code: "locked" }),
    roundTrip(store),
  ]);
  assert.equal(await store.purge(1), 1);
});

test("40 concurrent calls share two statements", async () => {
  await using shared = createSharedPool(driver);
  let swapCount = 0;
  const store = createInterceptedStore(shared, (text, _, send) => {
    if (/^call .*_swap_/.test(text)) swapCount++;
    return send();
  });
  await store.ready();
  const claims = Array.from({ length: 20 }, () => createClaim());
  await awaitAll([...claims, ...claims].map((claim) => store.reserve(claim)));
  assert.equal(swapCount, 2);
});

test("an invalid call does not fail the other calls of its batch", async () => {
  await using shared = createSharedPool(driver);
  const { store } = shared;
  await store.ready();
  await mysql(`alter table ${shared.table} add check (owner <> 'invalid')`);
  await awaitAll([
    roundTrip(store),
    assert.rejects(store.reserve(createClaim({ owner: "invalid" })), /constraint/i),
    assert.rejects(store.reserve(createClaim({ owner: "a\tb" })), TypeError),
    assert.rejects(store.reserve(createClaim({ labels: "é" })), TypeError),
    roundTrip(store),
  ]);
});

test("ten replays of a large result share one read, and no small call waits for it or for large writes", async () => {
  await using shared = createSharedPool(driver);
  const resume = Promise.withResolvers();
  const pausedStatements = [];
  const store = createInterceptedStore(shared, async (text, [param = ""], send) => {
    if (/^call .*_read_/.test(text) || param.length > 100_000) {
      pausedStatements.push(text);
      await resume.promise;
    }
    return await send();
  });
  const large = "x".repeat(1_000_000);
  const stored = createLease();
  await shared.store.complete(stored, large);
  const runTenTimes = (call) => Promise.all(Array.from({ length: 10 }, call));
  const writes = runTenTimes(() => store.complete(createLease(), large));
  const replays = runTenTimes(() => store.reserve(createClaim({ id: stored.id })));
  await waitUntil(() => pausedStatements.length >= 2);
  await roundTrip(store).finally(resume.resolve);
  assert.ok((await writes).every(Boolean));
  assert.ok((await replays).every(({ result }) => result === large));
  assert.equal(pausedStatements.filter((text) => text.includes("_read_")).length, 1);
});
