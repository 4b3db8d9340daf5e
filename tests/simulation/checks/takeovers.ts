// A stricter form of the shared rule for second runs, which counts the renewals that the store never
// applied. It covers each eviction: a takeover or, under "refuse", a response of `outcome_unknown`.
//
// The owner must have had a grace period, from a time when another request found its lease expired. A
// running owner must also have lost half of that period to a pause, to a partition, or to an outage that
// the evicting process did not observe.

import { check } from "../../invariants/context.ts";
import { mayHaveStoppedRetrying, measureCoveredMs, overlapsAny } from "../../invariants/queries.ts";
import type { AppliedCall, Call, Request } from "../history.ts";
import { LEASE_MS } from "../scenario.ts";
import { GRACE_PERIOD_MS, type SimulationContext, wasInFlight } from "./context.ts";
import { type ModelRecord, readsExpiredLease } from "./record_model.ts";

/** An owner repeats a failed renewal at this interval, so each failure costs it this much time. */
const RENEWAL_RETRY_MS = LEASE_MS / 8;
/** How much of a grace period an owner must have lost. */
const MIN_LOST_MS = GRACE_PERIOD_MS / 2;
/** The calls from whose failure the protocol infers an outage. */
const MONITORED_METHODS = ["reserve", "renew", "checkpoint", "complete", "release"];

/** A request's decision that the owner of `record` is dead. */
interface Eviction {
  evictor: Request;
  record: ModelRecord;
  decidedAt: number;
  /** When the store last showed that the owner had not renewed. */
  readAt: number;
}

export function checkTakeovers(context: SimulationContext): void {
  for (const [applied, { before: record, after }] of context.transitions) {
    if (record?.state !== "running") continue;
    const { request: evictor, call, at: readAt } = applied;
    if (evictor === record.request) {
      if (after !== record) noteLateRenewal(context, record, readAt);
    } else if (applied.status === "granted") {
      const eviction = { evictor, record, decidedAt: call.sentAt, readAt };
      const reason = checkEviction(context, eviction, "was taken over");
      if (reason) context.situations.add(reason);
    } else if (causesUnknownResponse(applied)) {
      const eviction = { evictor, record, decidedAt: evictor.response!.at, readAt };
      checkEviction(context, eviction, "was reported as outcome_unknown");
      context.situations.add("abandoned key refused");
    } else if (readsExpiredLease(applied, record)) {
      noteRestartedGracePeriod(context, applied, record);
    }
  }
}

function causesUnknownResponse(applied: AppliedCall): boolean {
  const { run, response, calls } = applied.request;
  return !run && response?.value === "outcome_unknown" && calls.at(-1)!.reply?.source === applied;
}

/** Returns the allowed reason, or `undefined` if no handler was using the lease. */
function checkEviction(context: SimulationContext, eviction: Eviction, action: string) {
  const { evictor, record, decidedAt, readAt } = eviction;
  const owner = record.request;
  const graceStarts = record.expiryReadTimes.filter((startedAt) =>
    startedAt + GRACE_PERIOD_MS <= readAt && !hasSeenOutage(evictor, startedAt, decidedAt)
  );
  // Nobody renews a grant that its request never received.
  const isUnattended = !owner.run || owner.run.startedAt < record.grantedAt ||
    mayHaveStoppedRetrying(context, owner, readAt);

  let reason: string | undefined;
  if (!isUnattended) {
    reason = owner.process.crashedAt <= readAt
      ? "takeover from a crashed owner"
      : listRenewalWindowStarts(eviction, graceStarts)
        .map((from) => findReasonInWindow(context, eviction, from))
        .find(Boolean);
    check(reason, owner, `${action} while it was able to renew (promise 1)`);
  }
  check(graceStarts.length > 0, owner, `${action} before a full grace period had passed`);
  const isOwnKey = context.owners.some((other) =>
    other.process === evictor.process && other.scope === evictor.scope &&
    wasInFlight(other, decidedAt)
  );
  check(!isOwnKey, owner, `${action} by a process that was running its key`);
  return reason;
}

/** Under its own lock an owner cannot renew, so the window before the eviction counts as well. */
function listRenewalWindowStarts({ record, readAt }: Eviction, graceStarts: number[]): number[] {
  const hasLocked = record.request.calls.some(({ method, appliedAt = -Infinity }) =>
    method === "lock" && graceStarts.some((startedAt) => startedAt <= appliedAt)
  );
  return hasLocked ? [...graceStarts, readAt - GRACE_PERIOD_MS] : graceStarts;
}

function findReasonInWindow(
  { outages }: SimulationContext,
  { record: { request: owner }, readAt }: Eviction,
  from: number,
): string | undefined {
  const to = from + GRACE_PERIOD_MS;
  const lostRenewals = owner.calls.filter(({ method, disturbance, sentAt, appliedAt = Infinity }) =>
    method === "renew" && disturbance && sentAt >= from - 1 && sentAt <= to && appliedAt >= readAt
  );
  const partitionedRenewals = lostRenewals.filter(({ disturbance, sentAt }) =>
    disturbance === "network" && !overlapsAny(outages, { from: sentAt, to: sentAt })
  );
  const pausedMs = measureCoveredMs(owner.process.pauses, { from, to });
  const isSufficient = ({ length }: Call[]) => pausedMs + length * RENEWAL_RETRY_MS >= MIN_LOST_MS;
  if (pausedMs >= MIN_LOST_MS) return "takeover from a paused owner";
  if (isSufficient(partitionedRenewals)) return "takeover from a partitioned owner";
  return isSufficient(lostRenewals) ? "takeover after an unobserved outage" : undefined;
}

/** Whether an outage failed a call of the request's process, or delayed a reserve for a grace period. */
function hasSeenOutage({ process }: Request, from: number, to: number): boolean {
  return process.calls.some(({ method, disturbance, sentAt, failedAt, reply }) => {
    if (disturbance !== "outage" || !MONITORED_METHODS.includes(method)) return false;
    const isSlowReserve = method === "reserve" && reply && reply.at - sentAt > GRACE_PERIOD_MS;
    const seenAt = failedAt ?? (isSlowReserve ? reply.at : undefined);
    return seenAt !== undefined && seenAt > from && seenAt < to;
  });
}

function noteLateRenewal(context: SimulationContext, record: ModelRecord, at: number): void {
  if (record.expiryReadTimes.length === 0 || !record.request.run) return;
  context.situations.add("owner kept its key in a grace period");
  const sinceRenewal = { from: record.leaseEndsAt - LEASE_MS, to: at };
  if (measureCoveredMs(context.outages, sinceRenewal) > LEASE_MS) {
    context.situations.add("owner outlasted an outage longer than a lease");
  }
}

function noteRestartedGracePeriod(
  { situations }: SimulationContext,
  { request, at }: AppliedCall,
  { expiryReadTimes: [startedAt = Infinity] }: ModelRecord,
): void {
  if (startedAt + GRACE_PERIOD_MS <= at && hasSeenOutage(request, startedAt, at)) {
    situations.add("grace period restarted after an outage");
  }
}
