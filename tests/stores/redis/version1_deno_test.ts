// Redis values of format version 1, as release 0.1 wrote them and as release 0.2 amended them.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { waitUntil } from "../../support/http.ts";
import { loadRelease } from "../../support/release.ts";
import { createFileNamespace, redis } from "../../support/stores.ts";
import { createClaim, roundTrip } from "../helpers.ts";

const CREATED_AT = 1_798_848_000_000;
const RETENTION_MS = 600_000;

const namespace = createFileNamespace("redis");
const store = await namespace.open();
const oldStore = await (await loadRelease()).openStore(namespace.url, namespace.options);
after(() => oldStore.close());

const readValue = (id) => redis(["GET", namespace.options.prefix + id]);
const waitForLeaseExpiry = (id) => waitUntil(async () => (await store.inspect(id)).lapsed);

/** Stores a running value whose lease has expired. Release 0.2 appended "-TOKEN" for a grace period. */
async function writeExpiredLease(suffix) {
  const { id } = createClaim();
  const value = `1:r:old-owner:1:${CREATED_AT}:${RETENTION_MS}:same:${suffix}`;
  await redis(["SET", namespace.options.prefix + id, value, "PX", `${RETENTION_MS}`]);
  return id;
}

test("a finished value replays, and is not rewritten", async () => {
  const id = await roundTrip(oldStore);
  const value = await readValue(id);
  const { result, marks, progress, labels } = await store.reserve(createClaim({ id }));
  assert.deepEqual([result, marks, progress, labels], ["done", "", "", ""]);
  assert.equal(await readValue(id), value);
});

test("a finished value keeps its result when its labels are amended", async () => {
  const lease = { ...createClaim(), attempt: 1 };
  const result = "1:r:$1:$&:\n::";
  await oldStore.reserve(lease);
  await oldStore.complete(lease, result);
  assert.equal(await store.amend(lease.id, await store.inspect(lease.id), { labels: "a" }), true);
  const record = await store.inspect(lease.id);
  assert.deepEqual([record.state, record.result, record.labels], ["finished", result, "a"]);
});

test("a free value is granted, and keeps its creation time", async () => {
  const lease = { ...createClaim(), attempt: 1 };
  await oldStore.reserve(lease);
  await oldStore.release(lease);
  const { createdAt } = await oldStore.inspect(lease.id);
  await store.reserve(createClaim({ id: lease.id, labels: "a" }));
  const granted = await store.inspect(lease.id);
  assert.deepEqual([granted.attempt, granted.labels, granted.createdAt], [2, "a", createdAt]);
});

test("a running value is not taken over before its lease expires", async () => {
  const claim = createClaim();
  await oldStore.reserve(claim);
  assert.equal((await store.reserve(createClaim({ id: claim.id }))).owner, claim.owner);
});

test("a grace period converts a running value to version 2, and a takeover follows it", async () => {
  const id = await writeExpiredLease("");
  const claim = createClaim({ id, leaseMs: 1, takeover: false, givesNotice: true });
  assert.equal((await store.reserve(claim)).owner, "old-owner");
  assert.match(await readValue(id), /^2:r:old-owner:1:/);

  await waitForLeaseExpiry(id);
  const takeover = createClaim({ id, afterNotice: claim.owner });
  await store.reserve(takeover);
  const { owner, attempt, createdAt } = await store.inspect(id);
  assert.deepEqual([owner, attempt, createdAt], [takeover.owner, 2, CREATED_AT]);
});

test("a grace period that release 0.2 stored is read as flags, not as a result", async () => {
  const { state, marks, result } = await store.inspect(await writeExpiredLease("-token"));
  assert.deepEqual([state, marks, result], ["running", "-token", ""]);
});

test("a grace period that release 0.2 stored permits a takeover with its token", async () => {
  const takeover = createClaim({ id: await writeExpiredLease("-token"), afterNotice: "token" });
  await store.reserve(takeover);
  const { owner, attempt, createdAt } = await store.inspect(takeover.id);
  assert.deepEqual([owner, attempt, createdAt], [takeover.owner, 2, CREATED_AT]);
});

test("a grace period that release 0.2 stored permits no takeover with another token", async () => {
  const takeover = createClaim({ id: await writeExpiredLease("-token"), afterNotice: "other" });
  assert.equal((await store.reserve(takeover)).owner, "old-owner");
});

test("a running value with any other suffix is corrupt, and is not overwritten", async () => {
  const id = await writeExpiredLease("30000");
  const value = await readValue(id);
  await assert.rejects(store.reserve(createClaim({ id })), { code: "corrupt" });
  assert.equal(await readValue(id), value);
});
