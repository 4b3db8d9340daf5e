// What the simulation's own checks receive, and the questions that several of them ask.

import type { Findings } from "../../invariants/context.ts";
import { getTimelyStatus, isFinalWrite, overlapsAny } from "../../invariants/queries.ts";
import type { AppliedCall, Call, History, Owner, Request } from "../history.ts";
import { LEASE_MS } from "../scenario.ts";
import type { Transition } from "./record_model.ts";

export const GRACE_PERIOD_MS = LEASE_MS / 2;
/** How long after a renewal a takeover becomes possible. */
export const TAKEOVER_DELAY_MS = LEASE_MS + GRACE_PERIOD_MS;
/** A round trip that takes at least this long may contribute to the loss of a lease. */
export const SLOW_CALL_MS = LEASE_MS / 10;
/** The stored result of a run that threw or timed out. */
export const UNKNOWN_RESULT = "1u";
/** The prefix of a stored value. */
export const VALUE_PREFIX = "1v";

export interface SimulationContext extends History, Findings {
  /** For each of `appliedCalls`, in order, the expected record before and after it. */
  transitions: Map<AppliedCall, Transition>;
  owners: Owner[];
}

export function wasPaused({ process }: Request, from: number, to: number): boolean {
  return overlapsAny(process.pauses, { from, to });
}

export function hasCrashed({ process }: Request): boolean {
  return process.crashedAt < Infinity;
}

/** Whether `call` got a reply before its timeout, other than that the record is locked. */
export function hasDefiniteReply(call: Call): boolean {
  return (getTimelyStatus(call) ?? "locked") !== "locked";
}

export function hasPromptReply(call: Call): boolean {
  return hasDefiniteReply(call) && call.reply!.at - call.sentAt < SLOW_CALL_MS;
}

export function listFinalWrites({ calls }: Request): Call[] {
  return calls.filter(isFinalWrite);
}

/** Whether at `time` the handler of `request` was running, or its final write was still pending. */
export function wasInFlight(request: Request, time: number): boolean {
  if (!request.run || time <= request.run.startedAt) return false;
  const writes = listFinalWrites(request);
  const lastWrite = writes.find(hasDefiniteReply);
  return lastWrite ? lastWrite.reply!.at > time : writes.some(({ sentAt }) => sentAt > time);
}
