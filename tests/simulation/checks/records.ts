// What the store may grant, accept and expire.

import { check } from "../../invariants/context.ts";
import { isFinalWrite, requiresOwnership } from "../../invariants/queries.ts";
import type { AppliedCall } from "../history.ts";
import { LEASE_MS } from "../scenario.ts";
import { GRACE_PERIOD_MS, type SimulationContext } from "./context.ts";
import { isHeldBy, type ModelRecord, type Transition } from "./record_model.ts";

export function checkRecords(context: SimulationContext): void {
  for (const [applied, transition] of context.transitions) {
    checkExpiry(context, applied, transition);
    if (applied.status === "locked") continue;
    if (applied.call.method === "reserve") checkReserve(context, applied, transition.before);
    if (requiresOwnership(applied.call)) checkWrite(context, applied, transition.before);
  }
}

function checkExpiry(
  { options: { retentionMs }, situations }: SimulationContext,
  { request, at, status }: AppliedCall,
  { expired, before }: Transition,
): void {
  const shortRetentionMs = Math.min(LEASE_MS, retentionMs);
  if (expired) {
    const mayBeShortLived = expired.state === "free" && expired.binding !== "bound";
    const retainedUntil = expired.leaseEndsAt + (mayBeShortLived ? shortRetentionMs : retentionMs);
    check(at >= retainedUntil, request, "found that a record had expired early (promise 2)");
    if (status === "granted" && !mayBeShortLived) situations.add("run after expiry");
  }
  if (before) {
    const isShortLived = before.state === "free" && before.binding === "unbound";
    const graceStarts = before.state === "running" ? before.expiryReadTimes : [];
    const endsAt = Math.max(before.leaseEndsAt, ...graceStarts.map((at) => at + GRACE_PERIOD_MS));
    const expiresAt = endsAt + (isShortLived ? shortRetentionMs : retentionMs);
    check(at < expiresAt, request, "found a record that should have expired");
  }
}

function checkReserve(
  { options, situations }: SimulationContext,
  { request, at, attempt, wasLocked, status }: AppliedCall,
  record?: ModelRecord,
): void {
  const isGranted = status === "granted";
  if (record?.request === request) {
    const isUnchanged = isGranted === (record.state === "running");
    check(isUnchanged, request, "changed its own record by a repeated reserve");
    if (record.state === "free") situations.add("reserve fenced by its own release");
    return;
  }
  const isOtherPayload = record && record.request.payload !== request.payload;
  if (!isGranted) {
    check(record, request, "was denied a key that is new or expired");
    if (record.state !== "free") return;
    // The first reserve for a record with a journal only reads it, even for the same payload.
    check(record.binding !== "unbound", request, "was denied a key that is free");
    if (isOtherPayload) situations.add("bound key denied to another payload");
    return;
  }

  check(record?.state !== "finished", request, "acquired a finished record (promise 2)");
  check(record?.binding !== "bound" || !isOtherPayload, request, "acquired another payload's key");
  if (record?.state === "running") {
    check(at >= record.leaseEndsAt && !wasLocked, request, "took over a live lease (promise 1)");
    check(options.onAbandoned === "rerun", request, 'took over under "refuse"');
    check(!isOtherPayload, request, "took over with another payload");
  }
  if (record?.state === "free" && record.request.run) situations.add("run after a release");
  check(attempt === (record?.attempt ?? 0) + 1, request, "received the wrong attempt (promise 3)");
}

function checkWrite(
  { situations }: SimulationContext,
  { request, call, status }: AppliedCall,
  record?: ModelRecord,
): void {
  const { method } = call;
  const isAccepted = status === "accepted";
  if (isHeldBy(record, request)) {
    return check(isAccepted, request, `could not ${method} the key that it holds`);
  }
  const undoesReserve = method === "release" && !request.run && record?.state === "free";
  if (isFinalWrite(call) && (!record || record.request === request || undoesReserve)) return;
  check(!isAccepted, request, `could ${method} a key that it does not hold (promise 3)`);
  if (request.run && isFinalWrite(call)) situations.add("replaced owner's final write denied");
}
