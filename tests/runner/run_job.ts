// Runs one test file in a process of its own.

import { spawn } from "node:child_process";
import { closeSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { waitForExitCode } from "../support/command.ts";
import { ROOT, type Runtime } from "../support/runtime.ts";
import type { Job } from "./jobs.ts";
import { type Counts, countTests } from "./junit.ts";

export interface Settings {
  readonly variables: NodeJS.ProcessEnv;
  readonly denoFlags: string[];
  /** How long one file may take. */
  readonly limitMs: number;
  /** Kills the files that are running. */
  readonly signal: AbortSignal;
}

export interface Result extends Job, Counts {
  readonly output: string;
  readonly seconds: number;
}

export async function runJob(job: Job, settings: Settings): Promise<Result> {
  const directory = mkdtempSync(join(tmpdir(), "oncekey-run-"));
  const [logFile, reportFile] = [join(directory, "log"), join(directory, "report.xml")];
  const startedAt = performance.now();
  try {
    const command = [...getTestCommand(job.runtime, reportFile, settings), join(ROOT, job.file)];
    const failure = await runProcess(command, logFile, settings);
    const counts = countTests(existsSync(reportFile) ? readFileSync(reportFile, "utf8") : "");
    let output = readFileSync(logFile, "utf8").trim();
    // A crash, a hang or a file without tests must not count as a success.
    if (counts.failed === 0 && (failure || counts.passed + counts.skipped === 0)) {
      counts.failed = 1;
      output += `\nThe file ${failure ?? "ran no test"}`;
    }
    return { ...job, ...counts, output, seconds: (performance.now() - startedAt) / 1000 };
  } finally {
    rmSync(directory, { recursive: true });
  }
}

function getTestCommand(runtime: Runtime, reportFile: string, settings: Settings): string[] {
  const { DENO_BIN, BUN_BIN, NODE_BIN } = settings.variables as Record<string, string>;
  switch (runtime) {
    case "deno":
      return [DENO_BIN, "test", "-A", ...settings.denoFlags, `--junit-path=${reportFile}`];
    case "bun":
      return [
        ...[BUN_BIN, "test", `--timeout=${settings.limitMs}`],
        ...["--reporter=junit", `--reporter-outfile=${reportFile}`],
      ];
    case "node":
      return [
        // As on Deno and Bun, one process runs the file and exits after the last test.
        ...[NODE_BIN, "--test", "--test-isolation=none", "--test-force-exit"],
        ...["--test-reporter=spec", "--test-reporter-destination=stdout"],
        ...["--test-reporter=junit", `--test-reporter-destination=${reportFile}`],
      ];
  }
}

/** Resolves with a description of the failure, if there is one. */
async function runProcess(
  [program, ...args]: string[],
  logFile: string,
  { variables, limitMs, signal }: Settings,
): Promise<string | undefined> {
  const log = openSync(logFile, "a");
  // It gets its own process group, so that its children can be killed with it.
  const child = spawn(program, args, {
    cwd: ROOT,
    env: variables,
    stdio: ["ignore", log, log],
    detached: true,
  });
  const kill = () => killGroup(child.pid);
  const limit = AbortSignal.timeout(limitMs);
  const stop = AbortSignal.any([signal, limit]);
  stop.addEventListener("abort", kill);
  try {
    const code = await waitForExitCode(child);
    if (limit.aborted) return `did not end within ${limitMs / 1000} s`;
    if (code !== 0) return `exited with code ${code}`;
  } finally {
    stop.removeEventListener("abort", kill);
    kill();
    closeSync(log);
  }
}

function killGroup(leader: number | undefined): void {
  try {
    if (leader) process.kill(-leader, "SIGKILL");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
  }
}
