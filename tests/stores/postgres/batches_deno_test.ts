import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { fromPg, PostgresStore } from "../../../stores/postgres/mod.ts";
import { waitUntil } from "../../support/http.ts";
import { createNamespace } from "../../support/stores.ts";
import { createClaim, roundTrip } from "../helpers.ts";
import { createLease } from "../lease.ts";

const LARGE = "x".repeat(1_100_000);

/**
 * A store on a pool of 4. While `network.isStalled`, a statement that sends or receives `LARGE` keeps
 * its connection and does not return, as on a slow network.
 */
async function createObservedStore() {
  const namespace = createNamespace("postgres");
  const pool = new pg.Pool({ connectionString: namespace.url, max: 4 });
  const network = { isStalled: false, statementCount: 0, largeStatementCount: 0 };

  async function query(text, params) {
    network.statementCount++;
    const client = await pool.connect();
    try {
      const rows = await fromPg(client)(text, params);
      const values = [...params, ...rows.flatMap(Object.values)];
      if (values.some((value) => value?.length >= LARGE.length)) {
        network.largeStatementCount++;
        await waitUntil(() => !network.isStalled);
      }
      return rows;
    } finally {
      client.release();
    }
  }

  const store = new PostgresStore(query, { schema: namespace.options.schema, autoPurge: false });
  await store.ready();
  network.statementCount = 0;
  return {
    store,
    network,
    async [Symbol.asyncDispose]() {
      network.isStalled = false;
      await pool.end();
      await namespace.remove();
    },
  };
}

test("small calls do not wait behind 20 large results", async () => {
  await using observed = await createObservedStore();
  const { store, network } = observed;
  const leases = Array.from({ length: 20 }, () => createLease());
  await Promise.all(leases.map((lease) => store.reserve(lease)));
  network.isStalled = true;
  const completions = Promise.all(leases.map((lease) => store.complete(lease, LARGE)));
  await roundTrip(store);
  assert.ok(network.largeStatementCount <= 1);
  network.isStalled = false;
  assert.deepEqual(await completions, leases.map(() => true));
});

test("100 replays of a large result share one read, which delays no small call", async () => {
  await using observed = await createObservedStore();
  const { store, network } = observed;
  const lease = createLease();
  await store.complete(lease, LARGE);
  Object.assign(network, { isStalled: true, largeStatementCount: 0 });
  const claims = Array.from({ length: 100 }, () => createClaim({ id: lease.id }));
  const replays = Promise.all(claims.map((claim) => store.reserve(claim)));
  await roundTrip(store);
  network.isStalled = false;
  assert.ok((await replays).every(({ result }) => result === LARGE));
  assert.equal(network.largeStatementCount, 1);
});

test("concurrent replays of different large results share a read, and each gets its own", async () => {
  await using observed = await createObservedStore();
  const { store, network } = observed;
  const leases = Array.from({ length: 5 }, () => createLease());
  const results = leases.map(({ id }) => id.repeat(1000));
  await Promise.all(leases.map((lease, index) => store.complete(lease, results[index])));
  network.statementCount = 0;
  const replays = await Promise.all(leases.map(({ id }) => store.reserve(createClaim({ id }))));
  assert.deepEqual(replays.map(({ result }) => result), results);
  // One statement for the swaps, and one for the reads.
  assert.equal(network.statementCount, 2);
});

test("renewals and further steps neither send nor read a large journal", async () => {
  await using observed = await createObservedStore();
  const { store, network } = observed;
  const lease = { ...createLease(), bound: true };
  await store.reserve(lease);
  await store.checkpoint(lease, "", LARGE);
  network.largeStatementCount = 0;
  assert.equal(await store.renew(lease), true);
  assert.equal(await store.checkpoint(lease, LARGE, "more"), `${LARGE}more`);
  assert.equal(network.largeStatementCount, 0);
  assert.equal((await store.inspect(lease.id)).progress, `${LARGE}more`);
});

test("of two inserts for one id in a batch, the second gets the first one's record", async () => {
  await using observed = await createObservedStore();
  const { store, network } = observed;
  const lease = createLease();
  const records = await Promise.all([
    store.reserve({ ...lease, labels: "first" }),
    store.reserve({ ...lease, labels: "second" }),
  ]);
  assert.deepEqual(records.map(({ labels }) => labels), ["first", "first"]);
  assert.equal(network.statementCount, 1);
});

test("of several appends to one journal in a batch, none is lost", async () => {
  await using observed = await createObservedStore();
  const { store } = observed;
  const lease = createLease();
  await store.reserve(lease);
  const entries = ["a", "b", "c"];
  await Promise.all(entries.map((entry) => store.checkpoint(lease, "", entry)));
  assert.deepEqual([...(await store.inspect(lease.id)).progress].sort(), entries);
});

test("a batch stores text that contains the field separator unchanged", async () => {
  await using observed = await createObservedStore();
  const { store } = observed;
  const results = ["plain", "\x1f", "a\x1f\x1fb<", ""];
  const leases = results.map((labels) => createLease({ labels }));
  await Promise.all(leases.map((lease) => store.reserve(lease)));
  await Promise.all(leases.map((lease, index) => store.complete(lease, results[index])));
  const replays = await Promise.all(leases.map(({ id }) => store.reserve(createClaim({ id }))));
  assert.deepEqual(replays.map(({ result }) => result), results);
  assert.deepEqual(replays.map(({ labels }) => labels), results);
});

test("a single claim, completion and replay take one statement each", async () => {
  await using observed = await createObservedStore();
  const { store, network } = observed;
  const lease = createLease();
  await store.reserve(lease);
  await store.complete(lease, "done");
  assert.equal((await store.reserve(createClaim({ id: lease.id }))).result, "done");
  assert.equal(network.statementCount, 3);
});
