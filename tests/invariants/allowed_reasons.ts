// Why an owner may lose its lease. An expired lease is not a reason, nor is a full connection pool, nor
// is an outage of the store by itself.

import type { CheckContext } from "./context.ts";
import type { Interval, Process } from "./history.ts";
import {
  getGracePeriodMs,
  mayHaveStoppedRetrying,
  measureCoveredMs,
  overlaps,
  overlapsAny,
  type RepliedCall,
} from "./queries.ts";

/**
 * - `partitioned`: the owner's calls were failing or slow because of a fault on its own connections,
 *   while other processes could reach the store.
 * - `dead connection`: the same, on a connection that an earlier black hole had left unusable.
 * - `stalled`: the machine did not run the owner's process.
 * - `outage in grace period`: the documented limit. The store was unavailable during the grace period,
 *   and no call of the process that took over had failed since.
 * - `store stall in grace period`: the same, for an outage that the machine caused.
 * - `unattended`: no handler or final write was using the lease.
 */
export type AllowedReason =
  | "crashed"
  | "paused"
  | "partitioned"
  | "dead connection"
  | "stalled"
  | "outage in grace period"
  | "store stall in grace period"
  | "unattended";

/** An owner that is delayed for less than this fraction of a lease still renews in a grace period. */
export const HARMFUL_DELAY_PER_LEASE = 1 / 5;

/**
 * Why the owner could not keep the lease that `reserve`, a call of `observer`, found expired. There is no
 * reason if the owner was undisturbed for the length of a grace period before that call.
 */
export function findAllowedReason(
  context: CheckContext,
  observer: Process,
  reserve: RepliedCall,
): AllowedReason | undefined {
  const { sentAt, reply: { at, expiredLease } } = reserve;
  const { owner, expiredForMs, hasGracePeriod } = expiredLease!;
  if (!owner) {
    return context.processes.some(({ crashedAt }) => crashedAt <= at) ? "crashed" : undefined;
  }

  const gracePeriodMs = getGracePeriodMs(context.options);
  const recent = { from: sentAt - gracePeriodMs, to: at };
  const processFault = findProcessFault(context, owner.process, recent);
  if (processFault) return processFault;
  if (owner.hasStrayReserve || mayHaveStoppedRetrying(context, owner, at)) return "unattended";

  if (!hasGracePeriod || !findStoreFault(context, owner.process, recent)) return undefined;
  // The store read its clock between `sentAt` and `at`, so this covers the whole grace period.
  const gracePeriod = { from: recent.from - expiredForMs, to: at - expiredForMs };
  const sinceGracePeriodStart = { from: gracePeriod.to - gracePeriodMs, to: at };
  if (hasSeenOutage(context, observer, sinceGracePeriodStart)) return undefined;
  return findProcessFault(context, owner.process, gracePeriod) ??
    findStoreFault(context, owner.process, gracePeriod);
}

function findProcessFault(
  context: CheckContext,
  process: Process,
  window: Interval,
): AllowedReason | undefined {
  if (process.crashedAt <= window.to) return "crashed";
  if (overlapsAny(process.pauses, window)) return "paused";
  if (hasSlowOrFailedCall(context, process, window)) {
    const isOwnFault = (fault: Interval) => wasStoreUpDuring(context, fault, window);
    if (process.networkFaults.some(isOwnFault)) return "partitioned";
    if (process.deadConnections.some(isOwnFault)) return "dead connection";
  }
  return isHarmful(context, measureCoveredMs(process.stalls, window)) ? "stalled" : undefined;
}

function findStoreFault(
  context: CheckContext,
  { stalls }: Process,
  window: Interval,
): AllowedReason | undefined {
  if (overlapsAny(context.outages, window)) return "outage in grace period";
  const stalledMs = measureCoveredMs([...context.storeStalls, ...stalls], window);
  return isHarmful(context, stalledMs) ? "store stall in grace period" : undefined;
}

function isHarmful({ options }: CheckContext, delayMs: number): boolean {
  return delayMs >= options.leaseMs * HARMFUL_DELAY_PER_LEASE;
}

function hasSlowOrFailedCall(context: CheckContext, { calls }: Process, window: Interval): boolean {
  return calls.some(({ sentAt, failedAt, reply }) => {
    const endedAt = failedAt ?? reply?.at ?? sentAt;
    const isSlowOrFailed = failedAt !== undefined || isHarmful(context, endedAt - sentAt);
    return isSlowOrFailed && overlaps({ from: sentAt, to: endedAt }, window);
  });
}

/** Whether the store was available at some time that `a` and `b` have in common. */
function wasStoreUpDuring({ outages }: CheckContext, a: Interval, b: Interval): boolean {
  const from = Math.max(a.from, b.from);
  const to = Math.min(a.to, b.to);
  return from <= to && !outages.some((outage) => outage.from <= from && outage.to >= to);
}

/** Whether `process` failed to reach the store at a time that is certainly within `window`. */
function hasSeenOutage({ options, tolerance }: CheckContext, process: Process, window: Interval) {
  return process.calls.some(({ isUnreachable, sentAt, failedAt }) => {
    if (!isUnreachable) return false;
    const earliestFailureAt = Math.min(failedAt!, sentAt + options.storeTimeoutMs);
    return earliestFailureAt > window.from + tolerance.clockMs &&
      failedAt! < window.to - tolerance.clockMs;
  });
}
