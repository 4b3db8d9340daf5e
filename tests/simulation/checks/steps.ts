// The rules of steps that depend on exactly when the store accepted a value.

import { check } from "../../invariants/context.ts";
import {
  findConfirmedAt,
  getTimelyStatus,
  knowsLeaseIsLost,
  measureCoveredMs,
} from "../../invariants/queries.ts";
import { checkAllStepsCommitted } from "../../invariants/steps.ts";
import type { AppliedCall, Owner, StepRun } from "../history.ts";
import {
  listFinalWrites,
  type SimulationContext,
  TAKEOVER_DELAY_MS,
  VALUE_PREFIX,
  wasPaused,
} from "./context.ts";

export function checkSteps(context: SimulationContext): void {
  if (context.program.steps.length === 0) return;
  for (const stepRun of context.stepRuns) {
    checkRepetition(context, stepRun);
    checkLease(context, stepRun);
    checkStorage(context, stepRun);
  }
  for (const owner of context.owners) {
    checkReturnedValues(context, owner);
    checkRecordedSuccess(context, owner);
  }
  for (const applied of context.appliedCalls) noteWriteSituations(context, applied);
}

function checkRepetition(context: SimulationContext, stepRun: StepRun): void {
  const { stepRuns, rows, situations } = context;
  const { request, name, kind, id, startedAt, appliedCallCount } = stepRun;
  const earlier = stepRuns.slice(0, stepRuns.indexOf(stepRun));
  if (earlier.some((other) => other.request === request && other.endedAt! > startedAt)) {
    situations.add("concurrent steps");
  }
  const earlierValues = earlier.filter((other) => other.id === id).map(({ value }) => value);
  if (earlierValues.length === 0) return;

  const earlierCalls = context.appliedCalls.slice(0, appliedCallCount);
  if (earlierValues.some((value) => earlierCalls.some((call) => storesValue(call, value)))) {
    const isAllowed = wasReplacedWhilePaused(stepRun, earlierCalls);
    check(isAllowed, request, `ran ${name} again after the store had accepted it (promise 6)`);
  } else if (kind === "plain") situations.add("interrupted step run again");

  if (rows.some(({ value, committedAt }) => value === stepRun.value && committedAt !== undefined)) {
    situations.add("step committed after a rollback");
  }
}

/** An owner starts no step on a lease that may have been taken over, unless it has just renewed it. */
function checkLease({ options }: SimulationContext, stepRun: StepRun): void {
  const { request, name, kind, startedAt } = stepRun;
  // The lock of a transactional step proves that the lease is held.
  if (kind === "transactional" || options.onAbandoned === "refuse") return;
  const isConfirmed = startedAt < findConfirmedAt(request, startedAt) + TAKEOVER_DELAY_MS;
  const hasJustRenewed = request.calls.some(({ method, reply }) =>
    method === "renew" && reply?.at === startedAt
  );
  check(isConfirmed || hasJustRenewed, request, `started ${name} on an unconfirmed lease`);
}

/** A value must not be discarded because of an outage, or its step would run again or be unknown. */
function checkStorage(context: SimulationContext, stepRun: StepRun): void {
  const { request, name, kind, value, hasReturned, endedAt } = stepRun;
  if (kind === "transactional" || !hasReturned) return;
  const write = context.appliedCalls.find((call) => storesValue(call, value));
  if (write) {
    const outageMs = measureCoveredMs(context.outages, { from: endedAt!, to: write.at });
    if (outageMs > TAKEOVER_DELAY_MS) context.situations.add("step stored after a long outage");
    return;
  }
  // Another attempt can need the value only after a release.
  const [finalWrite] = listFinalWrites(request);
  if (finalWrite?.method !== "release") return;
  const message = `discarded the value of ${name} while it may still have owned the key`;
  check(knowsLeaseIsLost(request, finalWrite.sentAt), request, message);
}

/** Whether the store acknowledged, in this call, that it has stored a step's `value`. */
function storesValue({ call, status, commit }: AppliedCall, value: string): boolean {
  const entries = call.method === "checkpoint" ? call.text : commit?.entries;
  return status === "accepted" && entries !== undefined && entries.includes(value);
}

function wasReplacedWhilePaused({ request, startedAt }: StepRun, earlierCalls: AppliedCall[]) {
  const lastOwnCall = earlierCalls.findLast((applied) =>
    applied.request === request && applied.status !== "denied"
  )!;
  const wasReplaced = earlierCalls.some(({ request: other, status, at }) =>
    other !== request && other.scope === request.scope && status === "granted" &&
    at >= lastOwnCall.at
  );
  return wasReplaced && wasPaused(request, lastOwnCall.at, startedAt) &&
    !knowsLeaseIsLost(request, startedAt);
}

function checkReturnedValues({ appliedCalls }: SimulationContext, owner: Owner): void {
  for (const { name, returned } of owner.run.stepCalls) {
    const isStored = !returned || appliedCalls.some((call) => storesValue(call, returned.value));
    check(isStored, owner, `received a value of ${name} that was never stored`);
  }
}

/** A success may be recorded although no request receives it, and no reply shows it. */
function checkRecordedSuccess(context: SimulationContext, owner: Owner): void {
  const { program, stepRuns, appliedCalls, situations } = context;
  const result = VALUE_PREFIX + owner.name;
  const isRecorded = appliedCalls.some(({ call, status, commit }) =>
    status === "accepted" && (call.text === result || commit?.result === result)
  );
  if (!isRecorded) return;
  checkAllStepsCommitted(context, owner);
  if (program.isAtomic) situations.add("steps ended by atomically");
  if (stepRuns.some(({ request }) => request !== owner && request.scope === owner.scope)) {
    situations.add("operation resumed and finished");
  }
}

function noteWriteSituations({ situations }: SimulationContext, applied: AppliedCall): void {
  const { call, status, commit } = applied;
  const isAcknowledged = getTimelyStatus(call) !== undefined;
  if (commit?.entries && !isAcknowledged) situations.add("step's commit not acknowledged");
  if (call.method !== "checkpoint") return;
  if (status === "accepted" && !isAcknowledged) situations.add("checkpoint not acknowledged");
  if (status === "denied") situations.add("replaced owner's checkpoint denied");
}
