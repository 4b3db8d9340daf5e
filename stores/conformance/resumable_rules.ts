// The rules for a store that has `checkpoint`, and so stores flags, journals and labels.

import { encodeFlags } from "../../formats/flags.ts";
import { readFlags } from "../state_machine.ts";
import type { Lease } from "../types.ts";
import {
  createId,
  expect,
  type Fixture,
  LONG_MS,
  type Rules,
  SHORT_MS,
  SPECIAL_TEXT,
  waitForExpiry,
} from "./fixture.ts";

const STARTS_GRACE_PERIOD = { takeover: false, givesNotice: true };

/** Starts a grace period on the expired lease, waits until it ends, and returns its token. */
async function expireGracePeriod(t: Fixture): Promise<string> {
  const claim = t.createClaim(STARTS_GRACE_PERIOD);
  await t.store.reserve(claim);
  await waitForExpiry();
  return claim.owner;
}

/** Flags the running record as erased, as `erase` does. */
async function markErased(t: Fixture, { id, leaseMs, bound }: Lease): Promise<void> {
  const marks = encodeFlags({ leaseMs, bound, erased: true });
  const changes = { marks, leaseMs, progress: "", labels: "" };
  expect("amend", await t.store.amend!(id, (await t.store.inspect(id))!, changes), true);
}

export const RESUMABLE_RULES: Rules = {
  async "grace period: it leaves the record to its owner, for half of the owner's lease"(t) {
    const { owner } = await t.acquireExpired();
    const claim = t.createClaim(STARTS_GRACE_PERIOD);
    const extended = await t.store.reserve(claim);
    expect("the reserve that starts it", extended, { state: "running", owner, attempt: 1 });
    expect("its token", readFlags(t.id, extended).graceToken, claim.owner);
    await waitForExpiry();
    const expired = await t.store.reserve(t.createClaim({ takeover: false }));
    expect("the record after it", expired, { owner, lapsed: true, marks: extended.marks });
    const { lapsedForMs = 0 } = expired;
    expect("0 < lapsedForMs < a minute", lapsedForMs > 0 && lapsedForMs < LONG_MS, true);
    await t.acquire(2, { afterNotice: claim.owner });
  },

  async "grace period: a live lease and another payload start none"(t) {
    const lease = await t.acquireExpired();
    const { marks } = (await t.store.inspect(t.id))!;
    await t.expectReserve({ lapsed: true, marks }, { ...STARTS_GRACE_PERIOD, fingerprint: "x" });
    await t.store.renew(lease);
    const live = await t.store.reserve(t.createClaim(STARTS_GRACE_PERIOD));
    expect("the token of a live lease", readFlags(t.id, live).graceToken, undefined);
  },

  async "grace period: a renewal or a checkpoint cancels it, even if the lease expires again"(t) {
    const lease = { ...await t.acquireExpired(), leaseMs: SHORT_MS };
    for (const write of [() => t.store.renew(lease), () => t.store.checkpoint!(lease, "", "a\n")]) {
      const afterNotice = await expireGracePeriod(t);
      await write();
      await waitForExpiry();
      await t.expectReserve({ owner: lease.owner, lapsed: true }, { afterNotice });
    }
  },

  async "grace period: its owner can still complete"(t) {
    const lease = await t.acquireExpired();
    const afterNotice = await expireGracePeriod(t);
    expect("complete", await t.store.complete(lease, "slow"), true);
    await t.expectReserve({ state: "finished", result: "slow" }, { afterNotice });
  },

  async "binding: a key that was taken over stays bound to its payload after any release"(t) {
    await t.acquireExpired();
    for (const attempt of [2, 3]) {
      await t.store.release({ ...await t.acquire(attempt), leaseMs: SHORT_MS });
      await t.store.release({ ...t.createClaim({ fingerprint: "other" }), attempt: 0 });
      await t.store.release({ ...t.createClaim({ leaseMs: SHORT_MS }), attempt: 0 });
      await waitForExpiry();
      await t.expectReserve({ state: "free", fingerprint: "same", attempt }, {
        fingerprint: "other",
      });
    }
  },

  async "binding: a release can request it, and forget ends it"(t) {
    await t.store.release({ ...await t.acquire(1), bound: true });
    await t.expectReserve({ state: "free", fingerprint: "same" }, { fingerprint: "other" });
    expect("forget", await t.store.forget(t.id), "forgotten");
    await t.acquire(2, { fingerprint: "other" });
  },

  async "binding: a free key that is not bound expires after leaseMs"(t) {
    await t.store.release({ ...await t.acquire(1), leaseMs: SHORT_MS });
    await waitForExpiry();
    await t.expectStored(undefined);
  },

  async "checkpoint: any journal is returned unchanged, after a renewal and a takeover"(t) {
    const lease = await t.acquire(1);
    const entries = [`first ${SPECIAL_TEXT}`, `second ${SPECIAL_TEXT.repeat(2000)}`, "third"];
    let progress = "";
    for (const entry of entries) {
      expect("checkpoint", await t.store.checkpoint!(lease, progress, entry), progress + entry);
      progress += entry;
    }
    await t.store.renew({ ...lease, leaseMs: SHORT_MS });
    await waitForExpiry();
    const afterNotice = await expireGracePeriod(t);
    await t.expectReserve({ attempt: 2, progress }, { afterNotice });
  },

  async "checkpoint: a resent or stale call neither repeats nor drops an entry"(t) {
    const lease = await t.acquire(1);
    await t.store.checkpoint!(lease, "", "a\n");
    await t.store.checkpoint!(lease, "a\n", "b\n");
    expect("the first, resent", await t.store.checkpoint!(lease, "", "a\n"), "a\nb\n");
    expect("one with a stale journal", await t.store.checkpoint!(lease, "a\n", "c\n"), "a\nb\nc\n");
    expect("one with no entries", await t.store.checkpoint!(lease, "", ""), "a\nb\nc\n");
  },

  async "checkpoint: every entry of concurrent calls and renewals is stored"(t) {
    const lease = await t.acquire(1);
    const entries = ["a\n", "b\n", "c\n", "d\n"];
    await Promise.all(entries.flatMap((entry) => [
      t.store.checkpoint!(lease, "", entry),
      t.store.renew(lease),
    ]));
    const { progress = "" } = (await t.store.inspect(t.id))!;
    expect("the journal, sorted", progress.split(/(?<=\n)/).sort().join(""), entries.join(""));
  },

  async "checkpoint: it binds the key, and a release keeps the journal"(t) {
    const lease = await t.acquire(1);
    await t.store.checkpoint!(lease, "", "a\n");
    await t.store.release({ ...lease, leaseMs: SHORT_MS });
    await waitForExpiry();
    await t.expectReserve({ state: "free" }, { fingerprint: "other" });
    await t.expectReserve({ attempt: 2, progress: "a\n" });
  },

  async "checkpoint: only the owner of a running record can call it"(t) {
    const append = (lease: Lease) => t.store.checkpoint!(lease, "", "a");
    expect("on an absent id", await append({ ...t.createClaim(), attempt: 1 }), undefined);
    const previous = await t.acquireExpired();
    const lease = await t.acquire(2);
    expect("by a previous owner", await append(previous), undefined);
    await t.store.release(lease);
    expect("after a release", await append(lease), undefined);
    await t.expectStored({ state: "free", progress: "" });
  },

  "atomicity: a checkpoint and a takeover never both succeed"(t) {
    return t.raceTakeover(async (store, previous) =>
      await store.checkpoint!(previous, "", "a") === "a"
    );
  },

  async "journal: a completion without keepsProgress deletes it, and so does forget"(t) {
    for (const keepsProgress of [false, true]) {
      const lease = await t.acquire(1, { id: createId() });
      await t.store.checkpoint!(lease, "", "a\n");
      await t.store.complete({ ...lease, keepsProgress }, "done");
      const progress = keepsProgress ? "a\n" : "";
      await t.expectStored({ result: "done", progress }, lease.id);
      await t.store.forget(lease.id);
      await t.expectStored({ progress: "" }, lease.id);
    }
  },

  async "journal: stopsAtProgress leaves a free record that has one unchanged"(t) {
    const lease = await t.acquire(1, { stopsAtProgress: true });
    await t.store.checkpoint!(lease, "", "a\n");
    await t.store.release(lease);
    await t.expectReserve({ state: "free", attempt: 1, progress: "a\n" }, {
      stopsAtProgress: true,
    });
  },

  async "labels: a bound key keeps them after a grant that has none"(t) {
    await t.store.release({ ...await t.acquire(1, { labels: "tenant" }), bound: true });
    await t.expectReserve({ attempt: 2, labels: "tenant" });
  },

  async "labels: a grant's labels are kept by every later write"(t) {
    const lease = await t.acquireExpired({ labels: SPECIAL_TEXT });
    await expireGracePeriod(t);
    await t.store.renew(lease);
    await t.store.checkpoint!(lease, "", "a\n");
    await t.store.complete(lease, "done");
    await t.expectStored({ labels: SPECIAL_TEXT, result: "done" });
  },
};

/** The rules for a store that has `amend`. */
export const AMEND_RULES: Rules = {
  async "amend: it changes a record only if that is unchanged since it was read"(t) {
    const lease = await t.acquireExpired();
    const changes = { state: "finished", owner: "admin", result: "settled", marks: "0" } as const;
    const stale = (await t.store.inspect(t.id))!;
    await t.store.renew(lease);
    expect("amend after a renewal", await t.store.amend!(t.id, stale, changes), false);
    const current = (await t.store.inspect(t.id))!;
    expect("amend", await t.store.amend!(t.id, current, changes), true);
    await t.expectReserve(changes);
    await t.expectFenced(lease);
  },

  async "erasure: the owner continues, and stores no entry and no result"(t) {
    const lease = await t.acquire(1, { labels: "tenant" });
    await t.store.checkpoint!(lease, "", "secret\n");
    await markErased(t, lease);
    expect("renew", await t.store.renew(lease), true);
    expect("checkpoint", await t.store.checkpoint!(lease, "secret\n", "more\n"), "");
    expect("complete", await t.store.complete(lease, "secret"), true);
    const record = (await t.store.inspect(t.id))!;
    expect("inspect", record, { state: "finished", result: "", progress: "", labels: "" });
    expect("the erased flag", readFlags(t.id, record).erased, true);
  },

  async "erasure: the key is never granted again, unless it was not bound"(t) {
    for (const bound of [true, false]) {
      const lease = { ...await t.acquire(1, { id: createId() }), bound };
      await markErased(t, { ...lease, leaseMs: SHORT_MS });
      await waitForExpiry();
      await t.expectReserve({ owner: lease.owner }, { id: lease.id });
      expect("release", await t.store.release(lease), "released");
      if (bound) await t.expectReserve({ state: "free" }, { id: lease.id });
      else await t.acquire(2, { id: lease.id });
    }
  },
};
