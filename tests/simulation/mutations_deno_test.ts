// The checks must report a store with a bug. Each scenario here passes without its mutation.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import * as fc from "fast-check";
import { checkInvariants } from "../invariants/checker.ts";
import { ZERO_TOLERANCE } from "../invariants/context.ts";
import { isPlain } from "../invariants/queries.ts";
import { checkHistory } from "./checks/mod.ts";
import { simulate, simulateAll } from "./cluster/simulate.ts";
import { LEASE_MS, scenarios } from "./scenario.ts";
import { buildClient, buildScenario, buildStep, DEFAULT_OPTIONS } from "./scenario_builders.ts";

const plainScenarios = scenarios.filter(({ program }) => isPlain(program));
const scenariosWithSteps = scenarios.filter(({ program }) => program.steps.length > 0);

/** The violations in 500 generated histories with `mutation`, one per line. */
async function collectViolations(arbitrary, mutation) {
  const violations = [];
  const sample = await fc.sample(arbitrary, { seed: 1, numRuns: 500 });
  for await (const history of simulateAll(sample, mutation)) {
    violations.push(...checkHistory(history).violations);
  }
  return violations.join("\n");
}

/** Asserts that `scenario` reaches `situation` without a violation, and returns its history. */
async function assertPasses(scenario, situation) {
  const history = await simulate(scenario);
  const { violations, situations } = checkHistory(history);
  assert.deepEqual(violations, []);
  assert.ok(situations.has(situation), situation);
  return history;
}

/** Asserts that the checker which chaos shares reports `pattern`, without the simulation's own checks. */
function assertSharedViolation(history, pattern) {
  assert.match(checkInvariants(history, ZERO_TOLERANCE).violations.join("\n"), pattern);
}

describe("no-grace-period", () => {
  const cases = [
    {
      onAbandoned: "rerun",
      response: "request 2",
      violation: /request 1 was taken over without an allowed reason/,
    },
    {
      onAbandoned: "refuse",
      response: "outcome_unknown",
      violation: /reported request 1 as abandoned without an allowed reason/,
    },
  ];
  for (const { onAbandoned, response, violation } of cases) {
    test(`is reported when it evicts a running owner after an outage, under "${onAbandoned}"`, async () => {
      // The handler ends during the outage, and the retry is the first to reach the store after it.
      const scenario = buildScenario({
        options: { ...DEFAULT_OPTIONS, onAbandoned },
        outages: [{ kind: "down", startDelayMs: 100, durationMs: 2 * LEASE_MS }],
        clients: [
          buildClient({ runMs: 500 }),
          buildClient({ startDelayMs: 100 + 2 * LEASE_MS, server: 1, retries: "same server" }),
        ],
      });
      const history = await assertPasses(scenario, "owner outlasted an outage longer than a lease");
      assert.equal(history.clients[0].finalResponse.value, "request 1");

      const mutated = await simulate(scenario, "no-grace-period");
      assert.equal(mutated.clients[0].finalResponse.value, response);
      assertSharedViolation(mutated, violation);
      assert.match(checkHistory(mutated).violations.join("\n"), /while it was able to renew/);
    });
  }

  test("is reported in the generated histories", async () => {
    const violations = await collectViolations(plainScenarios, "no-grace-period");
    assert.match(violations, /was taken over while it was able to renew/);
    assert.match(violations, /was reported as outcome_unknown while it was able to renew/);
    assert.match(violations, /was taken over before a full grace period had passed/);
    assert.match(violations, /was taken over without a grace period/);
  });
});

describe("lost-checkpoint", () => {
  test("is reported when a retry runs a stored step again", async () => {
    const scenario = buildScenario({
      program: { steps: [buildStep("plain", 10), buildStep("plain", 10)], isAtomic: false },
      clients: [buildClient({ failingStepNumber: 2, retries: "next server" })],
    });
    await assertPasses(scenario, "stored step skipped");
    const mutated = await simulate(scenario, "lost-checkpoint");
    assertSharedViolation(mutated, /request 2 ran step 1 again after it was stored/);
  });

  test("is reported in the generated histories", async () => {
    const violations = await collectViolations(scenariosWithSteps, "lost-checkpoint");
    assert.match(violations, /ran step \d again after it was stored/);
    assert.match(violations, /ran step \d again after the store had accepted it/);
    assert.match(violations, /started the refusing step \d again/);
  });
});

describe("no-owner-check", () => {
  test("is reported when a replaced owner stores a step", async () => {
    // The first owner resumes at the end of its step, while the second is running the same step.
    const scenario = buildScenario({
      program: { steps: [buildStep("plain", LEASE_MS)], isAtomic: false },
      serverFaults: [{ kind: "pause", server: 0, atMs: 100, durationMs: 2 * LEASE_MS }],
      clients: [
        buildClient(),
        buildClient({ startDelayMs: 100, server: 1, retries: "same server" }),
      ],
    });
    await assertPasses(scenario, "replaced owner's checkpoint denied");
    const mutated = await simulate(scenario, "no-owner-check");
    assertSharedViolation(mutated, /request 1 stored a step after it had lost the key/);
    assertSharedViolation(mutated, /saw another value of step 1 than another attempt/);
  });

  test("is reported in the generated histories", async () => {
    const violations = await collectViolations(scenariosWithSteps, "no-owner-check");
    assert.match(violations, /saw another value of step \d/);
  });
});

describe("stale-completion", () => {
  test("is reported when a replaced owner sends its own success", async () => {
    const scenario = buildScenario({
      serverFaults: [{ kind: "pause", server: 0, atMs: 100, durationMs: 2 * LEASE_MS }],
      clients: [
        buildClient({ runMs: 500 }),
        buildClient({ startDelayMs: 100, server: 1, retries: "same server" }),
      ],
    });
    await assertPasses(scenario, "replaced owner's result withheld");
    const mutated = await simulate(scenario, "stale-completion");
    assertSharedViolation(mutated, /request 1 was replaced, yet sent its own success/);
  });
});
