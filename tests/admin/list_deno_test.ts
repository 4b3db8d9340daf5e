import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { list } from "../../admin/mod.ts";
import { MemoryStore } from "../../mod.ts";
import { createClaim } from "../stores/helpers.ts";
import { waitUntil } from "../support/http.ts";
import {
  createAbandonedRecord,
  createEncryptionKey,
  createMinimalStore,
  openAllStores,
  startTenantServer,
  throwError,
} from "./fixtures.ts";

const listAll = (store, options) => Array.fromAsync(list(store, options));

for (const [name, store] of await openAllStores()) {
  describe(`on ${name}`, () => {
    test("each record has its outcome, labels and finished steps", async () => {
      const completion = Promise.withResolvers();
      const handlers = {
        response: () => new Response("x".repeat(5000), { status: 201 }),
        unknown: throwError,
        free: () => new Response(null, { status: 429 }),
        running: () => completion.promise,
        async waiting(operation) {
          await operation.step("order", () => "private");
          await operation.step("charge", throwError, { onAbandoned: "refuse" });
        },
      };
      using server = startTenantServer(store, (_, operation) => handlers[operation.key](operation));
      const { labels } = server;
      const running = server.postForStatus("running");
      for (const key of ["response", "unknown", "free", "waiting"]) await server.postForStatus(key);
      await waitUntil(() => server.runs.length === 5);
      const abandoned = await createAbandonedRecord(store, { labels });

      const byOutcome = Object.fromEntries(
        (await listAll(store, { labels })).map((record) => [record.outcome, record]),
      );
      assert.equal(Object.keys(byOutcome).length, 6);
      for (const key of Object.keys(handlers)) {
        assert.equal(byOutcome[key].id, await server.getRecordId(key));
      }
      assert.deepEqual([byOutcome.abandoned.id, byOutcome.response.status], [abandoned.id, 201]);
      assert.deepEqual([byOutcome.waiting.steps, byOutcome.waiting.labels], [["order"], labels]);
      assert.doesNotMatch(JSON.stringify(byOutcome), /private|xxx/);

      const filtered = await listAll(store, { labels, outcome: ["abandoned", "unknown"] });
      assert.deepEqual(filtered.map(({ outcome }) => outcome).sort(), ["abandoned", "unknown"]);
      assert.deepEqual(await listAll(store, { labels: { ...labels, route: "/" } }), []);
      completion.resolve(new Response());
      await running;
    });

    test("a label with special characters matches only itself", async () => {
      const tenant = `'; drop table t; -- ]] %s .* " \\ \0 \n é😀\ud800`;
      using server = startTenantServer(store, undefined, {
        labels: () => ({ tenant }),
        scope: () => "ada",
      });
      await server.postForStatus();
      const [record, ...others] = await listAll(store, { labels: { tenant } });
      assert.deepEqual([record.labels, others], [{ tenant }, []]);
      for (const tenant of ["%", "*", ".*", "'"]) {
        assert.deepEqual(await listAll(store, { labels: { tenant } }), []);
      }
    });

    test("an encrypted record is listed without a key", async () => {
      using server = startTenantServer(store, undefined, {
        encryption: { keys: [createEncryptionKey()] },
      });
      await server.postForStatus();
      const reports = [];
      const onProgress = (report) => reports.push(report);
      const [{ outcome, sealed }] = await listAll(store, { labels: server.labels, onProgress });
      assert.deepEqual([outcome, sealed, reports.at(-1).matched], ["response", true, 1]);
    });
  });
}

test("a store without the list method is rejected", () => {
  assert.throws(() => list(createMinimalStore()), /TypeError.*method "list"/);
});

test("an invalid option throws before the first iteration", () => {
  const store = new MemoryStore();
  assert.throws(() => list(store, { outcome: "lost" }), /"outcome" must be/);
  assert.throws(() => list(store, { label: {} }), /"label" is not an option/);
  for (const labels of [{ tenant: undefined }, new Map(), "tenant", null]) {
    assert.throws(() => list(store, { labels }), /plain object of strings/);
  }
});

test("a plaintext result in an encrypted record is listed as corrupt", async () => {
  const store = new MemoryStore();
  const lease = { ...createClaim({ labels: "s" }), attempt: 1 };
  await store.reserve(lease);
  await store.complete(lease, "1v[1]");
  const [{ outcome }] = await Array.fromAsync(list(store));
  assert.equal(outcome, "corrupt");
});
