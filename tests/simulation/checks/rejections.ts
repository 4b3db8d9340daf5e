// A request whose handler did not run receives what the store's record implies, and receives it in time.

import { check } from "../../invariants/context.ts";
import { findGrant } from "../../invariants/queries.ts";
import type { Request } from "../history.ts";
import {
  hasDefiniteReply,
  hasPromptReply,
  listFinalWrites,
  type SimulationContext,
  UNKNOWN_RESULT,
  VALUE_PREFIX,
  wasPaused,
} from "./context.ts";
import type { ModelRecord } from "./record_model.ts";

/** A request reads the record, may start a grace period or take over, and renews a late grant. */
const MAX_CALLS_PER_ACQUISITION = 3;

export function checkRejections(context: SimulationContext): void {
  const { waitMs, storeTimeoutMs } = context.options;
  for (const request of context.requests) {
    const { run, response, startedAt } = request;
    if (run || !response) continue;
    const deadline = startedAt + waitMs + MAX_CALLS_PER_ACQUISITION * storeTimeoutMs;
    const isInTime = response.at <= deadline || wasPaused(request, startedAt, response.at);
    check(isInTime, request, `received ${response.value} late`);
    if (response.value === "store_unavailable") checkUnavailable(context, request);
    else if (isRejectedLocally(context, request)) {
      context.situations.add("duplicate rejected by the owner's process");
    } else checkAgainstRecord(context, request);
  }
}

/** A process that is running the key rejects a duplicate, whatever the store holds. */
function isRejectedLocally({ options, owners }: SimulationContext, request: Request): boolean {
  const { process, scope, calls, startedAt } = request;
  const { value, at } = request.response!;
  if (value !== "in_progress" || at < startedAt + options.waitMs) return false;
  const lastCall = calls.findLast(({ method }) => method !== "release");
  const endsWithRead = lastCall?.method === "inspect" && lastCall.reply?.at === at;
  const decidedAt = endsWithRead ? lastCall.sentAt : at;
  return owners.some((owner) =>
    owner.process === process && owner.scope === scope && owner.run.startedAt <= decidedAt &&
    !hasFinalized(owner, decidedAt)
  );
}

function hasFinalized(owner: Request, time: number): boolean {
  const lastWrite = listFinalWrites(owner).at(-1);
  return lastWrite !== undefined && hasDefiniteReply(lastWrite) && lastWrite.reply!.at < time;
}

function checkAgainstRecord(context: SimulationContext, request: Request): void {
  const { options, transitions, situations } = context;
  const { value, at } = request.response!;
  const reads = request.calls.filter(({ method }) => method === "reserve" || method === "inspect");
  const lastReply = reads.at(-1)?.reply;
  check(lastReply, request, `received ${value} without a reply from the store (promise 5)`);
  const record = transitions.get(lastReply.source)!.after!;
  check(record.request !== request, request, "was granted the key, and did not run");

  const expected = getExpectedResponse(record, request);
  if (expected === "in_progress") {
    // The owner may have released the key between two reserves of one acquisition.
    const wasRunning = reads.slice(-2).some(({ reply }) =>
      reply && transitions.get(reply.source)!.after?.state === "running"
    );
    check(wasRunning, request, "was rejected although the key is free");
    // `checkTakeovers` decides whether the owner could be reported as abandoned.
    if (options.onAbandoned === "refuse" && value === "outcome_unknown") return;
    check(at >= request.startedAt + options.waitMs, request, "was rejected before waitMs");
  }
  // The model has one record for each scope, so this also excludes another caller's response.
  check(value === expected, request, `received ${value}, not ${expected} (promises 2 and 5)`);

  if (expected === "payload_mismatch") situations.add("payload mismatch");
  if (expected === "outcome_unknown") situations.add("replayed error");
  if (expected === record.request.name) {
    situations.add(reads.length > 1 ? "replay after waiting" : "replay");
  }
}

export function getExpectedResponse(record: ModelRecord, request: Request): string {
  const { request: owner, state, result } = record;
  if (owner.payload !== request.payload) return "payload_mismatch";
  if (state !== "finished") return "in_progress";
  return result === UNKNOWN_RESULT ? "outcome_unknown" : result!.slice(VALUE_PREFIX.length);
}

function checkUnavailable({ situations }: SimulationContext, request: Request): void {
  const { calls, startedAt, response } = request;
  check(
    calls.some((call) => call.method !== "release" && !hasPromptReply(call)) ||
      wasPaused(request, startedAt, response!.at),
    request,
    "received store_unavailable although the store replied",
  );
  const grant = findGrant(request);
  const wasOnlyReading = calls.at(-1)!.method === "inspect" && !grant;
  const hasReleased = calls.some(({ method, sentAt }) =>
    method === "release" && sentAt >= (grant?.reply.at ?? 0)
  );
  check(wasOnlyReading || hasReleased, request, "did not release a reserve that may be applied");
  if (grant) situations.add("late grant released");
}
