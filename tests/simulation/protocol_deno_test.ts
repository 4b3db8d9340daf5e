// For other histories than CI's: SIMULATION_SEED=7 SIMULATION_HISTORIES=100000 deno task test FILE

import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import * as fc from "fast-check";
import { checkHistory } from "./checks/mod.ts";
import { REQUIRED_SITUATIONS } from "./checks/situations.ts";
import { simulate, simulateAll } from "./cluster/simulate.ts";
import { scenarios } from "./scenario.ts";

const seed = Number(process.env.SIMULATION_SEED ?? 1);
const historyCount = Number(process.env.SIMULATION_HISTORIES ?? 10_000);
const MIN_HISTORIES_PER_SITUATION = historyCount / 500;

/** Runs the scenario at `index` again under fast-check, which shrinks it and throws the smallest one. */
function shrinkFailure(index) {
  const property = fc.asyncProperty(scenarios, async (scenario) => {
    assert.deepEqual(checkHistory(await simulate(scenario)).violations, []);
  });
  return fc.assert(property, { seed, path: String(index), numRuns: 1 });
}

test("the invariants hold on every simulated history, and the histories reach every situation", async () => {
  const counts = new Map(REQUIRED_SITUATIONS.map((situation) => [situation, 0]));
  let index = 0;
  for await (
    const history of simulateAll(await fc.sample(scenarios, { seed, numRuns: historyCount }))
  ) {
    const { violations, situations } = checkHistory(history);
    if (violations.length > 0) await shrinkFailure(index);
    assert.deepEqual(violations, []);
    for (const situation of situations) counts.set(situation, (counts.get(situation) ?? 0) + 1);
    index++;
  }
  console.log(`${index} histories`, Object.fromEntries(counts));
  const rareSituations = REQUIRED_SITUATIONS.filter((situation) =>
    counts.get(situation) < MIN_HISTORIES_PER_SITUATION
  );
  assert.deepEqual(rareSituations, []);
});
