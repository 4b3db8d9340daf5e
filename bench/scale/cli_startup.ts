// The duration of a CLI command, from the start of its process to the exit.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { openStore } from "../../stores/open.ts";
import { buildCommand, CLI_SCRIPT, type Harness, type Runtime, RUNTIMES } from "../harness.ts";
import { getMedian } from "../measure.ts";
import { formatNumber, reportTable } from "../report.ts";
import { createId, createStoreCase, createTemporaryDirectory } from "../store/cases.ts";

const RUN_COUNT = 15;

function measureCommandMs(runtime: Runtime, cliArgs: string[]): number {
  const [program, allArgs] = buildCommand(runtime, CLI_SCRIPT, cliArgs);
  // A V8 flag would disable Deno's code cache.
  const args = allArgs.filter((arg) => !arg.includes("expose-gc"));
  const durationsMs = Array.from({ length: RUN_COUNT }, () => {
    const startedAt = performance.now();
    assert.equal(spawnSync(program, args).status, 0);
    return performance.now() - startedAt;
  });
  return getMedian(durationsMs);
}

export async function measureCliStartup(harness: Harness): Promise<void> {
  await using stack = new AsyncDisposableStack();
  const id = createId();
  const argsByName: Record<string, string[]> = { "`--help`": ["--help"] };
  const storeUrls = {
    SQLite: `sqlite:${createTemporaryDirectory(stack)}/records.db`,
    Postgres: harness.postgresUrl,
    Redis: harness.redisUrl,
  };
  for (const [storeName, url] of Object.entries(storeUrls)) {
    await using store = await openStore(url);
    await createStoreCase(storeName, store).runFirst(id);
    argsByName[`\`inspect\`, ${storeName}`] = ["inspect", id, "--store", url];
  }
  const rows = Object.entries(argsByName).map(([name, args]) => [
    name,
    ...RUNTIMES.map((runtime) => formatNumber(measureCommandMs(runtime, args))),
  ]);
  reportTable("command", ["Command", ...RUNTIMES.map((runtime) => `${runtime}, ms`)], rows);
}
