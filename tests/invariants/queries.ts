// Questions about a history that several checks ask.

import type { CheckContext, Owner } from "./context.ts";
import type { Call, History, Interval, Options, Program, Reply, Request } from "./history.ts";

export function overlaps(a: Interval, b: Interval): boolean {
  return a.from <= b.to && a.to >= b.from;
}

export function overlapsAny(intervals: Interval[], window: Interval): boolean {
  return intervals.some((interval) => overlaps(interval, window));
}

/** How much of `window` is covered by at least one of `intervals`. */
export function measureCoveredMs(intervals: Interval[], window: Interval): number {
  const overlapping = intervals.filter((interval) => overlaps(interval, window));
  let coveredMs = 0;
  let coveredUntil = window.from;
  for (const { from, to } of overlapping.sort((a, b) => a.from - b.from)) {
    const end = Math.min(to, window.to);
    coveredMs += Math.max(0, end - Math.max(from, coveredUntil));
    coveredUntil = Math.max(coveredUntil, end);
  }
  return coveredMs;
}

export function getGracePeriodMs({ leaseMs }: Options): number {
  return leaseMs / 2;
}

/** How long after a renewal a takeover becomes possible. */
export function getTakeoverDelayMs(options: Options): number {
  return options.leaseMs + getGracePeriodMs(options);
}

/** Whether the handler has neither steps nor a transaction. */
export function isPlain({ steps, isAtomic }: { steps: unknown[]; isAtomic: boolean }): boolean {
  return steps.length === 0 && !isAtomic;
}

export function hasTransactions({ steps, isAtomic }: Program): boolean {
  return isAtomic || steps.some(({ kind }) => kind === "transactional");
}

/** The status of the reply to `call`, if it arrived before the call timed out. */
export function getTimelyStatus({ reply, failedAt }: Call): Reply["status"] | undefined {
  return failedAt === undefined ? reply?.status : undefined;
}

export function isRenewal({ method }: Call): boolean {
  return method === "renew" || method === "checkpoint";
}

export function isFinalWrite({ method }: Call): boolean {
  return method === "complete" || method === "release";
}

/** Whether the store must deny `call` unless its sender owns the record. */
export function requiresOwnership(call: Call): boolean {
  return isRenewal(call) || isFinalWrite(call) || call.method === "lock";
}

export type RepliedCall = Call & { reply: Reply };

/** The `reserve` whose reply granted the lease to `request`. */
export function findGrant({ calls }: Request): RepliedCall | undefined {
  return calls.find((call): call is RepliedCall => call.reply?.status === "granted");
}

/** Whether a reply had told `request` by `time` that it no longer owns the record. */
export function knowsLeaseIsLost({ calls }: Request, time: number): boolean {
  return calls.some((call) =>
    requiresOwnership(call) && getTimelyStatus(call) === "denied" && call.reply!.at <= time
  );
}

/** The earliest start of the latest lease that `request` had seen confirmed by `time`. */
export function findConfirmedAt(request: Request, time: number, maxReplyMs = Infinity): number {
  const renewal = request.calls.findLast((call) =>
    isRenewal(call) && getTimelyStatus(call) === "accepted" && call.reply!.at <= time &&
    call.reply!.at - call.sentAt < maxReplyMs
  );
  return renewal?.sentAt ?? request.startedAt;
}

export function hasExceededMaxRun({ options }: History, { run }: Owner, time: number): boolean {
  return time >= run.startedAt + options.maxRunMs;
}

/** Whether `request` may have stopped retrying its final write by `time`, as its record would expire. */
export function mayHaveStoppedRetrying(
  { options }: History,
  { calls, response }: Request,
  time: number,
): boolean {
  // The response comes later than the first failure if the owner then reads the record.
  const failedAt = calls.find(isFinalWrite)?.failedAt ?? Infinity;
  const retriesStartedAt = Math.min(failedAt, response?.at ?? Infinity);
  return time >= retriesStartedAt + options.leaseMs + options.retentionMs;
}

/** Whether `owner` was suspended just before `time`. No check by the protocol can prevent work then. */
export function wasSuspended({ tolerance }: CheckContext, { process }: Request, time: number) {
  const { suspensionMs } = tolerance;
  const suspensions = [...process.pauses, ...process.stalls]
    .filter(({ from, to }) => to - from >= suspensionMs);
  return overlapsAny(suspensions, { from: time - suspensionMs, to: time });
}

/** The other owners of the same scope, except those that an expiry of the record may separate from it. */
export function listOwnersOfSameRecord(context: CheckContext, owner: Owner): Owner[] {
  return context.owners.filter((other) =>
    other !== owner && other.scope === owner.scope &&
    !mayExpireBetween(context, owner, other) && !mayExpireBetween(context, other, owner)
  );
}

/** The owners of the same record that have a higher attempt, in the order of their attempts. */
export function listSuccessors(context: CheckContext, owner: Owner): Owner[] {
  return listOwnersOfSameRecord(context, owner)
    .filter(({ run }) => run.attempt > owner.run.attempt)
    .sort((a, b) => a.run.attempt - b.run.attempt);
}

function mayExpireBetween({ options, program }: History, earlier: Owner, later: Owner): boolean {
  // The record of a released key that is not bound to its payload is kept for only one lease.
  const isShortLived = isPlain(program) && earlier.run.mayRelease;
  const lifetimeMs = Math.min(options.retentionMs, isShortLived ? options.leaseMs : Infinity);
  return findGrant(later)!.reply.at - findGrant(earlier)!.sentAt >= lifetimeMs;
}
