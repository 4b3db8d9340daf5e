import { fail, type Finding, type Maintenance, ok, warn } from "../../stores/backend.ts";
import { toStoreError } from "../../stores/errors.ts";
import type { Command } from "../command.ts";
import { withStore } from "../store.ts";
import { formatTable } from "../terminal.ts";

const PING_COUNT = 7;
const SLOW_ROUND_TRIP_MS = 20;

export const doctor: Command = {
  summary: "Check that the store works and cannot lose records",
  target: "store",
  help: `Usage: oncekey doctor [OPTIONS]

Checks reachability, latency, schema, eviction and persistence, and changes nothing. Exits with 1
if the store cannot work or can lose any record. A warning does not change the exit code.`,
  flags: [],

  run: (invocation) =>
    withStore(invocation, async (maintenance) => {
      const findings = await runChecks(maintenance);
      const healthy = findings.every(({ verdict }) => verdict !== "fail");
      const rows = findings.flatMap(({ check, verdict, detail, advice }) =>
        advice ? [[verdict, check, detail], ["", "", `-> ${advice}`]] : [[verdict, check, detail]]
      );
      return {
        status: healthy ? "success" : "failure",
        lines: [maintenance.location, "", ...formatTable(rows)],
        json: { store: maintenance.location, healthy, findings },
      };
    }),
};

async function runChecks(maintenance: Maintenance): Promise<Finding[]> {
  try {
    await maintenance.ping();
  } catch (error) {
    return [fail("reachability", toStoreError(error).message, maintenance.adviceIfUnreachable)];
  }
  const findings = [ok("reachability", "The store responds")];
  try {
    findings.push(await measureLatency(maintenance));
    findings.push(...await maintenance.diagnose());
  } catch (error) {
    const advice = "Check the server's log, and the privileges of the URL's user";
    findings.push(fail("access", toStoreError(error).message, advice));
  }
  return findings;
}

async function measureLatency(maintenance: Maintenance): Promise<Finding> {
  const durations: number[] = [];
  while (durations.length < PING_COUNT) {
    const startedAt = performance.now();
    await maintenance.ping();
    durations.push(performance.now() - startedAt);
  }
  const medianMs = durations.sort((a, b) => a - b)[Math.floor(PING_COUNT / 2)]!;
  const detail = `A round trip takes ${medianMs.toFixed(1)} ms, and a first request makes two`;
  if (medianMs < SLOW_ROUND_TRIP_MS) return ok("latency", detail);
  return warn("latency", detail, "Measure from the application's host, and keep the store near it");
}
