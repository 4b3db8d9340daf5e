// The server's memory over many requests and during a large stream, and the cost of large bodies.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type Harness, RUNTIMES } from "../harness.ts";
import { type Body, BODY_FACTORIES } from "../bodies.ts";
import { type ServerProcess, startServerProcess } from "../http/server_process.ts";
import { getMedian } from "../measure.ts";
import { formatNumber, reportTable } from "../report.ts";

const MIB = 1024 * 1024;
const STREAM_MIB = 1024;
const REQUEST_COUNTS = [100_000, 500_000, 1_000_000];

/** The peak increase of the server's resident memory while `work` runs. */
async function measurePeakMib(
  server: ServerProcess,
  work: () => Promise<unknown>,
): Promise<number> {
  const { rss } = await server.readCounters({ collectGarbage: true });
  // This resets VmHWM, the peak that Linux records.
  writeFileSync(`/proc/${server.pid}/clear_refs`, "5");
  await work();
  const [, peakKib] = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${server.pid}/status`, "utf8"))!;
  return (Number(peakKib) * 1024 - rss) / MIB;
}

/** The server's heap and resident memory after each of `REQUEST_COUNTS`, as table cells. */
async function sampleMemory(server: ServerProcess): Promise<string[]> {
  const cells = [];
  for (const requestCount of REQUEST_COUNTS) {
    while ((await server.readCounters()).runCount < requestCount) await server.runTrial();
    const { heapUsed, rss } = await server.readCounters({ collectGarbage: true });
    cells.push(`${formatNumber(heapUsed / MIB)} / ${formatNumber(rss / MIB)}`);
  }
  return cells;
}

/** Reads at about 100 MiB a second, which is much slower than the handler produces the stream. */
async function readStreamSlowly(server: ServerProcess): Promise<void> {
  const response = await server.post(
    "large",
    "{}",
    "application/json",
    `?chunks=${16 * STREAM_MIB}`,
  );
  let byteCount = 0;
  for await (const chunk of response.body!) {
    byteCount += chunk.length;
    const hasCompletedMib = byteCount % MIB < chunk.length;
    if (hasCompletedMib) await sleep(10);
  }
  assert.equal(byteCount, STREAM_MIB * MIB);
}

export async function measureMemory(harness: Harness): Promise<void> {
  const storeUrls = { Redis: harness.redisUrl, Postgres: harness.postgresUrl };
  const memoryRows: string[][] = [];
  const streamRows: string[][] = [];
  for (const runtime of RUNTIMES) {
    for (const [storeName, url] of Object.entries(storeUrls)) {
      await harness.clearStores();
      await using server = await startServerProcess({ runtime, target: "oncekey", storeUrl: url });
      memoryRows.push([`${runtime}, ${storeName}`, ...await sampleMemory(server)]);
    }

    const streamRow: string[] = [runtime];
    for (const target of ["bare+transfer", "oncekey+transfer"]) {
      await using server = await startServerProcess({
        runtime,
        target,
        storeUrl: harness.redisUrl,
      });
      await (await server.post("warm-up")).text();
      streamRow.push(formatNumber(await measurePeakMib(server, () => readStreamSlowly(server))));
    }
    streamRows.push(streamRow);
  }
  const countHeaders = REQUEST_COUNTS.map((count) => `After ${formatNumber(count)}`);
  reportTable("memory", ["Heap / resident, MiB", ...countHeaders], memoryRows);
  reportTable("stream", ["Runtime", "Bare handler adds, MiB", "With oncekey, MiB"], streamRows);
}

/** The median latency of seven requests and the peak memory of the first, as a table cell. */
async function measureBody(server: ServerProcess, body: Body): Promise<string> {
  const latenciesMs: number[] = [];
  async function sendRequest(): Promise<void> {
    const sentAt = performance.now();
    assert.ok((await server.post(crypto.randomUUID(), body.bytes, body.type)).ok);
    latenciesMs.push(performance.now() - sentAt);
  }
  const peakMib = await measurePeakMib(server, sendRequest);
  while (latenciesMs.length < 7) await sendRequest();
  return `${formatNumber(getMedian(latenciesMs))} / ${formatNumber(peakMib)}`;
}

export async function measureLargeBodies(): Promise<void> {
  const sizesMib = [1, 4, 15];
  const rows: string[][] = [];
  for (const runtime of RUNTIMES) {
    for (const [format, createBody] of Object.entries(BODY_FACTORIES)) {
      const row = [`${runtime}, ${format}`];
      for (const sizeMib of sizesMib) {
        await using server = await startServerProcess({
          runtime,
          target: "oncekey+transfer",
          storeUrl: "memory:",
        });
        row.push(await measureBody(server, createBody(sizeMib * MIB)));
      }
      rows.push(row);
    }
  }
  reportTable("sizes", ["ms / MiB added", ...sizesMib.map((size) => `${size} MiB`)], rows);
}
