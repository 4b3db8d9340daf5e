// Starts the database servers, and runs benchmark scripts on each runtime.

import process from "node:process";
import { redis, sql } from "../tests/support/clients.ts";
import { run } from "../tests/support/command.ts";
import { type Environment, startEnvironment } from "../tests/support/environment.ts";
import { installNode } from "../tests/support/node.ts";
import type { Measurement } from "./measure.ts";
import type { Result } from "./report.ts";

export type Runtime = "Deno" | "Bun";
export const RUNTIMES: Runtime[] = ["Deno", "Bun"];

export const CLI_SCRIPT: URL = new URL("../cli/main.ts", import.meta.url);

const COMMANDS = {
  Deno: [process.execPath, "run", "-A", "--v8-flags=--expose-gc"],
  Bun: [new URL("../node_modules/.bin/bun", import.meta.url).pathname, "--expose-gc"],
  Node: [await installNode()],
};

/** The program and the arguments that run `script` on `runtime`, which receives `flags`. */
export function buildCommand(
  runtime: Runtime | "Node",
  script: URL,
  args: string[],
  flags: string[] = [],
): [string, string[]] {
  const [program, ...commonFlags] = COMMANDS[runtime];
  return [program!, [...commonFlags, ...flags, script.pathname, ...args]];
}

export interface Harness extends Environment {
  /** Deletes every record in Redis and Postgres, and waits for Postgres to flush that. */
  clearStores(): Promise<void>;
}

interface WorkerOptions {
  env?: NodeJS.ProcessEnv;
  denoFlags?: string[];
}

/** Ignores the URLs in the environment and starts new servers, because benchmarks delete their data. */
export async function startHarness(): Promise<Harness> {
  for (const name of ["REDIS_URL", "POSTGRES_URL", "MYSQL_URL"]) delete process.env[name];
  const environment = await startEnvironment();
  const { redisUrl, postgresUrl } = environment;
  return {
    ...environment,
    async clearStores() {
      await redis(["FLUSHALL", "SYNC"], redisUrl);
      const listTables = "select tablename from pg_tables where schemaname = 'public'";
      for (const { tablename } of await sql(listTables, [], postgresUrl)) {
        await sql(`truncate ${tablename}`, [], postgresUrl);
      }
      await sql("drop schema if exists dbos cascade", [], postgresUrl);
      await sql("checkpoint", [], postgresUrl);
    },
  };
}

/** Runs `script` on each runtime with empty stores. Its last line must be its measurements as JSON. */
export async function runWorkers(
  harness: Harness,
  script: URL,
  scriptArgs: string[],
  { env = harness.variables, denoFlags = [] }: WorkerOptions = {},
): Promise<Result[]> {
  const results: Result[] = [];
  for (const runtime of RUNTIMES) {
    await harness.clearStores();
    const flags = runtime === "Deno" ? denoFlags : [];
    const output = await run(...buildCommand(runtime, script, scriptArgs, flags), { env });
    const measurements: Measurement[] = JSON.parse(output.split("\n").at(-1)!);
    results.push(...measurements.map((measurement) => ({ ...measurement, runtime })));
  }
  return results;
}
