// Runs one suite on this runtime, and prints its measurements as JSON.

import process from "node:process";
import { POSTGRES_DRIVERS, REDIS_DRIVERS } from "../../tests/stores/drivers/list.ts";
import {
  type Case,
  createDriverCases,
  createStoreCases,
  measureCases,
  STORE_WORKLOADS,
} from "./cases.ts";

const TRIAL_MS = 400;

async function createAllDriverCases(stack: AsyncDisposableStack): Promise<Case[]> {
  const usesJsr = process.argv.includes("--jsr") && "Deno" in globalThis;
  // Deno would download the JSR packages behind a literal specifier even without --jsr.
  const specifier = "../../tests/jsr/list.ts";
  const jsr = usesJsr ? await import(specifier) : {};
  const redisDrivers = [...REDIS_DRIVERS, ...jsr.JSR_REDIS_DRIVERS ?? []];
  const postgresDrivers = [...POSTGRES_DRIVERS, ...jsr.JSR_POSTGRES_DRIVERS ?? []];
  return await createDriverCases(stack, redisDrivers, postgresDrivers);
}

const SUITES = {
  stores: { createCases: createStoreCases, workloads: STORE_WORKLOADS },
  drivers: {
    createCases: createAllDriverCases,
    workloads: STORE_WORKLOADS.filter(({ kind }) => kind === "first"),
  },
};

await using stack = new AsyncDisposableStack();
const { createCases, workloads } = SUITES[process.argv[2] as keyof typeof SUITES];
console.log(JSON.stringify(await measureCases(await createCases(stack), workloads, TRIAL_MS)));
