// When a handler may run, when another run may follow it, and when its signal may be aborted.

import { type AllowedReason, findAllowedReason } from "./allowed_reasons.ts";
import { check, type CheckContext, type Owner } from "./context.ts";
import type { Request } from "./history.ts";
import {
  findConfirmedAt,
  findGrant,
  getTakeoverDelayMs,
  getTimelyStatus,
  hasExceededMaxRun,
  hasTransactions,
  isRenewal,
  knowsLeaseIsLost,
  listOwnersOfSameRecord,
  listSuccessors,
  type RepliedCall,
} from "./queries.ts";

export function checkGrants({ owners }: CheckContext): void {
  for (const owner of owners) {
    const isGranted = findGrant(owner)?.reply.attempt === owner.run.attempt;
    check(isGranted, owner, "ran without a grant (promise 5)");
  }
}

export function checkAttempts(context: CheckContext): void {
  for (const owner of context.owners) {
    const { attempt } = owner.run;
    check(owner.runCount === 1, owner, "ran twice");
    for (const other of listOwnersOfSameRecord(context, owner)) {
      check(other.run.attempt !== attempt, owner, `and ${other.name} have the same attempt`);
      const isEarlier = findGrant(other)!.reply.at < findGrant(owner)!.sentAt;
      const isInOrder = !isEarlier || other.run.attempt < attempt;
      check(isInOrder, owner, `was granted after ${other.name}, with a lower attempt (promise 3)`);
    }
  }
}

/** A second run follows either a release, or a takeover that has an allowed reason. */
export function checkSecondRuns(context: CheckContext): void {
  for (const owner of context.owners) {
    if (listSuccessors(context, owner).length === 0) continue;
    const next = findNextGrantee(context, owner);
    if (mayHaveReleased(owner) && !(next && findGrant(next)!.isTakeover)) {
      context.situations.add("retry after a failed run");
      continue;
    }
    const isRerunAllowed = context.options.onAbandoned === "rerun";
    check(isRerunAllowed, owner, 'was followed by a second run under "refuse" (promise 1)');

    // If the reply to the takeover was lost, any request that found the lease expired may have sent it.
    const reasons = (next ? [next] : context.requests).flatMap((request) =>
      listExpiryReads(request, owner).map((call) =>
        findAllowedReason(context, request.process, call)
      )
    );
    const reason = reasons.findLast(Boolean);
    check(reason, owner, "was taken over without an allowed reason (promise 1)");
    context.allowedReasons.push(reason);
  }
}

export function checkGracePeriods(context: CheckContext): void {
  const { options, program, tolerance } = context;
  for (const owner of context.owners) {
    const next = findNextGrantee(context, owner);
    const takeover = next && findGrant(next)!;
    if (!takeover?.isTakeover) continue;
    const reads = listExpiryReads(next!, owner);
    const hasGracePeriod = reads.some(({ reply }) => reply.expiredLease!.hasGracePeriod);
    check(hasGracePeriod, owner, "was taken over without a grace period");

    // A renewal of a locked record succeeds without a write, and a released record has no lease.
    if (hasTransactions(program) || owner.run.mayRelease) continue;
    const renewals = owner.calls.filter((call) =>
      isRenewal(call) && call.reply?.status === "accepted"
    );
    const renewedAt = (renewals.at(-1) ?? findGrant(owner)!).sentAt;
    const earlyMs = renewedAt + getTakeoverDelayMs(options) - takeover.reply.at;
    check(earlyMs <= tolerance.clockMs, owner, `was taken over ${earlyMs} ms early`);
  }
}

/** Under "refuse", `outcome_unknown` for an expired lease needs the same reason as a takeover. */
export function checkAbandonedKeys(context: CheckContext): void {
  const reasonsByScope = new Map<string, AllowedReason>();
  for (const request of context.requests) {
    const reserve = findAbandoningReserve(context, request);
    if (!reserve) continue;
    const { owner, hasGracePeriod } = reserve.reply.expiredLease!;
    const reason = findAllowedReason(context, request.process, reserve);
    const ownerName = owner?.name ?? "an unknown request";
    check(reason, request, `reported ${ownerName} as abandoned without an allowed reason`);
    check(hasGracePeriod, request, `reported ${ownerName} as abandoned without a grace period`);
    if (!reasonsByScope.has(request.scope)) reasonsByScope.set(request.scope, reason);
  }
  context.allowedReasons.push(...reasonsByScope.values());
}

/** The `reserve` that made `request` respond with `outcome_unknown` by finding an expired lease. */
export function findAbandoningReserve(
  { options }: CheckContext,
  { response, run, calls }: Request,
): RepliedCall | undefined {
  if (options.onAbandoned !== "refuse" || run || response?.value !== "outcome_unknown") return;
  const reserve = calls.findLast(({ method }) => method === "reserve");
  return reserve?.reply?.expiredLease && reserve as RepliedCall;
}

/** The signal means that a takeover is possible. A client disconnect never aborts it. */
export function checkAborts(context: CheckContext): void {
  const { options, program, tolerance } = context;
  for (const owner of context.owners) {
    const { abort, end } = owner.run;
    if (!abort || hasExceededMaxRun(context, owner, abort.at)) continue;
    check(abort.isFromProtocol, owner, "was aborted by the client's signal");

    // A denial can come early after the owner's own final write, or if a rollback undid its renewals.
    const isLost = knowsLeaseIsLost(owner, abort.at);
    if (isLost && (hasTransactions(program) || (end && end.at < abort.at))) continue;
    const unconfirmedMs = abort.at -
      findConfirmedAt(owner, abort.at - 1, tolerance.reliableReplyMs);
    check(
      unconfirmedMs >= getTakeoverDelayMs(options) - tolerance.observationMs &&
        (isLost || options.onAbandoned === "rerun"),
      owner,
      `was aborted ${unconfirmedMs} ms after a renewal, before a takeover was possible`,
    );
    context.situations.add(isLost ? "replaced owner aborted" : "partitioned owner aborted");
  }
}

/** A run that succeeded is also released if the store could not confirm its steps' commits. */
function mayHaveReleased({ run, calls }: Owner): boolean {
  return run.mayRelease ||
    calls.some((call) =>
      call.method === "checkpoint" && call.sentAt >= (run.end?.at ?? Infinity) &&
      getTimelyStatus(call) !== "accepted"
    );
}

/** The request that was granted the attempt after that of `owner`, if a later run and its reply exist. */
function findNextGrantee(context: CheckContext, owner: Owner): Request | undefined {
  const [successor] = listSuccessors(context, owner);
  if (!successor) return undefined;
  // Attempts restart from 1 when a record expires, so the grant must lie between the two runs.
  return context.requests.find((request) => {
    const grant = findGrant(request);
    return request.scope === owner.scope && grant?.reply.attempt === owner.run.attempt + 1 &&
      grant.sentAt > findGrant(owner)!.sentAt && grant.sentAt <= findGrant(successor)!.reply.at;
  });
}

/** The reserves of `request` that found the lease of `owner` expired. */
function listExpiryReads({ calls }: Request, owner: Owner): RepliedCall[] {
  return calls.filter((call): call is RepliedCall => call.reply?.expiredLease?.owner === owner);
}
