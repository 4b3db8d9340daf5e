// Version 1 of each stored format. Every later release must read these bytes, so never edit them.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { once } from "../../middleware/once.ts";
import { MemoryStore, withIdempotency } from "../../mod.ts";
import { createRequestInit } from "../support/http.ts";
import { createNamespace, redis, sql } from "../support/stores.ts";
import golden from "./v1.json" with { type: "json" };

const RECORDS = [...golden.requests, golden.call];
const VALUE = {
  at: new Date("2027-01-02"),
  n: 7n,
  bytes: Uint8Array.of(0, 255),
  map: new Map([["é", 1]]),
  none: undefined,
};
const CREATED_AT = 1_798_848_000_000;
const readGolden = (name) => readFileSync(new URL(name, import.meta.url), "utf8");
const runJob = (store, work) => once(work, { store, name: "job", key: () => "m1" })();

function sendRequest(store, handler, { user, key, path, type, body }) {
  const request = new Request(
    `http://localhost${path}`,
    createRequestInit({ key, body, headers: { "content-type": type } }),
  );
  return withIdempotency(handler, { store, scope: () => user, maxResponseBytes: 100 })(request);
}

/** Each inserts the golden records as a store of version 1 would have written them. */
const LOADERS = {
  async redis({ options: { prefix } }) {
    for (const { id, fingerprint, result } of RECORDS) {
      await redis([
        "SET",
        prefix + id,
        `1:d:owner-1:2:${CREATED_AT}:60000:${fingerprint}:${result}`,
        "PX",
        "60000",
      ]);
    }
  },
  async postgres({ options: { schema } }) {
    await sql(readGolden("postgres_v1.sql").replaceAll("golden", schema));
    for (const { id, fingerprint, result } of RECORDS) {
      await sql(
        `insert into ${schema}.oncekey_records values
        (to_timestamp($1), now(), now() + '1 min', 2, decode($2, 'hex'), 'finished', $3, 'owner-1', $4)`,
        [CREATED_AT / 1000, id, fingerprint, result],
      );
    }
  },
  sqlite({ url }) {
    const database = new DatabaseSync(url.slice("sqlite:".length));
    database.exec(readGolden("sqlite_v1.sql"));
    const insert = database.prepare(
      "insert into oncekey_records_v1 values (?, 'finished', ?, 'owner-1', 2, ?, ?, ?, ?)",
    );
    for (const { id, fingerprint, result } of RECORDS) {
      insert.run(id, fingerprint, CREATED_AT, Date.now(), Date.now() + 60_000, result);
    }
    database.close();
  },
};

for (const [kind, loadRecords] of Object.entries(LOADERS)) {
  test(`${kind}: records of version 1 are replayed`, async () => {
    await using namespace = createNamespace(kind);
    await loadRecords(namespace);
    const store = await namespace.open();
    for (const { name, id, request, answer: { status, headers = {}, hex } } of golden.requests) {
      const response = await sendRequest(store, assert.fail, request);
      assert.equal(response.status, status, name);
      for (const header in headers) assert.equal(response.headers.get(header), headers[header]);
      if (hex !== undefined) assert.equal((await response.bytes()).toHex(), hex);
      const { owner, attempt, createdAt } = await store.inspect(id);
      assert.deepEqual([owner, attempt, createdAt], ["owner-1", 2, CREATED_AT]);
    }
    assert.deepEqual(await runJob(store, assert.fail), VALUE);
  });
}

test("redis: running and free records of version 1 are read", async () => {
  await using namespace = createNamespace("redis");
  const store = await namespace.open();
  const values = {
    "1:r:o:1:-600000:1000:f:": ["running", false, 1000],
    "1:r:o:1:-600000:600000:f:": ["running", true, 600_000],
    "1:f:o:1:-600000:600000:f:": ["free", false, 600_000],
  };
  for (const [value, expected] of Object.entries(values)) {
    await redis(["SET", `${namespace.options.prefix}id`, value, "PX", "600000"]);
    const { state, lapsed, createdAt, leaseEndsAt, expiresAt } = await store.inspect("id");
    assert.deepEqual([state, lapsed, expiresAt - leaseEndsAt, expiresAt - createdAt], [
      ...expected,
      600_000,
    ]);
  }
});

test("this release writes the same ids and results, and salts the fingerprints", async () => {
  const store = new MemoryStore();
  for (const { request, answer: { status, headers, hex } } of golden.requests) {
    await sendRequest(store, () => {
      if (status === 500) throw new Error("no");
      if (status === 410) return new Response("x".repeat(101));
      return new Response(hex ? Uint8Array.fromHex(hex) : null, { status, headers });
    }, request).catch(() => {});
  }
  await runJob(store, () => VALUE);
  for (const { id, fingerprint, result } of RECORDS) {
    const record = await store.inspect(id);
    assert.equal(record.result, result);
    assert.equal(record.fingerprint === fingerprint, fingerprint === "-");
  }
});
