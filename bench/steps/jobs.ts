// A job of plain steps, on oncekey and on DBOS. Each call is a new operation, and checks its result.

import assert from "node:assert/strict";
import { DBOS } from "@dbos-inc/dbos-sdk";
import { once } from "../../middleware/once.ts";
import type { Store } from "../../mod.ts";

export interface Shape {
  stepCount: number;
  isConcurrent: boolean;
}

/** The jobs whose cost is measured. The first has the cost of an operation without steps. */
export const SHAPES: Record<string, Shape> = {
  "0": { stepCount: 0, isConcurrent: false },
  "1": { stepCount: 1, isConcurrent: false },
  "10 sequential": { stepCount: 10, isConcurrent: false },
  "10 concurrent": { stepCount: 10, isConcurrent: true },
  "100 sequential": { stepCount: 100, isConcurrent: false },
  "100 concurrent": { stepCount: 100, isConcurrent: true },
};

export type Job = () => Promise<void>;

interface Charge {
  id: string;
  amount: number;
  currency: string;
  status: string;
}

type RunStep = (name: string, work: () => Promise<Charge>) => Promise<Charge>;

const AMOUNT_PER_STEP = 1900;
/** The size of the pool that `openStore` creates. */
const POOL_SIZE = 10;

/** Counts the steps that have run, to verify that no library skips or repeats one. */
const runCountsByKey = new Map<string, number>();

/** The job's body, which returns the sum of its steps' amounts. */
async function runSteps(key: string, shape: Shape, runStep: RunStep): Promise<number> {
  function work(): Promise<Charge> {
    runCountsByKey.set(key, runCountsByKey.get(key)! + 1);
    // Postgres would compress equal values to almost nothing.
    const id = crypto.randomUUID();
    return Promise.resolve({ id, amount: AMOUNT_PER_STEP, currency: "eur", status: "succeeded" });
  }

  const pendingCharges: Promise<Charge>[] = [];
  for (let index = 0; index < shape.stepCount; index++) {
    const step = runStep(`step-${index}`, work);
    pendingCharges.push(step);
    if (!shape.isConcurrent) await step;
  }
  const charges = await Promise.all(pendingCharges);
  return charges.reduce((sum, { amount }) => sum + amount, 0);
}

function createCheckedJob({ stepCount }: Shape, run: (key: string) => Promise<number>): Job {
  return async () => {
    const key = crypto.randomUUID();
    runCountsByKey.set(key, 0);
    assert.equal(await run(key), stepCount * AMOUNT_PER_STEP, "The job's result is wrong");
    assert.equal(runCountsByKey.get(key), stepCount, "The number of steps that ran is wrong");
    runCountsByKey.delete(key);
  };
}

export function createOncekeyJob(store: Store, shape: Shape): Job {
  const run = once(({ step }, key: string) => runSteps(key, shape, step), {
    store,
    name: "job",
    key: (key) => key,
  });
  return createCheckedJob(shape, run);
}

/** DBOS is a singleton, so call this once per process. `stack` shuts it down. */
export async function launchDbosJob(
  stack: AsyncDisposableStack,
  postgresUrl: string,
  shape: Shape,
): Promise<Job> {
  const runStep: RunStep = (name, work) => DBOS.runStep(work, { name });
  const workflow = DBOS.registerWorkflow((key: string) => runSteps(key, shape, runStep), {
    name: "job",
  });
  DBOS.setConfig({
    name: "bench",
    systemDatabaseUrl: postgresUrl,
    systemDatabasePoolSize: POOL_SIZE,
    enableOTLP: false,
    tracingEnabled: false,
    logLevel: "error",
  });
  await DBOS.launch();
  stack.defer(() => DBOS.shutdown());
  return createCheckedJob(shape, (key) => DBOS.withNextWorkflowID(key, () => workflow(key)));
}
