// Store calls that many tests make. Nothing here needs a server.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { storeContract } from "../../stores/conformance/mod.ts";
import type { Claim, Lease, ListedRecord, Store } from "../../stores/types.ts";

/** Creates a new owner's claim on a new id. */
export function createClaim(overrides?: Partial<Claim>): Claim {
  return {
    id: crypto.getRandomValues(new Uint8Array(32)).toHex(),
    fingerprint: "same",
    owner: crypto.randomUUID(),
    leaseMs: 120_000,
    retentionMs: 120_000,
    takeover: true,
    ...overrides,
  };
}

/** Reserves a new id as a new owner, and returns the lease. */
export async function acquireLease(store: Store, overrides?: Partial<Claim>): Promise<Lease> {
  const claim = createClaim(overrides);
  const { owner, attempt } = await store.reserve(claim);
  assert.equal(owner, claim.owner);
  return { ...claim, attempt };
}

/** Reserves `count` new ids concurrently, and returns them sorted. */
export async function createRecords(store: Store, count: number, overrides?: Partial<Claim>) {
  const leases = Array.from({ length: count }, () => acquireLease(store, overrides));
  return (await Promise.all(leases)).map(({ id }) => id).sort();
}

export async function listRecords(store: Store): Promise<ListedRecord[]> {
  return (await Array.fromAsync(store.list!())).flat();
}

/** Returns the distinct ids that `list` yields, sorted. */
export async function listIds(store: Store): Promise<string[]> {
  return [...new Set((await listRecords(store)).map(({ id }) => id))].sort();
}

/** Reserves, completes and replays a record, and returns its id. */
export async function roundTrip(store: Store, claim = createClaim()): Promise<string> {
  assert.equal((await store.reserve(claim)).owner, claim.owner);
  assert.equal(await store.complete({ ...claim, attempt: 1 }, "done"), true);
  assert.equal((await store.reserve(createClaim({ id: claim.id }))).result, "done");
  return claim.id;
}

/** As `Promise.all`, but it rejects only once all have settled, so that no cleanup runs too early. */
export async function awaitAll(promises: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(promises)) {
    if (result.status === "rejected") throw result.reason;
  }
}

/** Runs all rules concurrently, which is faster and also interleaves their commands on each connection. */
export function checkContract(store: Store, ...others: Store[]): Promise<void> {
  return awaitAll(storeContract(store, ...others).map(({ run }) => run()));
}

/** Retries `action` until it succeeds, for at most 40 seconds. */
export async function retryUntilSuccess<T>(action: () => Promise<T>): Promise<T> {
  for (const deadline = Date.now() + 40_000;; await sleep(50)) {
    try {
      return await action();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Makes enough concurrent calls to use every node of a cluster, or several connections of a pool. */
export function runConcurrentRoundTrips(store: Store): Promise<void> {
  return awaitAll(Array.from({ length: 40 }, () => roundTrip(store)));
}
