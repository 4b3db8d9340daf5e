// If `renew` returns true it must have extended the lease, because the protocol then starts a handler.
// The model test awaits each call before the next, and so cannot produce these races.

import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { fromPg, PostgresStore } from "../../stores/postgres/mod.ts";
import { waitUntil } from "../support/http.ts";
import { createFileNamespace, createNamespace, KINDS } from "../support/stores.ts";
import { acquireLease } from "./helpers.ts";

const HOUR_MS = 3_600_000;

const waitForLeaseExpiry = (store, { id }) =>
  waitUntil(async () => (await store.inspect(id)).lapsed);

async function acquireExpiredLease(store) {
  const lease = await acquireLease(store, { leaseMs: 1 });
  await waitForLeaseExpiry(store, lease);
  return lease;
}

for (const kind of KINDS) {
  const namespace = createFileNamespace(kind);

  test(`${kind} renews an owner whose resent reserve has acquired the key again`, async () => {
    const store = await namespace.open();
    const lease = await acquireExpiredLease(store);
    await store.release(await acquireLease(store, { id: lease.id }));
    assert.equal((await store.reserve(lease)).attempt, 3);
    await waitForLeaseExpiry(store, lease);

    assert.equal(await store.renew({ ...lease, leaseMs: HOUR_MS }), true);
    const { lapsed, attempt } = await store.inspect(lease.id);
    assert.deepEqual({ lapsed, attempt }, { lapsed: false, attempt: 3 });
  });

  test(`${kind} rejects a takeover if the owner renews between its read and its write`, async () => {
    const store = await namespace.open();
    const lease = await acquireExpiredLease(store);
    const swap = store.swap.bind(store);
    store.swap = async (id, expected, draft) => {
      if (expected && draft.owner === "other") await store.renew({ ...lease, leaseMs: HOUR_MS });
      return await swap(id, expected, draft);
    };
    assert.equal((await store.reserve({ ...lease, owner: "other" })).owner, lease.owner);
  });
}

test("postgres does not confirm a renewal while a takeover is committing", async () => {
  await using namespace = createNamespace("postgres");
  const store = await namespace.open();
  const lease = await acquireExpiredLease(store);

  // The open transaction simulates a takeover's statement that is waiting for its WAL flush.
  await using stack = new AsyncDisposableStack();
  const client = stack.adopt(new pg.Client(namespace.url), (client) => client.end());
  await client.connect();
  const { schema } = namespace.options;
  const otherStore = new PostgresStore(fromPg(client), { schema, autoPurge: false });
  await client.query("begin");
  await acquireLease(otherStore, { id: lease.id });
  const renew = () => store.renew({ ...lease, leaseMs: HOUR_MS });
  await assert.rejects(renew(), { code: "locked" });
  await client.query("commit");
  assert.equal(await renew(), false);
});
