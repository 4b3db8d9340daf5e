// The writes of `atomically` commit only if its work succeeded, and only together with the result.

import { check } from "../../invariants/context.ts";
import { getTimelyStatus } from "../../invariants/queries.ts";
import type { AppliedCall } from "../history.ts";
import { LEASE_MS } from "../scenario.ts";
import { type SimulationContext, VALUE_PREFIX } from "./context.ts";

export function checkCommits(context: SimulationContext): void {
  const { appliedCalls, transitions, situations } = context;
  for (const applied of appliedCalls) noteLockSituations(context, applied);

  const rows = context.rows.filter(({ step }) => step === undefined);
  for (const row of rows.filter(({ committedAt }) => committedAt !== undefined)) {
    const { request, value } = row;
    check(request.ending === "returns", request, "committed work that had failed (promise 4)");
    const lastCall = appliedCalls.findLast((applied) => applied.request.scope === request.scope)!;
    const hasResult = transitions.get(lastCall)!.after!.result === VALUE_PREFIX + value;
    check(hasResult, request, "committed its writes without its result (promise 4)");

    situations.add("transaction committed");
    if (request.runMs > LEASE_MS) situations.add("transaction longer than a lease");
    if (rows.find((other) => other.request.scope === request.scope) !== row) {
      situations.add("commit after a rollback");
    }
  }
}

function noteLockSituations({ situations }: SimulationContext, applied: AppliedCall): void {
  const { call, status, commit } = applied;
  if (status === "locked") situations.add("write blocked by a lock");
  if (status === "denied" && (call.method === "keepAlive" || call.method === "write")) {
    situations.add("idle transaction ended");
  }
  if (commit?.result && !getTimelyStatus(call)) situations.add("commit not acknowledged");
}
