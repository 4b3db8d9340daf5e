// Steps: deno task bench:steps [dbos | costs] [--write]

import { openStore } from "../../stores/open.ts";
import { sql } from "../../tests/support/clients.ts";
import { RUNTIMES, runWorkers, startHarness } from "../harness.ts";
import { formatNumber, reportResults, reportTable, runSuites } from "../report.ts";
import { startCountingProxy } from "./counting_proxy.ts";
import { createOncekeyJob, type Shape, SHAPES } from "./jobs.ts";

const COUNTED_JOB_COUNT = 20;
const WORKER = new URL("worker.ts", import.meta.url);

await using harness = await startHarness();
const STORE_URLS = { Postgres: harness.postgresUrl, Redis: harness.redisUrl };
// These variables override the options of DBOS, and could name another database or a collector.
const env = Object.fromEntries(
  Object.entries(harness.variables).filter(([name]) => !name.startsWith("DBOS")),
);

async function readWalPosition(): Promise<number> {
  const text = "select pg_current_wal_insert_lsn() - '0/0' as position";
  const [{ position }] = await sql(text, [], harness.postgresUrl);
  return Number(position);
}

/** The traffic and WAL of one job. They are counted in a separate run, because the proxy adds latency. */
async function countWrites(
  storeUrl: string,
  shape: Shape,
): Promise<{ roundTrips: number; bytesSent: number; walBytes: number }> {
  await using proxy = await startCountingProxy(storeUrl);
  await using store = await openStore(proxy.url, { autoPurge: false });
  const runJob = createOncekeyJob(store, shape);
  // The first job also connects, and loads scripts.
  await runJob();

  const before = { ...proxy.counts, walPosition: await readWalPosition() };
  for (let index = 0; index < COUNTED_JOB_COUNT; index++) await runJob();
  return {
    roundTrips: (proxy.counts.roundTrips - before.roundTrips) / COUNTED_JOB_COUNT,
    bytesSent: (proxy.counts.bytesSent - before.bytesSent) / COUNTED_JOB_COUNT,
    walBytes: (await readWalPosition() - before.walPosition) / COUNTED_JOB_COUNT,
  };
}

async function reportCosts(): Promise<void> {
  const results = await runWorkers(harness, WORKER, ["costs"], { env });
  // A vacuum of the rows of the timed trials would count as the jobs' WAL.
  await harness.clearStores();
  const rows: string[][] = [];
  for (const [storeName, url] of Object.entries(STORE_URLS)) {
    for (const [shapeName, shape] of Object.entries(SHAPES)) {
      const { roundTrips, bytesSent, walBytes } = await countWrites(url, shape);
      const latencyCells = results
        .filter(({ workload, name }) => workload === storeName && name === shapeName)
        .map(({ p50 }) => formatNumber(p50 / 1000));
      rows.push([
        storeName,
        shapeName,
        ...latencyCells,
        formatNumber(roundTrips),
        formatNumber(bytesSent),
        storeName === "Postgres" ? formatNumber(walBytes) : "",
      ]);
    }
  }
  const latencyHeaders = RUNTIMES.map((runtime) => `${runtime}, ms`);
  const countHeaders = ["Round trips", "Bytes sent", "Bytes of WAL"];
  reportTable("step costs", ["Store", "Steps", ...latencyHeaders, ...countHeaders], rows);
}

await runSuites({
  dbos: async () => reportResults("steps", await runWorkers(harness, WORKER, ["dbos"], { env })),
  costs: reportCosts,
});
