// The pages of `list`. Redis's drivers, clusters and proxies are tested in drivers/ and redis/.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { openStore } from "../../stores/open.ts";
import { PAGE_BYTES, PAGE_RECORDS } from "../../stores/rows.ts";
import { waitUntil } from "../support/http.ts";
import { startRedis } from "../support/servers/mod.ts";
import { createNamespace } from "../support/stores.ts";
import { acquireLease, createRecords, retryUntilSuccess } from "./helpers.ts";

for (const kind of ["sqlite", "redis", "postgres", "mysql"] as const) {
  describe(`list on ${kind}`, () => {
    test("yields pages of at most PAGE_RECORDS, without expired records", async () => {
      await using namespace = createNamespace(kind);
      const store = await namespace.open({ autoPurge: false });
      const expiredIds = await createRecords(store, 600, { leaseMs: 1, retentionMs: 1 });
      const ids = await createRecords(store, 1200);
      await waitUntil(async () => !await store.inspect(expiredIds[0]));
      const pages = await Array.fromAsync(store.list());
      assert.deepEqual([...new Set(pages.flat().map(({ id }) => id))].sort(), ids);
      // Redis's SCAN finishes its current hash bucket, and so may exceed COUNT.
      assert.ok(pages.every((page) => page.length < PAGE_RECORDS + 50));
    });

    test("truncates results but not journals, and ends a page after PAGE_BYTES", async () => {
      await using namespace = createNamespace(kind);
      const store = await namespace.open();
      const journal = "j".repeat(PAGE_BYTES * 0.6);
      for (let count = 0; count < 5; count++) {
        const lease = await acquireLease(store, { labels: '{"a":"b"}' });
        await store.checkpoint(lease, "", journal);
        await store.complete({ ...lease, keepsProgress: true }, "r".repeat(100_000));
      }
      const pages = await Array.fromAsync(store.list());
      assert.ok(pages.every((page) => page.length <= 2));
      assert.equal(pages.flat().length, 5);
      for (const record of pages.flat()) {
        assert.deepEqual([record.result, record.labels], ["r".repeat(32), '{"a":"b"}']);
        assert.ok(record.progress === journal);
      }
    });
  });
}

test("list fails if its Redis server restarts", async () => {
  await using server = await startRedis();
  await using store = await openStore(server.url);
  await createRecords(store, 2 * PAGE_RECORDS);
  const listing = store.list()[Symbol.asyncIterator]();
  await listing.next();
  await server.kill();
  await server.start();
  await retryUntilSuccess(() => store.inspect("0"));
  await assert.rejects(Array.fromAsync(listing), /server has changed/);
});
