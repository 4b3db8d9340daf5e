// Runs one suite on this runtime, and prints its measurements as JSON.

import process from "node:process";
import { openStore } from "../../stores/open.ts";
import { type Measurement, measureWorkload } from "../measure.ts";
import { createOncekeyJob, launchDbosJob, SHAPES } from "./jobs.ts";

const { POSTGRES_URL, REDIS_URL } = process.env;
if (!POSTGRES_URL || !REDIS_URL) throw new Error('Run this with "deno task bench:steps"');

async function compareWithDbos(postgresUrl: string): Promise<Measurement[]> {
  await using stack = new AsyncDisposableStack();
  const shape = { stepCount: 3, isConcurrent: false };
  const store = stack.use(await openStore(postgresUrl));
  const targets = [
    { name: "DBOS", call: await launchDbosJob(stack, postgresUrl, shape) },
    { name: "oncekey", comparedTo: "DBOS", call: createOncekeyJob(store, shape) },
  ];

  const measurements: Measurement[] = [];
  for (const inFlightCount of [64, 1]) {
    const name = `${inFlightCount} in flight`;
    measurements.push(...await measureWorkload({ name, inFlightCount, trialMs: 1000, targets }));
  }
  return measurements;
}

async function measureShapes(storeName: string, url: string): Promise<Measurement[]> {
  await using store = await openStore(url);
  const targets = Object.entries(SHAPES).map(([name, shape]) => ({
    name,
    call: createOncekeyJob(store, shape),
  }));
  return await measureWorkload({ name: storeName, inFlightCount: 1, trialMs: 300, targets });
}

const measurements = process.argv[2] === "dbos" ? await compareWithDbos(POSTGRES_URL) : [
  ...await measureShapes("Postgres", POSTGRES_URL),
  ...await measureShapes("Redis", REDIS_URL),
];
console.log(JSON.stringify(measurements));
