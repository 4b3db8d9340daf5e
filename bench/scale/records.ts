// Stores with a million records: their throughput, also during a purge, and their size.

import assert from "node:assert/strict";
import { statSync } from "node:fs";
import type { Store } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";
import { redis, sql } from "../../tests/support/clients.ts";
import { run } from "../../tests/support/command.ts";
import { startRedis } from "../../tests/support/servers/mod.ts";
import { buildCommand, CLI_SCRIPT, type Harness, type Runtime, RUNTIMES } from "../harness.ts";
import { startServerProcess } from "../http/server_process.ts";
import { getMedian, runRounds, type Sample, type TrialTarget } from "../measure.ts";
import { formatNumber, reportResults, reportTable, type Result } from "../report.ts";
import { createId, createStoreCase, createTemporaryDirectory, RESULT } from "../store/cases.ts";

const RECORD_COUNT = 1_000_000;
/** The size of a record is averaged over this many batches, of this many records each. */
const BATCH_COUNT = 10;
const BATCH_SIZE = 30_000;

async function insertRecords(store: Store, count: number): Promise<void> {
  const { runFirst } = createStoreCase("", store);
  let remainingCount = count;
  await Promise.all(Array.from({ length: 256 }, async () => {
    while (remainingCount-- > 0) await runFirst(createId());
  }));
}

/** Replaces the Postgres database `name` with one that has `count` records, and returns its URL. */
async function createDatabase(
  { postgresUrl }: Harness,
  name: string,
  { count = 0, isExpired = false } = {},
): Promise<string> {
  await sql(`drop database if exists ${name} with (force)`, [], postgresUrl);
  await sql(`create database ${name}`, [], postgresUrl);
  const url = Object.assign(new URL(postgresUrl), { pathname: name }).href;
  await (await openStore(url)).close();
  await sql(
    `insert into oncekey_records
    select now(), now(), now() + $2::interval + n * interval '1 ms', 1, sha256(int4send(n)), 'finished',
      repeat('f', 43), gen_random_uuid(), $3 from generate_series(1, $1) n`,
    [count, isExpired ? "-1 day" : "1 day", RESULT],
    url,
  );
  await sql("vacuum analyze", [], url);
  await sql("checkpoint", [], url);
  return url;
}

function createExpiredDatabase(harness: Harness): Promise<string> {
  return createDatabase(harness, "expired", { count: RECORD_COUNT, isExpired: true });
}

async function countExpiredRecords(url: string): Promise<number> {
  const [row] = await sql(
    "select count(*) from oncekey_records where coalesce(expires_at, purge_after) < now()",
    [],
    url,
  );
  return Number(row.count);
}

export async function measureLargeStores(harness: Harness): Promise<void> {
  await using largeRedis = await startRedis();
  await using largeRedisStore = await openStore(largeRedis.url);
  await insertRecords(largeRedisStore, RECORD_COUNT);
  const emptyUrl = await createDatabase(harness, "empty");
  const largeUrl = await createDatabase(harness, "large", { count: RECORD_COUNT });
  const results: Result[] = [];
  const purgeRows: string[][] = [];

  for (const runtime of RUNTIMES) {
    const expiredUrl = await createExpiredDatabase(harness);
    const stores = [
      { name: "Redis, empty", url: harness.redisUrl },
      { name: "Redis, a million", url: largeRedis.url, comparedTo: "Redis, empty" },
      { name: "Postgres, empty", url: emptyUrl },
      { name: "Postgres, a million", url: largeUrl, comparedTo: "Postgres, empty" },
      { name: "Postgres, purging a million", url: expiredUrl, comparedTo: "Postgres, empty" },
    ];
    await using stack = new AsyncDisposableStack();
    const targets: TrialTarget[] = [];
    for (const { name, url, comparedTo } of stores) {
      const server = stack.use(
        await startServerProcess({ runtime, target: "oncekey", storeUrl: url }),
      );
      await server.runTrial({ seconds: 1 });
      const runTrial = async (): Promise<Sample> => {
        if (url === harness.redisUrl) await redis(["FLUSHALL", "SYNC"], url);
        if (url === emptyUrl) await sql("truncate oncekey_records", [], url);
        return await server.runTrial();
      };
      targets.push({ name, comparedTo, runTrial });
    }
    const measurements = await runRounds("first", targets);
    results.push(...measurements.map((measurement) => ({ ...measurement, runtime })));
    const expiredCount = await countExpiredRecords(expiredUrl);
    assert.ok(
      expiredCount > 0 && expiredCount < RECORD_COUNT,
      `The purge did not run during all trials: ${expiredCount} expired records remain`,
    );
    purgeRows.push([runtime, ...await measurePurgeCommand(harness, runtime)]);
  }
  reportResults("million", results);
  const purgeHeaders = ["Seconds", "Throughput ratio", "p99 before, ms", "Worst p99 during, ms"];
  reportTable("purge", ["Runtime", ...purgeHeaders], purgeRows);
}

/** Runs `oncekey purge` while a server without `autoPurge` is under load. Returns table cells. */
async function measurePurgeCommand(harness: Harness, runtime: Runtime): Promise<string[]> {
  const url = await createExpiredDatabase(harness);
  await using server = await startServerProcess({
    runtime,
    target: "oncekey+no-purge",
    storeUrl: url,
  });
  await server.runTrial({ seconds: 1 });
  const before = await server.runTrial({ seconds: 5 });

  const startedAt = performance.now();
  let purgeSeconds: number | undefined;
  const command = buildCommand(runtime, CLI_SCRIPT, ["purge", "--store", url]);
  const purging = run(...command).finally(() => {
    purgeSeconds = (performance.now() - startedAt) / 1000;
  });
  const samples: Sample[] = [];
  while (purgeSeconds === undefined) samples.push(await server.runTrial());
  await purging;
  assert.equal(await countExpiredRecords(url), 0);

  return [
    formatNumber(purgeSeconds),
    (getMedian(samples.map(({ rate }) => rate)) / before.rate).toFixed(2),
    formatNumber(before.p99 / 1000),
    formatNumber(Math.max(...samples.map(({ p99 }) => p99)) / 1000),
  ];
}

function readHeapBytes(): number {
  Object(globalThis).gc();
  return Deno.memoryUsage().heapUsed;
}

function readSqliteBytes(url: string): number {
  return statSync(url.slice("sqlite:".length)).size;
}

async function readRedisBytes(url: string): Promise<number> {
  const info = String(await redis(["INFO"], url));
  return Number(/used_memory:(\d+)/.exec(info)![1]);
}

async function readPostgresBytes(url: string): Promise<number> {
  const [row] = await sql("select pg_total_relation_size('oncekey_records') as size", [], url);
  return Number(row.size);
}

export async function measureRecordSize(harness: Harness): Promise<void> {
  await using stack = new AsyncDisposableStack();
  await harness.clearStores();
  const sqliteUrl = `sqlite:${createTemporaryDirectory(stack)}/records.db`;
  const vacuumedUrl = await createDatabase(harness, "vacuumed");
  const unvacuumedUrl = await createDatabase(harness, "unvacuumed");
  const stores = [
    { name: "memory (Deno's heap)", url: "memory:", readBytes: readHeapBytes },
    { name: "SQLite", url: sqliteUrl, readBytes: readSqliteBytes },
    { name: "Redis", url: harness.redisUrl, readBytes: readRedisBytes },
    { name: "Postgres, vacuumed 10 times", url: vacuumedUrl, readBytes: readPostgresBytes },
    { name: "Postgres, before any vacuum", url: unvacuumedUrl, readBytes: readPostgresBytes },
  ];
  const rows: string[][] = [];
  for (const { name, url, readBytes } of stores) {
    await using store = await openStore(url, { maxBytes: 2 ** 32 });
    const bytesBefore = await readBytes(url);
    for (let batch = 0; batch < BATCH_COUNT; batch++) {
      await insertRecords(store, BATCH_SIZE);
      if (url === vacuumedUrl) await sql("vacuum", [], url);
    }
    const bytesPerRecord = (await readBytes(url) - bytesBefore) / (BATCH_COUNT * BATCH_SIZE);
    // In the memory store, all of these records share one result string.
    const resultBytes = url === "memory:" ? 0 : RESULT.length;
    rows.push([name, formatNumber(bytesPerRecord - resultBytes)]);
  }
  const sizeHeader = `Bytes per record, without its result of ${RESULT.length}`;
  reportTable("space", ["Store", sizeHeader], rows);
}
