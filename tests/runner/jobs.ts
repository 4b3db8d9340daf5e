// Which test file runs on which runtime, and in what order.

import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { ROOT, type Runtime } from "../support/runtime.ts";

/** One test file, by its path from the root of the checkout, on one runtime. */
export interface Job {
  readonly file: string;
  readonly runtime: Runtime;
}

/** These start first, so that the run does not end with one of them running alone. */
const SLOWEST_PREFIXES = [
  "tests/simulation/",
  "tests/protocol/",
  "tests/stores/",
  "tests/examples/",
];

/**
 * These files take much CPU time, so without `--every` each runs on one runtime only: Express, Fastify
 * and NestJS on Node, and the drivers on Bun, which has its own besides those from npm. The first
 * matching prefix applies.
 */
const PRIMARY_RUNTIMES: [prefix: string, runtime: Runtime][] = [
  ["tests/middleware/node/", "node"],
  ["tests/middleware/transaction_test.ts", "node"],
  ["tests/middleware/comparison/requests_test.ts", "deno"],
  ["tests/middleware/behaviour_test.ts", "deno"],
  ["tests/middleware/", "bun"],
  ["tests/stores/", "bun"],
  ["tests/examples/", "bun"],
  ["tests/fuzz/", "deno"],
  ["tests/formats/", "deno"],
  ["tests/golden/", "node"],
  ["tests/cli/", "node"],
];

/** A test that imports one of these modules needs a database server or another runtime. */
const SERVER_MODULES = /^tests\/support\/(?:stores|child|clients|npm|servers\/(?!port)\w+)\.ts$/;

/** The test files at or under `path`. */
export function findTestFiles(path: string): string[] {
  const names = statSync(path).isDirectory()
    ? readdirSync(path, { recursive: true, encoding: "utf8" }).filter(isTestFile).sort()
    : [""];
  return names.map((name) => relative(ROOT, resolve(join(path, name))));
}

function isTestFile(name: string): boolean {
  return name.endsWith("_test.ts") && !name.includes("node_modules");
}

/** Whether `file` imports one of `SERVER_MODULES`, directly or through other test modules. */
export function needsServer(file: string): boolean {
  const modules = new Set([file]);
  for (const module of modules) {
    if (SERVER_MODULES.test(module)) return true;
    const source = readFileSync(join(ROOT, module), "utf8");
    for (const [, specifier] of source.matchAll(/from "(\.[^"]+\.ts)"/g)) {
      const imported = join(dirname(module), specifier);
      if (imported.startsWith("tests/") && existsSync(join(ROOT, imported))) modules.add(imported);
    }
  }
  return false;
}

/** With `usesEveryRuntime`, `PRIMARY_RUNTIMES` is ignored. */
export function planJobs(files: string[], runtimes: Runtime[], usesEveryRuntime = false): Job[] {
  return [...new Set(files)].sort((a, b) => getPriority(a) - getPriority(b)).flatMap((file) => {
    const jobs = runtimes.map((runtime) => ({ file, runtime })).filter(matchesRuntimeSuffix);
    const primaryRuntime = PRIMARY_RUNTIMES.find(([prefix]) => file.startsWith(prefix))?.[1];
    const primaryJob = jobs.find(({ runtime }) => runtime === primaryRuntime);
    return primaryJob && !usesEveryRuntime ? [primaryJob] : jobs;
  });
}

function getPriority(file: string): number {
  const index = SLOWEST_PREFIXES.findIndex((prefix) => file.startsWith(prefix));
  return index === -1 ? SLOWEST_PREFIXES.length : index;
}

/** A name such as routes_bun_test.ts or servers_deno_bun_test.ts restricts a file's runtimes. */
function matchesRuntimeSuffix({ file, runtime }: Job): boolean {
  const suffix = /((?:_deno|_bun|_node)+)_test\.ts$/.exec(file)?.[1];
  return suffix === undefined || suffix.includes(runtime);
}
