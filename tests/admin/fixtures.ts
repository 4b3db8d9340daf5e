// The stores, servers and records that the tests of ./admin and of the command start from.

import { after } from "node:test";
import { idOf, MemoryStore } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";
import { interceptStore, startTestServer, waitUntil } from "../support/http.ts";
import { startRedisCluster } from "../support/servers/mod.ts";
import { createFileNamespace, createUniqueName, KINDS } from "../support/stores.ts";

/** Returns `[name, store]` for each built-in store. They stay open until the test file ends. */
export async function openAllStores() {
  const cluster = await startRedisCluster();
  const clusterStore = await openStore(cluster.url);
  after(() => clusterStore.close().then(() => cluster.stop()));
  const stores = [["a Redis Cluster", clusterStore]];
  for (const kind of KINDS) {
    stores.push([kind, await createFileNamespace(kind).open({ autoPurge: false })]);
  }
  return stores;
}

/** A store with only the methods that the contract requires. */
export const createMinimalStore = () => interceptStore(new MemoryStore(), {});

export const createEncryptionKey = () => crypto.getRandomValues(new Uint8Array(32)).toBase64();

export function throwError() {
  throw new Error("boom");
}

/** Starts a server whose scope and `tenant` label are unique to it. */
export function startTenantServer(store, handler?, options = {}) {
  const tenant = options.labels?.().tenant ?? createUniqueName();
  const labels = { tenant };
  const defaults = { store, scope: () => tenant, labels: () => labels };
  const server = startTestServer(handler, { ...defaults, ...options });
  const getRecordId = (key = "k") => idOf({ scope: tenant, method: "POST", path: "/orders", key });
  async function postForStatus(key = "k") {
    const response = await server.post({ key });
    await response.arrayBuffer();
    return response.status;
  }
  return { ...server, tenant, labels, getRecordId, postForStatus };
}

/** Acquires a new key, and returns the lease. */
export async function createRunningRecord(store, { labels = {}, ...overrides } = {}) {
  const id = await idOf({ name: "test", key: createUniqueName() });
  const durations = { leaseMs: 600_000, retentionMs: 600_000 };
  const claim = { id, fingerprint: "f", owner: "old", takeover: false, ...durations, ...overrides };
  await store.reserve({ ...claim, labels: JSON.stringify(labels) });
  return { ...claim, attempt: 1 };
}

/** Returns a lease that has expired. Its owner can still use it. */
export async function createAbandonedRecord(store, overrides = {}) {
  const lease = await createRunningRecord(store, { leaseMs: 60, ...overrides });
  await waitUntil(async () => (await store.inspect(lease.id)).lapsed);
  return lease;
}

/** Wraps `store` so that `beforeAmend` is awaited before each `amend`, with the same arguments. */
export function interceptAmend(store, beforeAmend) {
  return interceptStore(store, {
    list: () => store.list(),
    async amend(...args) {
      await beforeAmend(...args);
      return await store.amend(...args);
    },
  });
}
