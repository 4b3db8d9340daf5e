// Every random choice of a simulation. Each choice shrinks towards a scenario without faults.

import * as fc from "fast-check";
import { isPlain } from "../invariants/queries.ts";

export const LEASE_MS = 1000;
export const SERVER_COUNT = 3;
export const LONG_RETENTION_MS = 600_000;

/** Races are most likely with small delays, and with those near a timeout or the lease. */
const delay = fc.oneof(
  { weight: 4, arbitrary: fc.nat(20) },
  { weight: 3, arbitrary: fc.nat(LEASE_MS) },
  { weight: 2, arbitrary: fc.nat(3 * LEASE_MS) },
);
const serverIndex = fc.nat(SERVER_COUNT - 1);
const WITH_PROTOTYPE = { noNullPrototype: true };

/** Chooses `usual` five times as often as each of `others`. */
function chooseMostly<const T>(usual: T, ...others: T[]) {
  return fc.constantFrom(...Array<T>(5).fill(usual), ...others);
}

/** A fault of one call between a server and the store. */
const callFault = fc.record({
  kind: fc.constantFrom(
    "delayed",
    "delayed",
    "refused",
    "request dropped",
    "reset after apply",
    "reply dropped",
    "duplicated",
  ),
  requestDelayMs: delay,
  replyDelayMs: delay,
  /** How long after the original a duplicate is applied. */
  duplicateDelayMs: delay,
}, WITH_PROTOTYPE);

/** A client, and how the handler behaves for its first request. For a retry, the handler succeeds. */
const clientPlan = fc.record({
  /** The time since the previous client started. */
  startDelayMs: delay,
  server: serverIndex,
  scope: chooseMostly("ada", "bob"),
  payload: chooseMostly("same", "other"),
  /** Where it retries until it has a final response. */
  retries: fc.constantFrom("never", "never", "never", "same server", "next server"),
  /** When it stops waiting for the first response. */
  disconnectAfterMs: chooseMostly(Infinity, 50, 700),
  runMs: fc.oneof(delay, fc.nat(4 * LEASE_MS)),
  ending: chooseMostly("returns", "releases", "throws", "retryable"),
  /** Which of the handler's transactions, counted from 1, rolls back instead of committing. */
  rollbackNumber: chooseMostly(0, 1, 1, 2),
  /** The fault of its commits, in place of the next of its server's `callFaults`. */
  commitFault: fc.option(callFault, { freq: 2 }),
  onFailedTransaction: fc.constantFrom("throw", "retry", "ignore"),
  /** Which step, counted from 1, throws after it has had its effect. */
  failingStepNumber: chooseMostly(0, 1, 2, 3),
}, WITH_PROTOTYPE);

const stepPlan = fc.record({
  /** An `optional` step is a refusing step whose `outcome_unknown` the handler catches. */
  kind: fc.constantFrom("plain", "plain", "transactional", "transactional", "refusing", "optional"),
  workMs: delay,
  /** Whether it runs concurrently with the previous step. */
  isConcurrent: chooseMostly(false, true, true),
}, WITH_PROTOTYPE);

/** The handler that all servers run: its steps, and then its final work. */
const program = fc.oneof(
  { weight: 2, arbitrary: fc.constant({ steps: [] as StepPlan[], isAtomic: false }) },
  { weight: 1, arbitrary: fc.constant({ steps: [] as StepPlan[], isAtomic: true }) },
  {
    weight: 2,
    arbitrary: fc.record({
      steps: fc.array(stepPlan, { minLength: 1, maxLength: 4 }),
      isAtomic: chooseMostly(false, true, true),
    }, WITH_PROTOTYPE),
  },
);

const serverFault = fc.record({
  kind: fc.constantFrom("pause", "partition", "crash"),
  atMs: fc.nat(4 * LEASE_MS),
  durationMs: fc.nat(4 * LEASE_MS),
  server: serverIndex,
}, WITH_PROTOTYPE);

/** The store is unavailable to all servers. A frozen store applies the waiting calls when it resumes. */
const outage = fc.record({
  kind: fc.constantFrom("down", "black-holed", "frozen"),
  /** The time since the previous outage. A short delay puts this one inside a grace period. */
  startDelayMs: delay,
  durationMs: fc.nat(3 * LEASE_MS),
}, WITH_PROTOTYPE);

const randomScenario = fc.record({
  options: fc.record({
    onAbandoned: fc.constantFrom("rerun", "rerun", "refuse"),
    storeTimeoutMs: fc.constantFrom(300, 100, 1500),
    waitMs: chooseMostly(0, 200, 1500),
    maxRunMs: chooseMostly(60_000, 1500),
    retentionMs: chooseMostly<number>(LONG_RETENTION_MS, 1500, 1500),
  }, WITH_PROTOTYPE),
  program,
  clients: fc.array(clientPlan, { minLength: 1, maxLength: 6 }),
  /** For each server, the faults of its first calls. `null` is a call without a fault. */
  callFaults: fc.array(fc.array(fc.option(callFault, { freq: 2 }), { maxLength: 10 }), {
    minLength: SERVER_COUNT,
    maxLength: SERVER_COUNT,
  }),
  serverFaults: fc.array(serverFault, { maxLength: 5 }),
  outages: fc.array(outage, { maxLength: 2 }),
}, WITH_PROTOTYPE);

/** `randomScenario` rarely disables the owner of a long run while a duplicate keeps retrying. */
const ownerFault = fc.record({
  kind: fc.constantFrom("pause", "partition", "crash"),
  atMs: fc.nat(LEASE_MS),
  durationMs: fc.integer({ min: LEASE_MS, max: 3 * LEASE_MS }),
}, WITH_PROTOTYPE);

/** `randomScenario` rarely puts one request between two outages, and another just after them. */
const doubleOutage = fc.record({
  kind: fc.constantFrom("down", "black-holed"),
  firstMs: fc.integer({ min: LEASE_MS, max: 2 * LEASE_MS }),
  gapMs: fc.integer({ min: 5, max: LEASE_MS / 8 }),
  secondMs: fc.nat(LEASE_MS),
  lastRequestDelayMs: fc.nat(LEASE_MS / 8),
  lastServer: serverIndex,
}, WITH_PROTOTYPE);

const withOwnerFault = fc.tuple(randomScenario, ownerFault).map((pair) => addOwnerFault(...pair));
const withDoubleOutage = fc.tuple(randomScenario, doubleOutage)
  .map((pair) => addDoubleOutage(...pair));

export const scenarios = fc.oneof(
  { weight: 6, arbitrary: randomScenario },
  { weight: 3, arbitrary: withOwnerFault },
  { weight: 1, arbitrary: withDoubleOutage },
).map(extendRetention);

function addOwnerFault(scenario: Scenario, fault: ValueOf<typeof ownerFault>): Scenario {
  const { clients: [first, second = first, third], serverFaults } = scenario;
  const owner = toOwner(first!);
  const duplicate = {
    ...toDuplicate(second!, second!.startDelayMs % LEASE_MS, 1),
    retries: "same server",
  } as const;
  return {
    ...scenario,
    clients: third ? [owner, duplicate, third] : [owner, duplicate],
    serverFaults: [{ ...fault, server: owner.server }, ...serverFaults.slice(0, 1)],
    outages: scenario.outages.slice(1),
  };
}

function addDoubleOutage(scenario: Scenario, plan: ValueOf<typeof doubleOutage>): Scenario {
  const { kind, firstMs, gapMs, secondMs, lastRequestDelayMs, lastServer } = plan;
  const [first, second = first] = scenario.clients;
  const startDelayMs = LEASE_MS / 10;
  return {
    ...scenario,
    clients: [
      toOwner(first!),
      toDuplicate(second!, startDelayMs + firstMs, 1),
      toDuplicate(first!, gapMs + secondMs + lastRequestDelayMs, lastServer),
    ],
    callFaults: scenario.callFaults.map(() => []),
    serverFaults: [],
    outages: [
      { kind, startDelayMs, durationMs: firstMs },
      { kind, startDelayMs: gapMs, durationMs: secondMs },
    ],
  };
}

function toOwner(client: ClientPlan): ClientPlan {
  return { ...toDuplicate(client, 0, 0), runMs: client.runMs + 2 * LEASE_MS };
}

function toDuplicate(client: ClientPlan, startDelayMs: number, server: number): ClientPlan {
  return { ...client, startDelayMs, server, scope: "ada", payload: "same" };
}

/** The guarantees of transactions and steps end when the record expires, so it must not expire. */
function extendRetention(scenario: Scenario): Scenario {
  if (isPlain(scenario.program)) return scenario;
  return { ...scenario, options: { ...scenario.options, retentionMs: LONG_RETENTION_MS } };
}

type ValueOf<A> = A extends fc.Arbitrary<infer T> ? T : never;
export type Scenario = ValueOf<typeof randomScenario>;
export type ClientPlan = ValueOf<typeof clientPlan>;
export type CallFault = ValueOf<typeof callFault>;
export type StepPlan = ValueOf<typeof stepPlan>;
