// Stores and drivers: deno task bench [SUITE…] [--write] [--jsr [--config=FILE]]

import { spawnSync } from "node:child_process";
import process from "node:process";
import { runWorkers, startHarness } from "../harness.ts";
import { reportResults, runSuites } from "../report.ts";

const WORKER = new URL("worker.ts", import.meta.url);

await using harness = await startHarness();

await runSuites({
  latency() {
    const env = harness.variables;
    const args = ["bench", "-A", "--no-check", new URL("store_bench.ts", import.meta.url).pathname];
    const { status } = spawnSync(env.DENO_BIN, args, { env, stdio: "inherit" });
    if (status !== 0) throw new Error(`deno bench exited with status ${status}`);
  },

  async stores() {
    reportResults("stores", await runWorkers(harness, WORKER, ["stores"]));
  },

  async drivers() {
    const args = ["drivers", ...process.argv.filter((arg) => arg === "--jsr")];
    const denoFlags = process.argv.filter((arg) => arg.startsWith("--config="));
    reportResults("drivers", await runWorkers(harness, WORKER, args, { denoFlags }));
  },
});
