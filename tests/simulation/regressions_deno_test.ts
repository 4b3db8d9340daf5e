// Histories that need several coincidences. They are written out so that they do not depend on a seed.

import assert from "node:assert/strict";
import { test } from "node:test";
import { checkHistory } from "./checks/mod.ts";
import { simulate } from "./cluster/simulate.ts";
import { LEASE_MS } from "./scenario.ts";
import {
  buildCallFault,
  buildClient,
  buildScenario,
  buildStep,
  DEFAULT_OPTIONS,
} from "./scenario_builders.ts";

async function simulateAndCheck(overrides) {
  const history = await simulate(buildScenario(overrides));
  assert.deepEqual(checkHistory(history).violations, []);
  return history;
}

for (const kind of ["plain", "refusing"]) {
  test(`a ${kind} step that finishes during an outage of two leases runs once, and succeeds`, async () => {
    const { stepRuns, clients } = await simulateAndCheck({
      program: { steps: [buildStep(kind, 300)], isAtomic: false },
      outages: [{ kind: "down", startDelayMs: 100, durationMs: 2 * LEASE_MS }],
      clients: [buildClient({ retries: "next server" })],
    });
    assert.equal(stepRuns.length, 1);
    assert.equal(clients[0].finalResponse.kind, "success");
  });
}

test("a checkpoint postpones the abort of a partitioned owner, as it extends the lease", async () => {
  const { requests } = await simulateAndCheck({
    program: { steps: [buildStep("plain", 200)], isAtomic: false },
    serverFaults: [{ kind: "partition", server: 0, atMs: 210, durationMs: 3 * LEASE_MS }],
    clients: [buildClient({ runMs: 3 * LEASE_MS })],
  });
  assert.ok(requests[0].run.abort.at >= 200 + 1.5 * LEASE_MS);
});

test("a rollback does not restore the grace period in which its transaction started", async () => {
  // The first lock fails just after the grace period has started, so the second precedes any renewal.
  const lateFailure = buildCallFault({ kind: "refused", replyDelayMs: 1410 });
  const { requests: [owner] } = await simulateAndCheck({
    program: { steps: [], isAtomic: true },
    outages: [{ kind: "down", startDelayMs: 100, durationMs: 1300 }],
    callFaults: [[null, lateFailure], [], []],
    // A short pause after the rollback lets the last reserve arrive before the release.
    serverFaults: [{ kind: "pause", server: 0, atMs: 2117, durationMs: 30 }],
    clients: [
      buildClient({ runMs: 700, rollbackNumber: 2, onFailedTransaction: "retry" }),
      buildClient({ startDelayMs: 1400, server: 1 }),
      buildClient({ startDelayMs: 720, server: 2 }),
    ],
  });
  assert.equal(owner.run.transactions.length, 2);
  assert.equal(owner.run.abort, undefined);
});

test("a grace period that starts between two transactions does not outlast the second", async () => {
  // Each commit is so slow that the idle timeout ends its transaction. Until then, renewals write nothing.
  const slowCommit = buildCallFault({ requestDelayMs: 1110 });
  const { requests: [owner] } = await simulateAndCheck({
    program: { steps: [], isAtomic: true },
    clients: [
      buildClient({ commitFault: slowCommit, onFailedTransaction: "retry" }),
      buildClient({ startDelayMs: 1050, server: 1 }),
      buildClient({ startDelayMs: 1130, server: 2 }),
    ],
  });
  assert.equal(owner.run.transactions.length, 2);
  assert.equal(owner.run.abort, undefined);
});

test("a delayed takeover does not apply to a later expiry of the lease", async () => {
  // The owner renews while the takeover is in transit, and is then partitioned for just over a lease.
  const slowTakeover = buildCallFault({ requestDelayMs: 1400 });
  const { requests } = await simulateAndCheck({
    options: { ...DEFAULT_OPTIONS, storeTimeoutMs: 1500 },
    callFaults: [[], [], [null, slowTakeover]],
    serverFaults: [
      { kind: "partition", server: 0, atMs: 100, durationMs: 1600 },
      { kind: "partition", server: 0, atMs: 1800, durationMs: 1300 },
    ],
    clients: [
      buildClient({ runMs: 4 * LEASE_MS }),
      buildClient({ startDelayMs: 1050, server: 1 }),
      buildClient({ startDelayMs: 550, server: 2 }),
    ],
  });
  assert.equal(requests[2].calls[1].appliedAt, 3002);
  assert.deepEqual(requests.map(({ runCount }) => runCount), [1, 0, 0]);
});

test("a step does not start if the reply to its lock arrives after a takeover", async () => {
  // The reply arrives when a takeover has become possible, and before a failed renewal reveals that.
  const lateReply = buildCallFault({ replyDelayMs: 2297 });
  const { stepRuns } = await simulateAndCheck({
    program: { steps: [buildStep("transactional", 10)], isAtomic: false },
    callFaults: [[null, lateReply], [], []],
    serverFaults: [{ kind: "partition", server: 0, atMs: 1000, durationMs: 4 * LEASE_MS }],
    clients: [buildClient(), buildClient({ startDelayMs: 10, server: 1, retries: "same server" })],
  });
  assert.deepEqual(stepRuns.map(({ request }) => request.server), [1]);
});
