// Expired records: `purge`, and the purge with which `erase` ends.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { createConnection } from "mysql2/promise";
import pg from "pg";
import { erase } from "../../admin/mod.ts";
import { createRunningRecord } from "../admin/fixtures.ts";
import { interceptStore, waitUntil } from "../support/http.ts";
import { createFileNamespace, createNamespace } from "../support/stores.ts";
import { getStoreFlags, runCli, runCliJson } from "./run_cli.ts";

const labels = { tenant: "acme" };

async function createExpiredRecord(store) {
  const { id } = await createRunningRecord(store, { leaseMs: 1, retentionMs: 1, labels });
  await waitUntil(async () => !await store.inspect(id));
  return id;
}

for (const kind of ["sqlite", "redis", "postgres", "mysql"]) {
  test(`purge on ${kind} deletes the expired records and no other`, async () => {
    await using namespace = createNamespace(kind);
    const store = await namespace.open({ autoPurge: false });
    const liveLease = await createRunningRecord(store);
    await Promise.all(Array.from({ length: 25 }, () => createExpiredRecord(store)));
    const args = ["purge", "--batch", "10", ...getStoreFlags(namespace)];
    const { code, stdout, stderr } = await runCli(args);
    assert.equal(code, 0);
    assert.match(stdout, kind === "redis" ? /^Nothing to purge/ : /^Purged 25 expired records/);
    assert.match(stderr, kind === "redis" ? /^$/ : /^Purged 10 so far\n/);
    assert.equal(await store.purge(), 0);
    assert.equal(await store.renew(liveLease), true);
  });
}

test("purge --json reports the count", async () => {
  await using namespace = createNamespace("mysql");
  await createExpiredRecord(await namespace.open({ autoPurge: false }));
  assert.equal((await runCliJson(["purge", ...getStoreFlags(namespace)])).purged, 1);
});

const CONNECTORS = {
  async postgres(url) {
    const client = new pg.Client(url);
    await client.connect();
    return client;
  },
  mysql: createConnection,
};

for (const [kind, connect] of Object.entries(CONNECTORS)) {
  const namespace = createFileNamespace(kind);
  const store = await namespace.open({ autoPurge: false });

  /** Locks a row in another session's transaction, until the result is disposed. */
  const lockRow = async (id) => {
    const connection = await connect(namespace.url);
    const bytes = kind === "mysql" ? `unhex('${id}')` : `decode('${id}', 'hex')`;
    await connection.query("begin");
    await connection.query(
      `select id from ${namespace.options.schema}.oncekey_records where id = ${bytes} for update`,
    );
    return {
      async [Symbol.asyncDispose]() {
        await connection.query("rollback");
        await connection.end();
      },
    };
  };

  describe(`erase on ${kind}`, () => {
    test("reports a locked expired row, and deletes it once it is unlocked", async () => {
      const id = await createExpiredRecord(store);
      {
        await using _lock = await lockRow(id);
        const { failed, failures } = await erase(store, { labels });
        assert.deepEqual({ failed, failures }, { failed: 1, failures: [{ id, reason: "locked" }] });
      }
      const { purged, failed } = await erase(store, { labels });
      assert.deepEqual({ purged, failed }, { purged: 1, failed: 0 });
    });

    for (const selector of ["a label", "an id"]) {
      test(`exits with 1 for a locked expired row, given ${selector}`, async () => {
        const id = await createExpiredRecord(store);
        await using _lock = await lockRow(id);
        const args = selector === "an id" ? [id] : ["--label", "tenant=acme"];
        const { code, failures } = await runCliJson([
          "erase",
          ...args,
          ...getStoreFlags(namespace),
        ]);
        assert.deepEqual({ code, failures }, { code: 1, failures: [{ id, reason: "locked" }] });
      });
    }

    test("does not report rows that expire after each purge", async () => {
      const busyStore = interceptStore(store, {
        list: () => store.list(),
        amend: (...args) => store.amend(...args),
        listExpiredIds: (limit) => store.listExpiredIds(limit),
        purge: (limit) => store.purge(limit).finally(() => createExpiredRecord(store)),
      });
      assert.equal((await erase(busyStore, { labels })).failed, 0);
    });
  });
}
