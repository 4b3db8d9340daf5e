// A request whose handler ran: how it started, what it wrote to the store, and what it responded.

import { check } from "../../invariants/context.ts";
import {
  findConfirmedAt,
  getTimelyStatus,
  hasExceededMaxRun,
  isPlain,
  isRenewal,
  knowsLeaseIsLost,
  mayHaveStoppedRetrying,
  overlapsAny,
} from "../../invariants/queries.ts";
import type { Call, Owner } from "../history.ts";
import { LEASE_MS } from "../scenario.ts";
import {
  hasCrashed,
  hasPromptReply,
  listFinalWrites,
  type SimulationContext,
  SLOW_CALL_MS,
  TAKEOVER_DELAY_MS,
  UNKNOWN_RESULT,
  VALUE_PREFIX,
  wasPaused,
} from "./context.ts";
import { isHeldBy } from "./record_model.ts";
import { getExpectedResponse } from "./rejections.ts";

const RENEWAL_INTERVAL_MS = LEASE_MS / 4;

export function checkRuns(context: SimulationContext): void {
  for (const owner of context.owners) {
    checkStart(context, owner);
    checkFinalWrites(context, owner);
    checkOneWriteAtATime(context, owner);
    if (!owner.response) continue;
    checkResponse(context, owner);
    checkFinalization(context, owner);
  }
}

function checkStart({ appliedCalls, transitions, situations }: SimulationContext, owner: Owner) {
  const { run: { startedAt, appliedCallCount }, scope, calls } = owner;
  const latest = appliedCalls.slice(0, appliedCallCount)
    .findLast(({ request }) => request.scope === scope);
  const record = latest && transitions.get(latest)!.after;
  check(
    isHeldBy(record, owner) && record!.leaseEndsAt > startedAt + RENEWAL_INTERVAL_MS + SLOW_CALL_MS,
    owner,
    "started with too little of its lease left to renew it (promise 1)",
  );
  if (calls.some(({ method, sentAt }) => method === "renew" && sentAt < startedAt)) {
    situations.add("late grant used");
  }
}

function checkFinalWrites(context: SimulationContext, owner: Owner): void {
  const [first, ...retries] = listFinalWrites(owner);
  if (!first) return;
  const message = "sent the wrong outcome to the store (promise 2)";
  check(retries.every(({ text }) => text === first.text), owner, message);
  if (isTimedOut(context, owner)) return check(first.text === UNKNOWN_RESULT, owner, message);

  const stepRuns = context.stepRuns.filter(({ request }) => request === owner);
  const endTimes = [owner.run.end?.at, ...stepRuns.map(({ endedAt }) => endedAt)];
  const hasEnded = endTimes.every((at) => at !== undefined && at <= first.sentAt);
  check(hasEnded, owner, "sent its final write while it was still running (promise 1)");
  check(listExpectedResults(context, owner).includes(first.text), owner, message);
}

/** The results that the final write may have. `undefined` is a release. */
function listExpectedResults({ program }: SimulationContext, owner: Owner): (string | undefined)[] {
  const { name, ending, run } = owner;
  const { value } = run.end!;
  if (value === "outcome_unknown") return [UNKNOWN_RESULT];
  if (isPlain(program) && ending === "throws") return [UNKNOWN_RESULT];
  // A transaction records its own result, and a throw after a step records none.
  if (program.isAtomic || value !== name || ending === "releases") return [undefined];
  return hasUnconfirmedStep(owner) ? [VALUE_PREFIX + name, undefined] : [VALUE_PREFIX + name];
}

/** Whether a step's transaction failed, or the checkpoint that would confirm its commit did. */
function hasUnconfirmedStep({ run: { stepCalls, transactions, end }, calls }: Owner): boolean {
  if (transactions.length === 0) return false;
  const hasIgnoredFailure = stepCalls.some(({ returned, error }) => !returned && !error);
  return hasIgnoredFailure ||
    calls.some((call) =>
      call.method === "checkpoint" && call.sentAt >= end!.at && getTimelyStatus(call) !== "accepted"
    );
}

function isTimedOut(context: SimulationContext, owner: Owner): boolean {
  if (isPlain(context.program)) return owner.runMs >= context.options.maxRunMs;
  // After a pause, the end of the handler and `maxRunMs` may both be due.
  const [first] = listFinalWrites(owner);
  return first?.text === UNKNOWN_RESULT && hasExceededMaxRun(context, owner, first.sentAt);
}

/** A driver retains a write that has no reply, so a retry must wait until the store replies to a call. */
function checkOneWriteAtATime({ situations }: SimulationContext, owner: Owner): void {
  const writes = listFinalWrites(owner);
  for (const [index, earlier] of writes.entries()) {
    const next = writes[index + 1];
    if (!next || (earlier.settledAt ?? Infinity) <= next.sentAt) continue;
    const provesStoreIsUp = ({ method, sentAt, reply }: Call): boolean => {
      if (!reply) return false;
      // A release immediately follows the reply to the checkpoint before it, however late that is.
      const provenAt = method === "checkpoint" ? reply.at : sentAt;
      return provenAt >= earlier.sentAt && reply.at <= next.sentAt;
    };
    const message = "repeated its final write to an unresponsive store";
    check(owner.calls.some(provesStoreIsUp), owner, message);
    if (next.sentAt - earlier.failedAt! > LEASE_MS) {
      situations.add("final write deferred for an unresponsive store");
    }
  }
}

function checkResponse(context: SimulationContext, owner: Owner): void {
  const { program, situations } = context;
  const { name, calls, runMs, run } = owner;
  const { value, at } = owner.response!;
  const message = `ran, but responded with ${value}`;
  const wasAborted = run.abort !== undefined && run.abort.at <= at;
  if (isTimedOut(context, owner)) {
    // `maxRunMs` can also pass between the end of a handler and its release.
    const isSuccess = value === name && owner.ending !== "releases";
    if (!isPlain(program) && !isSuccess && value === run.end?.value) return;
    check(value === "outcome_unknown", owner, message);
    check(wasAborted, owner, "exceeded maxRunMs, and was not aborted");
    situations.add("run timed out");
    return;
  }

  const ownValue = run.end!.value;
  const [write] = listFinalWrites(owner);
  const isCompletion = write?.method === "complete" && ownValue === name;
  if (isCompletion && getTimelyStatus(write) === "denied") {
    check(value !== ownValue, owner, "sent its own result after a denied complete (promise 2)");
    checkReplacementResponse(context, owner);
  } else if (isCompletion && value !== ownValue && getTimelyStatus(write) !== "accepted") {
    const mayBeReplaced = knowsLeaseIsLost(owner, at) || wasAborted ||
      at - findConfirmedAt(owner, write.sentAt) >= TAKEOVER_DELAY_MS;
    check(mayBeReplaced, owner, message);
    checkReplacementResponse(context, owner);
  } else if (value !== ownValue) {
    check(ownValue === name && (program.isAtomic || hasUnconfirmedStep(owner)), owner, message);
    situations.add("success withheld");
  }
  const isUndisturbed = calls.every(hasPromptReply) && !wasPaused(owner, 0, Infinity);
  if (isUndisturbed && ownValue === name && runMs >= 3 * LEASE_MS) {
    situations.add("run of three leases");
  }
}

/** An owner that withholds its result sends the recorded outcome, or a retryable rejection. */
function checkReplacementResponse({ transitions }: SimulationContext, owner: Owner): void {
  const read = owner.calls.findLast(({ method }) => method === "inspect");
  check(read, owner, "withheld its result without reading the record");
  const hasReply = getTimelyStatus(read) !== undefined;
  const record = hasReply ? transitions.get(read.reply!.source)!.after : undefined;
  const rejection = hasReply ? "in_progress" : "store_unavailable";
  const expected = record?.state === "finished" ? getExpectedResponse(record, owner) : rejection;
  const { value } = owner.response!;
  check(value === expected, owner, `was replaced, and sent ${value}, not ${expected}`);
}

function checkFinalization(context: SimulationContext, owner: Owner): void {
  const writes = listFinalWrites(owner);
  const [first, ...retries] = writes;
  const { calls, run, response } = owner;
  // A release first stores the values of steps whose checkpoints have failed.
  const wasDelayedBySteps = calls.some((call) =>
    call.method === "checkpoint" && call.sentAt >= (run.end?.at ?? Infinity) &&
    !hasPromptReply(call)
  );
  check(
    wasDelayedBySteps || (first && (!hasPromptReply(first) || first.reply!.at <= response!.at)),
    owner,
    "responded before its final write",
  );
  // A `complete` that returns after its timeout also ends the retries.
  const completion = writes.find(({ method, reply }) =>
    method === "complete" && reply && reply.status !== "locked"
  );
  const reply = (completion ?? writes.at(-1))?.reply;
  check(
    (reply && reply.status !== "locked") || hasCrashed(owner) ||
      mayHaveStoppedRetrying(context, owner, findLastFailureTime(context, owner)),
    owner,
    "stopped retrying its final write (promise 2)",
  );
  if (first?.appliedAt === undefined && retries.some(({ appliedAt }) => appliedAt !== undefined)) {
    context.situations.add("final write retried");
  }
}

/** The latest time at which the owner can have detected that its last call failed. */
function findLastFailureTime({ options }: SimulationContext, { calls, process }: Owner): number {
  const failedAt = calls.at(-1)!.sentAt + Math.max(options.storeTimeoutMs, RENEWAL_INTERVAL_MS);
  return Math.max(failedAt, ...process.pauses.map(({ to }) => to));
}

/**
 * The signal must be aborted when the first renewal after `TAKEOVER_DELAY_MS` has failed. That delay
 * counts from what the store acknowledged, since an owner cannot know that a rollback undid a renewal.
 */
export function checkSignals({ owners, appliedCalls, options }: SimulationContext): void {
  if (options.onAbandoned !== "rerun") return;
  for (const owner of owners) {
    const { startedAt, end, abort, transactions } = owner.run;
    const ownCalls = appliedCalls.filter(({ request }) => request === owner);
    const renewals = ownCalls.filter(({ call, status }) =>
      status === "granted" || (status === "accepted" && isRenewal(call))
    );
    // The owner's own commit ends the lease, which is not a loss.
    const endedAt = ownCalls.find(({ commit }) => commit?.result)?.at ?? end?.at ?? -Infinity;
    for (const [index, { at }] of renewals.entries()) {
      const takeoverAt = Math.max(startedAt, at + TAKEOVER_DELAY_MS);
      const deadline = takeoverAt + RENEWAL_INTERVAL_MS + options.storeTimeoutMs;
      const isRenewedAgain = (renewals[index + 1]?.at ?? Infinity) <= deadline;
      if (isRenewedAgain || endedAt <= deadline || wasPaused(owner, at, deadline)) continue;
      // In a transaction, a long statement on the only connection looks like an unreachable store.
      if (overlapsAny(transactions, { from: at, to: deadline })) continue;
      check(abort && abort.at <= deadline, owner, "was not aborted when a takeover was possible");
    }
  }
}
