// Every request ends, and the key of a crashed owner becomes usable again in time.

import { check } from "../../invariants/context.ts";
import type { Interval } from "../../invariants/history.ts";
import { overlapsAny } from "../../invariants/queries.ts";
import { RETRY_DELAY_MS } from "../cluster/client.ts";
import type { Call, Owner } from "../history.ts";
import { LEASE_MS } from "../scenario.ts";
import { hasCrashed, type SimulationContext, wasInFlight } from "./context.ts";
import { isHeldBy } from "./record_model.ts";

const MAX_RECOVERY_MS = 2 * LEASE_MS;

export function checkTermination({ requests, clients, isIdle, situations }: SimulationContext) {
  for (const request of requests) {
    check(request.response || hasCrashed(request), request, "never received a response");
  }
  check(isIdle, { name: "the simulation" }, "ended with timers or pending writes");
  for (const { requests: [first], finalResponse, hasDisconnected } of clients) {
    if (hasDisconnected && finalResponse?.value === first?.name) {
      situations.add("replay after a client disconnect");
    }
  }
}

export function checkCrashRecovery(context: SimulationContext): void {
  for (const owner of context.owners.filter(hasCrashed)) {
    // The store may apply a call after its sender has crashed.
    const lastCall = context.appliedCalls.findLast(({ request }) => request === owner)!;
    if (!isHeldBy(context.transitions.get(lastCall)!.after, owner)) continue;
    checkRecoveryTime(context, owner, Math.max(owner.process.crashedAt, lastCall.at));
  }
}

/** Without further faults, a retrying client takes over or has a final response within two leases. */
function checkRecoveryTime(context: SimulationContext, owner: Owner, crashedAt: number): void {
  const leaseEndsAt = crashedAt + LEASE_MS;
  const deadline = crashedAt + MAX_RECOVERY_MS;
  const waitingClients = context.clients.filter(({ plan, requests }) =>
    plan.scope === owner.scope && plan.payload === owner.payload &&
    requests.some(({ startedAt }) => startedAt >= crashedAt && startedAt <= leaseEndsAt)
  );
  const window = { from: leaseEndsAt - RETRY_DELAY_MS, to: deadline };
  if (waitingClients.length === 0 || !wasFaultFree(context, owner.scope, window)) return;

  const lastCall = context.appliedCalls.findLast(({ request, at }) =>
    request.scope === owner.scope && at <= deadline
  )!;
  const isTakenOver = context.transitions.get(lastCall)!.after?.request !== owner;
  const hasEnded = waitingClients.every(({ finalResponse }) =>
    finalResponse && finalResponse.at <= deadline
  );
  check(isTakenOver || hasEnded, owner, "crashed, and kept its key for two leases (promise 3)");
  context.situations.add("crashed owner's key recovered in time");
}

/** Whether no fault affected a process or a call in `window`, and no earlier owner was in flight. */
function wasFaultFree(context: SimulationContext, scope: string, window: Interval): boolean {
  const { outages, serverFaults, requests } = context;
  const disturbedCalls = requests.flatMap(({ calls }) => calls.filter((call) => call.disturbance));
  const faults = [...outages, ...serverFaults, ...disturbedCalls.map(toInterval)];
  if (overlapsAny(faults, window)) return false;
  return !requests.some((request) => request.scope === scope && wasInFlight(request, window.from));
}

/** The interval in which `call` can still have an effect. */
function toInterval({ fault, sentAt, failedAt = 0, settledAt = 0 }: Call): Interval {
  const lastAppliedAt = sentAt + fault.requestDelayMs + fault.duplicateDelayMs;
  return { from: sentAt, to: Math.max(failedAt, settledAt, lastAppliedAt) };
}
