// Runs a scenario: clients, and servers that run the real protocol over a faulty network to one store.

import { execute } from "../../../protocol/execute.ts";
import { createContext } from "../../../protocol/options.ts";
import { MemoryStore } from "../../../stores/memory/store.ts";
import { applyMutation, type Mutation } from "../../invariants/mutations.ts";
import { TEXT_ADAPTER } from "../fixtures.ts";
import type { History, Outage } from "../history.ts";
import { LEASE_MS, type Scenario } from "../scenario.ts";
import { VirtualTime } from "../virtual_time.ts";
import { startClient } from "./client.ts";
import { Database } from "./database.ts";
import { type Environment, IDS_BY_SCOPE, KEY } from "./environment.ts";
import { Server } from "./server.ts";

/** Longer than any scenario, and shorter than `LONG_RETENTION_MS`. */
const DURATION_MS = 200_000;
/** Concurrent simulations share the turns of the event loop, which would otherwise dominate their cost. */
const BATCH_SIZE = 50;

// The first step that a process runs imports the serializer, which takes real time.
await execute(createContext({ store: new MemoryStore() }), TEXT_ADAPTER, {
  key: KEY,
  id: IDS_BY_SCOPE.ada,
  fingerprint: "same",
  handle: (operation) => operation.step("load", () => "loaded"),
});

export async function simulate(
  scenario: Scenario,
  mutation?: Mutation,
  handle?: Environment["handle"],
): Promise<History> {
  const time = new VirtualTime();
  const database = new Database(time);
  const history = createHistory(scenario);
  const store = applyMutation(database, mutation);
  const environment = { time, database, store, history, requestsByOwnerToken: new Map(), handle };
  // A restarted server continues with the faults that its previous process has left.
  const callFaults = scenario.callFaults.map((faults) => [...faults]);
  const startServer = (index: number) => new Server(environment, index, callFaults[index]!);
  const servers = callFaults.map((_, index) => startServer(index));

  let startsAt = 0;
  for (const plan of scenario.clients) {
    startsAt += plan.startDelayMs;
    time.after(startsAt, () => startClient(environment, servers, plan));
  }
  for (const { kind, atMs, durationMs, server } of scenario.serverFaults) {
    time.after(atMs, () => {
      servers[server]![kind](durationMs);
      if (kind === "crash") servers[server] = startServer(server);
    });
  }
  history.isIdle = await time.run(DURATION_MS);
  for (const { context } of servers) history.isIdle &&= await context.inFlight.waitUntilIdle(0);
  return history;
}

/** Yields the history of each of `scenarios`, in order. It is faster than one `simulate` at a time. */
export async function* simulateAll(
  scenarios: Scenario[],
  mutation?: Mutation,
): AsyncGenerator<History> {
  for (let index = 0; index < scenarios.length; index += BATCH_SIZE) {
    const batch = scenarios.slice(index, index + BATCH_SIZE);
    yield* await runWithoutStackTraces(() =>
      Promise.all(batch.map((scenario) => simulate(scenario, mutation)))
    );
  }
}

/** Every failed call creates errors, and capturing their stack traces is expensive. */
async function runWithoutStackTraces<T>(work: () => Promise<T>): Promise<T> {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    return await work();
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}

function createHistory(scenario: Scenario): History {
  const outages: Outage[] = [];
  for (const { kind, startDelayMs, durationMs } of scenario.outages) {
    const from = (outages.at(-1)?.to ?? 0) + startDelayMs;
    outages.push({ kind, from, to: from + durationMs });
  }
  const serverFaults = scenario.serverFaults.map(({ kind, atMs, durationMs }) => (
    { from: atMs, to: kind === "crash" ? atMs : atMs + durationMs }
  ));
  const steps = scenario.program.steps.map(({ kind, ...plan }, index) => ({
    ...plan,
    name: `step ${index + 1}`,
    kind: kind === "optional" ? "refusing" as const : kind,
    isOptional: kind === "optional",
  }));
  return {
    options: { ...scenario.options, leaseMs: LEASE_MS },
    program: { steps, isAtomic: scenario.program.isAtomic },
    outages,
    serverFaults,
    storeStalls: [],
    processes: [],
    clients: [],
    requests: [],
    stepRuns: [],
    rows: [],
    appliedCalls: [],
    isIdle: false,
  };
}
