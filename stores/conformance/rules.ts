// The rules for every store.

import {
  createId,
  expect,
  LONG_MS,
  type Rules,
  SHORT_MS,
  SPECIAL_TEXT,
  waitForExpiry,
} from "./fixture.ts";

export const RULES: Rules = {
  async "reserve: an absent id is granted as attempt 1"(t) {
    await t.expectStored(undefined);
    await t.acquire(1);
  },

  async "reserve: a live lease is returned unchanged, for any fingerprint"(t) {
    const { owner } = await t.acquire(1);
    const expected = { owner, fingerprint: "same", attempt: 1, lapsed: false };
    for (const fingerprint of ["other", "same"]) {
      await t.expectReserve({ state: "running", ...expected }, { fingerprint });
    }
  },

  async "reserve: a resent claim keeps its grant and its attempt"(t) {
    const lease = await t.acquireExpired();
    await t.expectReserve({ state: "running", owner: lease.owner, attempt: 1 }, lease);
  },

  async "reserve: a lease expires by its owner's durations, not by the next claim's"(t) {
    const { owner } = await t.acquire(1, { retentionMs: SHORT_MS });
    await waitForExpiry();
    await t.expectReserve({ owner, lapsed: false }, { leaseMs: 1, retentionMs: 10 * LONG_MS });
  },

  async "atomicity: of concurrent claims on an absent or free id, one is granted"(t) {
    for (let attempt = 1; attempt <= 5; attempt++) {
      await t.store.release(await t.raceClaims(attempt));
    }
  },

  async "atomicity: of concurrent claims on an expired lease, one takes over"(t) {
    await t.acquireExpired();
    await t.raceClaims(2);
  },

  "atomicity: a completion and a takeover never both succeed"(t) {
    return t.raceTakeover((store, previous) => store.complete(previous, "done"));
  },

  "atomicity: a renewal and a takeover never both succeed"(t) {
    return t.raceTakeover((store, previous) => store.renew(previous));
  },

  async "atomicity: concurrent calls on different ids do not mix their records"(t) {
    await Promise.all(Array.from({ length: 100 }, async (_, index) => {
      const id = createId();
      await t.store.complete(await t.acquire(1, { id }), `result ${index}`);
      await t.expectReserve({ state: "finished", result: `result ${index}` }, { id });
    }));
  },

  async "complete: any result is returned unchanged"(t) {
    for (const result of ["", SPECIAL_TEXT, SPECIAL_TEXT.repeat(2000)]) {
      const lease = await t.acquire(1, { id: createId() });
      expect("complete", await t.store.complete(lease, result), true);
      const expected = { state: "finished", fingerprint: "same", attempt: 1, result } as const;
      await t.expectReserve(expected, { id: lease.id, fingerprint: "other" });
    }
  },

  async "complete: the first result is kept, and a finished record is never freed"(t) {
    const lease = await t.acquire(1);
    await t.store.complete(lease, "first");
    expect("complete again", await t.store.complete(lease, "second"), true);
    expect("renew", await t.store.renew(lease), false);
    expect("release", await t.store.release(lease), "finished");
    await t.expectReserve({ state: "finished", result: "first" });
  },

  async "complete: an absent record is recreated"(t) {
    const lease = { ...t.createClaim(), attempt: 3 };
    expect("renew of an absent record", await t.store.renew(lease), false);
    expect("complete", await t.store.complete(lease, "late"), true);
    await t.expectReserve({ state: "finished", fingerprint: "same", attempt: 3, result: "late" });
  },

  async "takeover: it needs an expired lease, the same fingerprint and the takeover flag"(t) {
    const { owner } = await t.acquireExpired();
    await t.expectReserve({ owner, lapsed: true, fingerprint: "same" }, { fingerprint: "other" });
    await t.expectReserve({ owner, lapsed: true, attempt: 1 }, { takeover: false });
    await t.acquire(2);
  },

  async "takeover: until then, the owner of an expired lease can renew and complete"(t) {
    const lease = await t.acquireExpired();
    expect("renew", await t.store.renew(lease), true);
    await t.expectReserve({ owner: lease.owner, lapsed: false });
    await t.store.renew({ ...lease, leaseMs: SHORT_MS });
    await waitForExpiry();
    expect("complete", await t.store.complete(lease, "slow"), true);
  },

  async "fencing: an owner that was taken over can change nothing"(t) {
    const first = await t.acquireExpired();
    const second = await t.acquire(2);
    await t.expectFenced(first);
    await t.store.release(second);
    await t.expectFenced(first);
    const third = await t.acquire(3);
    await t.expectFenced(first);
    await t.store.complete(third, "third");
    await t.expectFenced(first);
  },

  async "fencing: the owner token is compared, not the attempt"(t) {
    await t.acquire(1);
    await t.expectFenced({ ...t.createClaim(), attempt: 1 });
  },

  async "release: it frees the id for any payload, and the attempt count is kept"(t) {
    const lease = await t.acquire(1);
    expect("release", await t.store.release(lease), "released");
    expect("release again", await t.store.release(lease), "released");
    expect("renew", await t.store.renew(lease), false);
    expect("complete", await t.store.complete(lease, "late"), false);
    await t.expectReserve({ state: "free" }, lease);
    await t.acquire(2, { fingerprint: "other", takeover: false });
  },

  async "release: it undoes a grant whose reply the owner did not receive"(t) {
    expect("release", await t.store.release({ ...await t.acquire(1), attempt: 0 }), "released");
    await t.acquire(2);
  },

  async "release: it fences a reserve that arrives after it"(t) {
    for (const attempt of [1, 2]) {
      const delayedClaim = t.createClaim();
      expect("release", await t.store.release({ ...delayedClaim, attempt: 0 }), "released");
      await t.expectReserve({ state: "free" }, delayedClaim);
      await t.store.release(await t.acquire(attempt));
    }
  },

  async "expiry: a finished record is absent after its retention"(t) {
    await t.store.complete({ ...await t.acquire(1), retentionMs: SHORT_MS }, "old");
    await waitForExpiry();
    await t.expectStored(undefined);
    await t.raceClaims(1);
  },

  async "expiry: a running record is absent after its lease and its retention"(t) {
    const previous = await t.acquireExpired({ retentionMs: SHORT_MS });
    expect("renew", await t.store.renew(previous), false);
    await t.acquire(1, { fingerprint: "other", takeover: false });
  },

  async "expiry: retention counts from completion"(t) {
    await t.store.complete(
      await t.acquire(1, { leaseMs: SHORT_MS, retentionMs: SHORT_MS }),
      "kept",
    );
    await waitForExpiry();
    await t.expectReserve({ state: "finished", result: "kept" });
  },

  async "inspect: it returns the record's times, and writes keep the creation time"(t) {
    const lease = await t.acquire(1);
    const { createdAt, leaseEndsAt, expiresAt } = (await t.store.inspect(t.id))!;
    const toSeconds = (ms: number): number => Math.round(ms / 1000);
    expect("the lease, in seconds", toSeconds(leaseEndsAt - createdAt), toSeconds(LONG_MS));
    expect("the retention, in seconds", toSeconds(expiresAt - leaseEndsAt), toSeconds(LONG_MS));
    await waitForExpiry();
    await t.store.renew(lease);
    await t.store.complete(lease, "done");
    await t.expectStored({ state: "finished", result: "done", createdAt });
  },

  async "forget: it frees a finished record, and a late write does not undo it"(t) {
    expect("forget of an absent id", await t.store.forget(t.id), "absent");
    const lease = await t.acquire(1);
    await t.store.complete(lease, "secret");
    expect("forget", await t.store.forget(t.id), "forgotten");
    expect("a resent complete", await t.store.complete(lease, "secret"), false);
    await t.expectStored({ state: "free", result: "" });
    await t.acquire(2);
  },

  async "forget: a running record needs force"(t) {
    const lease = await t.acquire(1);
    expect("forget", await t.store.forget(t.id), "running");
    expect("renew", await t.store.renew(lease), true);
    expect("forget with force", await t.store.forget(t.id, { force: true }), "forgotten");
    expect("complete", await t.store.complete(lease, "late"), false);
  },

  async "purge: it respects its limit, and deletes no live record"(t) {
    const { owner } = await t.acquireExpired();
    const ids = Array.from({ length: 3 }, createId);
    await Promise.all(ids.map((id) => t.acquireExpired({ id, retentionMs: SHORT_MS })));
    expect("purge(2) <= 2", await t.store.purge(2) <= 2, true);
    await t.store.purge();
    await t.expectStored({ state: "running", owner });
  },
};
