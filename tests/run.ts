/**
 * Runs the tests on Deno, Bun and Node, against real servers. Each file runs in its own process on each
 * runtime, and several run concurrently.
 *
 * ```sh
 * deno task test [--deno] [--bun] [--node] [--every] [--jobs=COUNT] [--limit=SECONDS] [PATH...]
 * deno task test:quick [PATH...]
 * deno task test:jsr [--config=FILE] [PATH...]
 * ```
 *
 * `*_deno_test.ts` runs on Deno only, `*_deno_bun_test.ts` on those two, and so on. Some heavy files
 * run on one runtime unless `--every` is given. `test:quick` runs the files that need no server, on
 * Deno. tests/jsr/ needs JSR, so only `test:jsr` runs it.
 *
 * @module
 */
import { existsSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import { findTestFiles, type Job, needsServer, planJobs } from "./runner/jobs.ts";
import { type Result, runJob, type Settings } from "./runner/run_job.ts";
import { startEnvironment } from "./support/environment.ts";
import { AS_INSTALLED, ROOT, RUNTIMES } from "./support/runtime.ts";
import { findProgram } from "./support/servers/program.ts";

/** A test spends most of its time waiting, for a lease or for a server. */
const JOBS_PER_CORE = 3;
/** More would exhaust the connections of the Postgres that they share. */
const MAX_JOBS = 8;
/** The programs that some tests need. They are installed up front, since a package manager holds a lock. */
const PROGRAMS = [
  "pgbouncer",
  "openssl",
  "psql",
  "redis-cli",
  "redis-server",
  "initdb",
  "nutcracker",
];

const { values: flags, positionals: paths } = parseArgs({
  allowPositionals: true,
  options: {
    deno: { type: "boolean" },
    bun: { type: "boolean" },
    node: { type: "boolean" },
    every: { type: "boolean" },
    quick: { type: "boolean" },
    jsr: { type: "boolean" },
    config: { type: "string" },
    jobs: { type: "string" },
    limit: { type: "string", default: "300" },
  },
});

const concurrency = Number(
  flags.jobs ?? Math.min(JOBS_PER_CORE * availableParallelism(), MAX_JOBS),
);
const limitMs = Number(flags.limit) * 1000;
if (![concurrency, limitMs].every((number) => Number.isInteger(number) && number > 0)) {
  exitWithError("--jobs and --limit take a positive whole number");
}

const missing = paths.find((path) => !existsSync(path));
if (missing) exitWithError(`No such file or directory: ${missing}`);

const jobs = selectJobs();
if (jobs.length === 0) {
  exitWithError("No test file is selected (those in tests/jsr/ need --jsr, on Deno)");
}

const interruption = new AbortController();
const results = await runAll(jobs);
if (interruption.signal.aborted) exitWithError("Interrupted");
printSummary(results);
process.exit(results.some(({ failed }) => failed > 0) ? 1 : 0);

function selectJobs(): Job[] {
  const files = (paths.length > 0 ? paths : [join(ROOT, "tests")])
    .flatMap(findTestFiles)
    .filter((file) => file.startsWith("tests/jsr/") === Boolean(flags.jsr));
  if (flags.jsr) return planJobs(files, ["deno"]);
  if (flags.quick) return planJobs(files.filter((file) => !needsServer(file)), ["deno"]);
  const named = RUNTIMES.filter((runtime) => flags[runtime]);
  return planJobs(files, named.length > 0 ? named : [...RUNTIMES], flags.every);
}

async function runAll(jobs: Job[]): Promise<Result[]> {
  await using environment = flags.quick ? undefined : await startEnvironment();
  if (environment && jobs.length > 1) await Promise.all(PROGRAMS.map(findProgram));
  const settings: Settings = {
    // Node caches compiled code only if NODE_COMPILE_CACHE is set.
    variables: {
      ...process.env,
      DENO_BIN: process.execPath,
      ...environment?.variables,
      NODE_COMPILE_CACHE: join(ROOT, ".cache", "compiled"),
    },
    denoFlags: [
      // The lock file stays free of JSR, so that nothing else needs it.
      ...flags.jsr ? ["--no-lock"] : ["--no-check", AS_INSTALLED],
      ...flags.config ? [`--config=${resolve(flags.config)}`] : [],
    ],
    limitMs,
    signal: interruption.signal,
  };
  // Each test has its own process group, which a signal to this process does not reach.
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => interruption.abort());

  const queue = [...jobs];
  const results: Result[] = [];
  async function runWorker(): Promise<void> {
    while (queue.length > 0 && !interruption.signal.aborted) {
      const result = await runJob(queue.shift()!, settings);
      results.push(result);
      console.log(`== ${formatResult(result)}\n${result.output}\n`);
    }
  }
  await Promise.all(Array.from({ length: concurrency }, runWorker));
  return results;
}

function printSummary(results: Result[]): void {
  console.log(`Ran ${results.length} files in ${Math.round(performance.now() / 1000)} s`);
  for (const runtime of RUNTIMES) {
    const ofRuntime = results.filter((result) => result.runtime === runtime);
    if (ofRuntime.length > 0) console.log(`On ${runtime}: ${formatCounts(ofRuntime)}`);
  }
  for (const result of results) {
    if (result.failed > 0) console.log(`FAILED ${formatResult(result)}`);
  }
  console.log(formatCounts(results));
}

function formatResult(result: Result): string {
  const { file, runtime, seconds } = result;
  return `${file} on ${runtime}, ${seconds.toFixed(1)} s: ${formatCounts([result])}`;
}

function formatCounts(results: Result[]): string {
  const [passed, failed, skipped] = (["passed", "failed", "skipped"] as const)
    .map((kind) => results.reduce((sum, result) => sum + result[kind], 0));
  return `${passed} passed, ${failed} failed${skipped > 0 ? `, ${skipped} skipped` : ""}`;
}

function exitWithError(message: string): never {
  console.error(message);
  process.exit(1);
}
