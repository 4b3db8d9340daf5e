// For other histories than CI's: SIMULATION_SEED=7 SIMULATION_HISTORIES=100000 deno task test FILE

import assert from "node:assert/strict";
import process from "node:process";
import { describe, test } from "node:test";
import * as fc from "fast-check";
import { DeliveryQueue } from "../../protocol/steps/delivery_queue.ts";
import { PendingFailures } from "../../protocol/steps/pending_failures.ts";
import { checkPath } from "../invariants/paths.ts";
import { pathScenarios, simulatePath } from "./paths.ts";

const seed = Number(process.env.SIMULATION_SEED ?? 1);
const historyCount = Number(process.env.SIMULATION_HISTORIES ?? 500);
const BATCH_SIZE = 100;

async function simulateHistories(count) {
  const scenarios = await fc.sample(pathScenarios, { seed, numRuns: count });
  const histories = [];
  while (scenarios.length > 0) {
    histories.push(...await Promise.all(scenarios.splice(0, BATCH_SIZE).map(simulatePath)));
  }
  return histories;
}

test("the effects of all attempts together are those of one run without a crash", async () => {
  const histories = await simulateHistories(historyCount);
  assert.deepEqual(histories.flatMap(checkPath), []);
  assert.deepEqual(histories.filter(({ outcome }) => outcome === "unfinished"), []);
  const resumed = histories.filter(({ attemptCount }) => attemptCount > 1);
  assert.ok(resumed.length > historyCount / 2, `${resumed.length} operations were resumed`);
});

describe("the checker reports a runner that", () => {
  const { addFailure } = PendingFailures.prototype;
  const skip = () => Promise.resolve();

  const MUTATIONS = {
    "delivers stored results in the order of the calls": {
      replacements: [[DeliveryQueue, "waitForStoredResult", skip]],
      violations: [/^race: no single run has .*book a/m, /^pool: no single run/m],
    },
    "delivers a failure while other steps are running": {
      replacements: [[DeliveryQueue, "waitForFailure", DeliveryQueue.prototype.waitForNewResult]],
      violations: [/^settled pool: a failure became final/m],
    },
    "does not store a failure on which the handler has acted": {
      replacements: [[PendingFailures, "storeBeforeStep", skip]],
      violations: [/^fallback: no single run has the effects refund, ship/m],
    },
    "starts a step before a failure has had the time to end the handler": {
      replacements: [[PendingFailures, "waitForHandler", skip]],
      violations: [/^limiter: a failure became final/m],
    },
    "stores every failure": {
      replacements: [
        [PendingFailures, "waitForHandler", skip],
        [PendingFailures, "addFailure", function (...args) {
          addFailure.apply(this, args);
          this.storeBeforeStep(undefined, this.addCall(undefined)).catch(() => {});
        }],
      ],
      violations: [/^pool: a failure became final/m],
    },
  };

  for (const [defect, { replacements, violations }] of Object.entries(MUTATIONS)) {
    test(defect, async () => {
      using stack = new DisposableStack();
      for (const [{ prototype }, method, replacement] of replacements) {
        const original = prototype[method];
        prototype[method] = replacement;
        stack.defer(() => prototype[method] = original);
      }
      const report = (await simulateHistories(200)).flatMap(checkPath).join("\n");
      for (const violation of violations) assert.match(report, violation);
    });
  }
});
