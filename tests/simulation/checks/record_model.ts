// A reference model of each record, derived from what the store acknowledged. It never reads the flags.

import { isFinalWrite, isPlain } from "../../invariants/queries.ts";
import type { AppliedCall, History, Request } from "../history.ts";
import { LEASE_MS } from "../scenario.ts";

export interface ModelRecord {
  /** The request whose owner token the record has. */
  request: Request;
  state: "running" | "finished" | "free";
  attempt: number;
  grantedAt: number;
  /** When the lease expires, or when the record stopped running. */
  leaseEndsAt: number;
  /** When reserves for the same payload found the lease expired. Each could start a grace period. */
  expiryReadTimes: number[];
  result?: string;
  /** `unknown`: a handler with steps or a transaction ran, but may not have reached them. */
  binding: "unbound" | "unknown" | "bound";
}

export interface Transition {
  /** The previous record, if it had expired by the time of the call. */
  expired?: ModelRecord;
  before?: ModelRecord;
  after?: ModelRecord;
}

export function traceRecords(history: History): Map<AppliedCall, Transition> {
  const transitions = new Map<AppliedCall, Transition>();
  const recordsByScope = new Map<string, ModelRecord | undefined>();
  const grantedRecords = new Map<Request, ModelRecord>();
  for (const applied of history.appliedCalls) {
    const { request, call, wasPresent, status } = applied;
    const latest = recordsByScope.get(request.scope);
    const before = wasPresent ? latest : undefined;
    const after = call.method === "reserve" ? applyReserve(applied, before) : applyWrite(
      history,
      applied,
      before ?? recreateRecord(applied, grantedRecords.get(request)),
    );
    if (status === "granted" && !grantedRecords.has(request)) grantedRecords.set(request, after!);
    recordsByScope.set(request.scope, after);
    transitions.set(applied, { expired: wasPresent ? undefined : latest, before, after });
  }
  return transitions;
}

export function isHeldBy(record: ModelRecord | undefined, request: Request): boolean {
  return record?.request === request && record.state === "running";
}

/** Whether `applied` is another request's reserve for the same payload, after the lease has expired. */
export function readsExpiredLease(applied: AppliedCall, record?: ModelRecord): boolean {
  const { request, call, at, wasLocked } = applied;
  return call.method === "reserve" && record?.state === "running" && at >= record.leaseEndsAt &&
    !wasLocked && record.request !== request && record.request.payload === request.payload;
}

function applyReserve(applied: AppliedCall, record?: ModelRecord): ModelRecord | undefined {
  const { request, at, status, attempt } = applied;
  if (status === "granted" && !isHeldBy(record, request)) {
    const binding = record?.state === "running" ? "bound" : record?.binding ?? "unbound";
    const lease = { grantedAt: at, leaseEndsAt: at + LEASE_MS, expiryReadTimes: [] };
    return { request, state: "running", attempt: attempt!, binding, ...lease };
  }
  if (!readsExpiredLease(applied, record)) return record;
  return { ...record!, expiryReadTimes: [...record!.expiryReadTimes, at] };
}

/** A final write that finds no record proceeds as if its sender still held the lease. */
function recreateRecord(applied: AppliedCall, granted?: ModelRecord): ModelRecord | undefined {
  const { request, call, at } = applied;
  if (!isFinalWrite(call)) return undefined;
  const binding = request.run && granted?.binding !== "unbound" ? "unknown" : "unbound";
  const lease = { grantedAt: at, leaseEndsAt: at, expiryReadTimes: [] };
  return { request, state: "running", attempt: request.run?.attempt ?? 0, binding, ...lease };
}

function applyWrite(history: History, applied: AppliedCall, record?: ModelRecord) {
  const { request, call: { method, text }, at, status, wasLocked, commit } = applied;
  if (!record || status !== "accepted") return record;
  if (!isHeldBy(record, request)) {
    const fencesOwnReserve = method === "release" && record.state === "free" &&
      record.request !== request;
    return fencesOwnReserve ? { ...record, request, leaseEndsAt: at } : record;
  }

  const update = (changes: Partial<ModelRecord>): ModelRecord => ({ ...record, ...changes });
  const result = method === "complete" ? text : commit?.result;
  if (result !== undefined) return update({ state: "finished", leaseEndsAt: at, result });
  if (method === "release") {
    return update({
      state: "free",
      leaseEndsAt: at,
      binding: getBindingAtRelease(history, record),
    });
  }
  // A renewal of a locked record is acknowledged, but writes nothing.
  const isRenewed = commit || method === "checkpoint" || (method === "renew" && !wasLocked);
  if (!isRenewed) return record;
  const hasJournal = method === "checkpoint" || commit?.entries !== undefined;
  return update({
    leaseEndsAt: (commit?.writtenAt ?? at) + LEASE_MS,
    expiryReadTimes: [],
    binding: hasJournal ? "bound" : record.binding,
  });
}

function getBindingAtRelease({ program, stepRuns, rows }: History, record: ModelRecord) {
  const { request, binding } = record;
  const hasHadEffect = [...stepRuns, ...rows].some((effect) => effect.request === request);
  if (binding === "bound" || hasHadEffect) return "bound";
  return request.run && !isPlain(program) ? "unknown" : binding;
}
