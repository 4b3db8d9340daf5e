// Builds the scenarios that tests write out, as opposed to generating them.

import {
  type CallFault,
  type ClientPlan,
  LONG_RETENTION_MS,
  type Scenario,
  type StepPlan,
} from "./scenario.ts";

export const DEFAULT_OPTIONS: Scenario["options"] = {
  onAbandoned: "rerun",
  storeTimeoutMs: 100,
  waitMs: 0,
  maxRunMs: 60_000,
  retentionMs: LONG_RETENTION_MS,
};

/** By default, a scenario has no clients and no faults. */
export function buildScenario(overrides: Partial<Scenario>): Scenario {
  return {
    options: DEFAULT_OPTIONS,
    program: { steps: [], isAtomic: false },
    clients: [],
    callFaults: [[], [], []],
    serverFaults: [],
    outages: [],
    ...overrides,
  };
}

export function buildClient(overrides: Partial<ClientPlan> = {}): ClientPlan {
  return {
    startDelayMs: 0,
    server: 0,
    scope: "ada",
    payload: "same",
    retries: "never",
    disconnectAfterMs: Infinity,
    runMs: 0,
    ending: "returns",
    rollbackNumber: 0,
    commitFault: null,
    onFailedTransaction: "throw",
    failingStepNumber: 0,
    ...overrides,
  };
}

export function buildStep(kind: StepPlan["kind"], workMs: number): StepPlan {
  return { kind, workMs, isConcurrent: false };
}

export function buildCallFault(overrides: Partial<CallFault>): CallFault {
  return { kind: "delayed", requestDelayMs: 1, replyDelayMs: 1, duplicateDelayMs: 0, ...overrides };
}
