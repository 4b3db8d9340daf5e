// Runs the handlers of tests/invariants/programs.ts in the simulated cluster, against a provider that fails.

import * as fc from "fast-check";
import { sleep } from "../../internal/clock.ts";
import type { PathHistory } from "../invariants/paths.ts";
import { BLOCKS, type Program, runProgram } from "../invariants/programs.ts";
import { simulate } from "./cluster/simulate.ts";
import { LEASE_MS, LONG_RETENTION_MS, type Scenario, scenarios, SERVER_COUNT } from "./scenario.ts";
import { buildClient, buildScenario, DEFAULT_OPTIONS } from "./scenario_builders.ts";

export interface PathScenario {
  program: Program;
  /** The provider's behaviour in its first calls. Later calls succeed at once. */
  calls: { durationMs: number; fails: boolean }[];
  /** How many attempts throw after their last step. */
  lateThrowCount: number;
  /** When the server of the first request, and then that of a retry, crashes. */
  crashTimes: number[];
  /** The source of all other faults. */
  faults: Scenario | null;
}

export const pathScenarios: fc.Arbitrary<PathScenario> = fc.record({
  program: fc.array(fc.constantFrom(...Object.keys(BLOCKS) as Program), {
    minLength: 1,
    maxLength: 3,
  }),
  calls: fc.array(
    fc.record({ durationMs: fc.nat(30), fails: fc.constantFrom(false, false, true) }),
    { minLength: 4, maxLength: 16, size: "max" },
  ),
  lateThrowCount: fc.nat(1),
  crashTimes: fc.tuple(fc.nat(120), fc.integer({ min: 1.5 * LEASE_MS, max: 2 * LEASE_MS })),
  faults: fc.option(scenarios, { freq: 2 }),
});

export async function simulatePath(
  scenario: PathScenario,
): Promise<PathHistory & { attemptCount: number }> {
  const { program, lateThrowCount, faults } = scenario;
  const calls = [...scenario.calls];
  const effects = new Set<string>();
  let attemptCount = 0;

  const { requests } = await simulate(
    toScenario(scenario),
    undefined,
    async ({ clock }, request, { step, attempt }) => {
      const attemptNumber = ++attemptCount;
      async function callProvider(name: string): Promise<void> {
        const { durationMs = 0, fails = false } = calls.shift() ?? {};
        // The provider replays a success. A replaced owner's late call is beyond the guarantee.
        const succeeds = effects.has(name) || (!fails && attemptNumber === attemptCount);
        if (succeeds) effects.add(name);
        await sleep(durationMs, clock);
        if (!succeeds) throw new Error(`${name} failed`);
      }
      await runProgram(program, (name) => step(name, () => callProvider(name)));
      if (attempt <= lateThrowCount) throw new Error("after the last step");
      return request.name;
    },
  );

  const responses = requests.flatMap(({ response }) => response ?? []);
  const isUnknown = responses.some(({ value }) => value === "outcome_unknown");
  const isSuccess = responses.some(({ kind }) => kind === "success");
  const outcome = isUnknown ? "unknown" : isSuccess ? "success" : "unfinished";
  return { program, effects, outcome, mayHaveStalled: faults !== null, attemptCount };
}

function toScenario({ crashTimes, faults }: PathScenario): Scenario {
  const crashes = crashTimes.map((atMs, index) => (
    { kind: "crash" as const, atMs, durationMs: 0, server: index % SERVER_COUNT }
  ));
  return buildScenario({
    options: { ...DEFAULT_OPTIONS, retentionMs: LONG_RETENTION_MS },
    clients: [buildClient({ retries: "next server" })],
    serverFaults: [...crashes, ...faults?.serverFaults ?? []],
    ...faults && { callFaults: faults.callFaults, outages: faults.outages },
  });
}
