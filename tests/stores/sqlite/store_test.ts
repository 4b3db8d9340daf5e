import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "../../../stores/open.ts";
import { SqliteStore } from "../../../stores/sqlite/mod.ts";
import {
  acquireLease,
  createClaim,
  createRecords,
  retryUntilSuccess,
  roundTrip,
} from "../helpers.ts";
import { createTemporaryDatabase, queryDatabase, writeVersion1File } from "./database.ts";

test("a migration keeps the records of version 1, and the application's user_version", async () => {
  await using database = createTemporaryDatabase();
  const { finishedId, runningLease } = await writeVersion1File(database.path);
  queryDatabase(database.path, "pragma user_version = 41");
  const store = await database.openStore();
  assert.equal((await store.reserve(createClaim({ id: finishedId }))).result, "done");
  const { owner, marks } = await store.reserve(createClaim({ id: runningLease.id }));
  assert.deepEqual([owner, marks], [runningLease.owner, ""]);
  assert.equal(queryDatabase(database.path, "pragma user_version"), 41);
});

test("a migration that fails after its first statements is rolled back", async () => {
  await using database = createTemporaryDatabase();
  await writeVersion1File(database.path);
  queryDatabase(database.path, "alter table oncekey_records_v1 add progress text");
  await assert.rejects(database.openStore(), /duplicate column name: progress/);
  assert.doesNotMatch(
    queryDatabase(database.path, "select group_concat(sql) from sqlite_schema"),
    /marks/,
  );
});

test("a write waits for another connection's lock without blocking the event loop or replays", async () => {
  await using database = createTemporaryDatabase();
  const store = await database.openStore({ autoPurge: false });
  const id = await roundTrip(store);
  const otherConnection = new DatabaseSync(database.path);
  otherConnection.exec("begin immediate");
  const write = roundTrip(store);
  // The batch is sent in this iteration of the event loop, and finds the file locked.
  assert.equal(await Promise.race([write, sleep(20, "pending")]), "pending");
  assert.equal((await store.reserve(createClaim({ id }))).result, "done");
  otherConnection.close();
  await write;
});

test("reserve purges expired records unless autoPurge is false", async () => {
  await using database = createTemporaryDatabase();
  const countRows = () => queryDatabase(database.path, "select count(*) from oncekey_records_v1");
  const storeWithoutPurge = await database.openStore({ autoPurge: false });
  const liveId = await roundTrip(storeWithoutPurge);
  const shortTimes = { leaseMs: 1, retentionMs: 1 };
  await createRecords(storeWithoutPurge, 2500, shortTimes);
  const last = await acquireLease(storeWithoutPurge, shortTimes);
  await retryUntilSuccess(async () => assert.ok(!await storeWithoutPurge.inspect(last.id)));
  await storeWithoutPurge.reserve(createClaim({ id: liveId }));
  assert.equal(countRows(), 2502);

  const store = await database.openStore();
  await retryUntilSuccess(async () => {
    assert.equal((await store.reserve(createClaim({ id: liveId }))).result, "done");
    assert.equal(countRows(), 1);
  });
});

test("a path that cannot be opened is named in the error", async () => {
  await using database = createTemporaryDatabase();
  for (const path of [database.directory, join(database.directory, "missing", "records.db")]) {
    await assert.rejects(openStore(`sqlite:${path}`), (error) => {
      assert.ok(error.message.startsWith(`Cannot open sqlite:${path}: `), error.message);
      return /unable to open database/.test(error.message);
    });
    assert.throws(() => new SqliteStore(path), /unable to open database/);
  }
});

test("the path of a temporary database is rejected", () => {
  for (const path of ["", ":memory:"]) assert.throws(() => new SqliteStore(path), /name a file/);
});

test("a file that is not a database is rejected, and left unchanged", async () => {
  await using database = createTemporaryDatabase();
  const text = "This is a text file.\n".repeat(100);
  writeFileSync(database.path, text);
  await assert.rejects(database.openStore(), /Cannot open .*records\.db: file is not a database/);
  assert.equal(readFileSync(database.path, "utf8"), text);
});

test("a cached large result is read again after another connection has replaced it", async () => {
  await using database = createTemporaryDatabase();
  const reader = await database.openStore();
  const writer = await database.openStore();
  const lease = await acquireLease(reader);
  await reader.complete(lease, "a".repeat(100_000));
  const record = await reader.inspect(lease.id);
  assert.equal((await reader.inspect(lease.id)).result, record.result);

  await writer.amend(lease.id, record, { owner: "operator", result: "b".repeat(100_000) });
  assert.equal((await reader.inspect(lease.id)).result, "b".repeat(100_000));
});
