// The commands `list` and `erase` over a million records: their duration, their memory, and their effect
// on the throughput of concurrent requests. --records=N sets another size, and --bun runs them on Bun.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import process from "node:process";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "../../stores/open.ts";
import { redis, sql } from "../../tests/support/clients.ts";
import { run } from "../../tests/support/command.ts";
import { buildCommand, CLI_SCRIPT, type Harness } from "../harness.ts";
import { type ServerProcess, startServerProcess } from "../http/server_process.ts";
import { formatNumber, reportTable } from "../report.ts";
import { RESULT } from "../store/cases.ts";

const RECORD_COUNT = Number(/--records=(\d+)/.exec(process.argv.join(" "))?.[1] ?? 1_000_000);
const RUNTIME = process.argv.includes("--bun") ? "Bun" : "Deno";
const TENANT_COUNT = 100;
const COMMANDS = ["list", "erase"];
const DAY_MS = 24 * 60 * 60 * 1000;
const FILL_BATCH_SIZE = 100_000;
const TRIAL_COUNT = 2;

/** One command on one store. */
interface Scenario {
  readonly store: string;
  readonly url: string;
  readonly command: string;
}

export async function measureAdminCommands(harness: Harness): Promise<void> {
  await harness.clearStores();
  await Promise.all([fillPostgres(harness.postgresUrl), fillRedis(harness.redisUrl)]);
  const scenarios = Object.entries({ Postgres: harness.postgresUrl, Redis: harness.redisUrl })
    .flatMap(([store, url]) => COMMANDS.map((command) => ({ store, url, command })));

  // A command is idle for most of its duration, so all four can run concurrently.
  const completedRuns = await Promise.all(scenarios.map((scenario) => runToEnd(scenario)));
  const rows: string[][] = [];
  for (const [index, scenario] of scenarios.entries()) {
    await using server = await startServerProcess({
      runtime: RUNTIME,
      target: "oncekey+no-purge",
      storeUrl: scenario.url,
    });
    await server.runTrial({ seconds: 1 });
    const ratio = await measureThroughputRatio(scenario, server);
    const { seconds, peakMb } = completedRuns[index]!;
    rows.push([
      scenario.store,
      `\`${scenario.command}\``,
      formatNumber(seconds),
      formatNumber(peakMb),
      ratio.toFixed(2),
    ]);
  }
  const headers = [
    "Store",
    "Command",
    `Seconds for ${formatNumber(RECORD_COUNT)}`,
    `Peak MB on ${RUNTIME}`,
  ];
  reportTable("admin", [...headers, "Throughput ratio"], rows);
}

async function fillPostgres(url: string): Promise<void> {
  await (await openStore(url)).close();
  await sql(
    `insert into oncekey_records
    select now(), now(), now() + interval '1 day', 1, sha256(int4send(n)), 'finished',
      repeat('f', 43), gen_random_uuid(), $2, '0', '', '{"tenant":"' || n % ${TENANT_COUNT} || '"}'
    from generate_series(1, $1) n`,
    [RECORD_COUNT, RESULT],
    url,
  );
  await sql("vacuum analyze oncekey_records", [], url);
  await sql("checkpoint", [], url);
}

async function fillRedis(url: string): Promise<void> {
  const script = `for n = tonumber(ARGV[1]), tonumber(ARGV[2]) do
    local hash = redis.sha1hex(n)
    local labels = '{"tenant":"' .. n % ${TENANT_COUNT} .. '"}'
    local fields = '2:d:' .. hash .. ':1:0:-${DAY_MS}:${DAY_MS}:fff' .. hash .. ':' .. #labels .. '::'
    local key = 'idem:' .. hash .. string.sub(hash, 1, 24)
    redis.call('SET', key, fields .. labels .. ARGV[3], 'PX', ${DAY_MS})
  end`;
  for (let first = 1; first <= RECORD_COUNT; first += FILL_BATCH_SIZE) {
    const last = Math.min(first + FILL_BATCH_SIZE - 1, RECORD_COUNT);
    await redis(["EVAL", script, "0", `${first}`, `${last}`, RESULT], url);
  }
}

/** Starts the command on one tenant's records. */
function startCommand({ url, command }: Scenario, tenant: number) {
  const args = [command, "--label", `tenant=${tenant}`, "--json", "--store", url];
  const child = spawn(...buildCommand(RUNTIME, CLI_SCRIPT, args), {
    stdio: ["ignore", "pipe", "pipe"],
  });
  const exitCode = new Promise((resolve) => child.on("close", resolve));
  // The first progress line shows that the command has loaded and connected.
  const connected = new Promise((resolve) => child.stderr.on("data", resolve).on("close", resolve));
  return { child, exitCode, connected, output: text(child.stdout) };
}

async function runToEnd(
  scenario: Scenario,
): Promise<{ seconds: number; peakMb: number }> {
  const startedAt = performance.now();
  const { child, exitCode, output } = startCommand(
    scenario,
    COMMANDS.indexOf(scenario.command),
  );
  let peakKb = 0;
  while (child.exitCode === null && child.signalCode === null) {
    const rss = await run("ps", ["-o", "rss=", "-p", `${child.pid}`]).catch(() => "0");
    peakKb = Math.max(peakKb, Number(rss));
    await Promise.race([exitCode, sleep(500)]);
  }
  assert.equal(await exitCode, 0, await output);
  const lines = (await output).trim().split("\n");
  const recordCount = scenario.command === "list"
    ? new Set(lines).size
    : JSON.parse(lines[0]!).erased;
  assert.equal(recordCount, RECORD_COUNT / TENANT_COUNT);
  return { seconds: (performance.now() - startedAt) / 1000, peakMb: peakKb / 1024 };
}

/** Alternates trials with and without the command, which is killed at the end of each trial. */
async function measureThroughputRatio(
  scenario: Scenario,
  server: ServerProcess,
): Promise<number> {
  const ratios: number[] = [];
  let before = await server.runTrial({ seconds: 1 });
  for (let trial = 0; trial < TRIAL_COUNT; trial++) {
    const { child, exitCode, connected } = startCommand(scenario, COMMANDS.length + trial);
    await connected;
    const during = await server.runTrial();
    if (child.exitCode !== null) {
      console.error("The command ended during a trial. Increase --records");
    }
    child.kill();
    await exitCode;
    const after = await server.runTrial({ seconds: 1 });
    ratios.push(during.rate / ((before.rate + after.rate) / 2));
    before = after;
  }
  return ratios.reduce((sum, ratio) => sum + ratio) / TRIAL_COUNT;
}
