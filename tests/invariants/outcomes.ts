// What requests may receive, compared with what was recorded and committed.

import { check, type CheckContext, type Owner } from "./context.ts";
import type { Request, Response } from "./history.ts";
import {
  findGrant,
  hasExceededMaxRun,
  isPlain,
  listOwnersOfSameRecord,
  listSuccessors,
  wasSuspended,
} from "./queries.ts";
import { findAbandoningReserve } from "./runs.ts";

/** These ask the client to retry, and imply nothing about the outcome. */
export const RETRYABLE_CODES = ["in_progress", "store_unavailable"];

export function checkResponses(context: CheckContext): void {
  for (const request of context.requests) {
    const { response, scope, payload } = request;
    if (!response) continue;
    if (response.kind !== "success") {
      const isExplained = isFailureExplained(context, request, response);
      check(isExplained, request, `received an unexpected ${response.kind}: ${response.value}`);
      continue;
    }
    const source = context.owners.find(({ name }) => name === response.value);
    check(source, request, `received the response of ${response.value}, which never ran this key`);
    check(source.scope === scope, request, "received another caller's response (promise 5)");
    check(source.payload === payload, request, "received the response to another payload");
  }
}

function isFailureExplained(context: CheckContext, request: Request, response: Response): boolean {
  const { run, scope, payload } = request;
  // An entry point throws `not_committed` and similar errors in place of a handler's value.
  if (response.kind === "error") {
    return !!run && (!!run.end?.hasThrown || !isPlain(context.program));
  }
  if (response.value === "payload_mismatch") {
    return context.requests.some((other) => other.scope === scope && other.payload !== payload);
  }
  if (response.value !== "outcome_unknown") return RETRYABLE_CODES.includes(response.value);
  return findAbandoningReserve(context, request) !== undefined ||
    context.owners.some((owner) =>
      owner.scope === scope && listOutcomes(context, owner, response.at).includes(response.value)
    );
}

/** The outcomes that `owner` may have recorded by `time`: its own value, `outcome_unknown`, or either. */
function listOutcomes(context: CheckContext, owner: Owner, time: number): string[] {
  const { end, mayRelease } = owner.run;
  const outcomes = hasExceededMaxRun(context, owner, time) ? ["outcome_unknown"] : [];
  // A transaction may commit although its handler receives an error.
  if (context.program.isAtomic || end?.hasThrown === false) outcomes.push(owner.name);
  if (end?.hasThrown && !mayRelease) outcomes.push("outcome_unknown");
  return outcomes;
}

/** Once an outcome is recorded, no handler starts, and every retry receives that outcome. */
export function checkRecordedOutcomes(context: CheckContext): void {
  const { requests, options } = context;
  for (const owner of context.owners) {
    const completion = owner.calls.find(({ method, reply }) =>
      method === "complete" && reply?.status === "accepted"
    );
    const wasReplayed = requests.some((other) =>
      other !== owner && other.response?.value === owner.name
    );
    if (!completion && !wasReplayed) continue;
    const [successor] = listSuccessors(context, owner);
    check(!successor, owner, `was recorded, yet ${successor?.name} ran after it (promise 2)`);
    if (!completion) continue;

    const recordedAt = completion.reply!.at;
    for (const other of listOwnersOfSameRecord(context, owner)) {
      const { startedAt } = other.run;
      const isLate = startedAt > recordedAt && !wasSuspended(context, other, startedAt);
      check(!isLate, other, "started after the outcome was recorded (promise 2)");
    }

    // An accepted `complete` may be the repetition of an earlier one, from which the retention counts.
    const firstCompletion = owner.calls.find(({ method }) => method === "complete")!;
    const retainedUntil = firstCompletion.sentAt + options.retentionMs;
    const expected = [...listOutcomes(context, owner, completion.sentAt), ...RETRYABLE_CODES];
    for (const retry of requests) {
      const { scope, payload, startedAt, response } = retry;
      if (scope !== owner.scope || payload !== owner.payload || startedAt <= recordedAt) continue;
      if (!response || response.at >= retainedUntil) continue;
      const message = `received ${response.value}, not the outcome of ${owner.name} (promise 2)`;
      check(expected.includes(response.value), retry, message);
    }
  }
}

/** An owner that was replaced before its `complete` ended must not send its own, unrecorded success. */
export function checkReplacedOwners(context: CheckContext): void {
  const { options, tolerance } = context;
  for (const owner of context.owners) {
    const { name, run, response, calls } = owner;
    const [successor] = listSuccessors(context, owner);
    if (!successor || !response || run.end?.hasThrown !== false || run.isReleaseRequested) continue;

    // The protocol chooses the response when its first `complete` returns or times out.
    const completion = calls.find(({ method }) => method === "complete");
    const endedAt = completion?.failedAt ?? completion?.reply?.at ?? run.end.at;
    const timeoutAt = (completion?.sentAt ?? run.end.at) + options.storeTimeoutMs;
    const decidedAt = Math.min(endedAt, timeoutAt - tolerance.observationMs);
    const wasReplaced = findGrant(successor)!.reply.at + tolerance.clockMs < decidedAt;
    const isDenied = completion?.reply?.status === "denied" && completion.reply.at <= decidedAt;
    if (!wasReplaced && !isDenied) continue;

    check(response.value !== name, owner, "was replaced, yet sent its own success (promise 2)");
    context.situations.add("replaced owner's result withheld");
  }
}

/** The writes of `atomically` commit once, and a success means that they have committed. */
export function checkTransactions({ program, rows, requests }: CheckContext): void {
  if (!program.isAtomic) return;
  const committed = rows.filter((row) => row.step === undefined && row.committedAt !== undefined);
  for (const row of committed) {
    const first = committed.find(({ request }) => request.scope === row.request.scope);
    check(first === row, row.request, "committed its writes a second time (promise 4)");
  }
  for (const request of requests) {
    const { response, run } = request;
    if (response?.kind !== "success" || run?.isReleaseRequested) continue;
    const isCommitted = committed.some(({ value, committedAt }) =>
      value === response.value && committedAt! <= response.at
    );
    check(isCommitted, request, "received a success that had not committed (promise 4)");
  }
}

export function checkRecovery({ clients }: CheckContext): void {
  for (const client of clients) {
    check(client.hasFinalResponse, client, "never received a final response (promise 3)");
  }
}
