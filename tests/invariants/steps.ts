// The rules of steps: each execution of a step's work, compared with what was stored and returned.

import { check, type CheckContext, type Owner } from "./context.ts";
import type { History, Request, StepCall, StepRun } from "./history.ts";
import { findGrant, listSuccessors, wasSuspended } from "./queries.ts";

export const STEP_CHECKS = [
  checkStepIds,
  checkStepStarts,
  checkStoredSteps,
  checkStepValues,
  checkStepCommits,
  checkSuccesses,
  checkReleases,
  checkFencing,
];

function checkStepIds({ stepRuns }: CheckContext): void {
  for (const { request, name, id } of stepRuns) {
    for (const other of stepRuns) {
      const isSameScope = other.request.scope === request.scope;
      const isSamePayload = other.request.payload === request.payload;
      check(
        !isSameScope || isSamePayload,
        request,
        `started ${name} beside another payload's step`,
      );
      const isSameStep = isSameScope && other.name === name;
      check(isSameStep === (other.id === id), request, `received the wrong id for ${name}`);
    }
  }
}

function checkStepStarts({ stepRuns }: CheckContext): void {
  for (const [index, { request, name, kind, id, wasAborted }] of stepRuns.entries()) {
    check(!wasAborted, request, `started ${name} with its signal aborted`);
    const earlier = stepRuns.slice(0, index).filter((other) => other.id === id);
    const isRepeatable = kind !== "refusing" || earlier.length === 0;
    check(isRepeatable, request, `started the refusing ${name} again (promise 6)`);
    const ownCount = earlier.filter((other) => other.request === request).length;
    const { retryCount } = findStepCall(request, name)!;
    check(ownCount <= retryCount, request, `started ${name} twice in one attempt`);
  }
}

function checkStoredSteps(context: CheckContext): void {
  for (const stepRun of context.stepRuns) {
    const { request, name, startedAt } = stepRun;
    const proofs = listProofsOfStorage(context, stepRun);
    const wasStoredBeforeGrant = findGrant(request)!.reply.finishedSteps!.includes(name) ||
      proofs.some(({ attempt }) => attempt < request.run!.attempt);
    const wasStoredBeforeStart = proofs.some(({ at }) =>
      at < startedAt - context.tolerance.clockMs
    );
    check(
      !wasStoredBeforeGrant && (!wasStoredBeforeStart || wasSuspended(context, request, startedAt)),
      request,
      `ran ${name} again after it was stored (promise 6)`,
    );
  }
}

/** Each time that an attempt learned that the step is stored: from a reply, or by receiving its value. */
function listProofsOfStorage({ owners }: CheckContext, { request, name }: StepRun) {
  return owners.filter(({ scope }) => scope === request.scope).flatMap((owner) => {
    const replies = owner.calls.flatMap(({ reply }) =>
      reply?.finishedSteps?.includes(name) ? reply : []
    );
    const returned = findStepCall(owner, name)?.returned ?? [];
    return [replies, returned].flat().map(({ at }) => ({ attempt: owner.run.attempt, at }));
  });
}

/** All attempts see the same value, which one of the step's runs returned, or all see it as unknown. */
function checkStepValues(context: CheckContext): void {
  const { owners, stepRuns, situations, tolerance } = context;
  for (const owner of owners) {
    const others = owners.filter((other) => other !== owner && other.scope === owner.scope);
    for (const call of owner.run.stepCalls) {
      const { name } = call;
      const value = getStepValue(call);
      if (value === undefined) continue;
      const otherCalls = others.flatMap((other) => findStepCall(other, name) ?? []);
      const isConsistent = otherCalls.every((other) => (getStepValue(other) ?? value) === value);
      check(isConsistent, owner, `saw another value of ${name} than another attempt did`);

      if (call.returned) {
        const source = stepRuns.find((stepRun) => stepRun.name === name && stepRun.value === value);
        const isOwnScope = source?.request.scope === owner.scope;
        check(isOwnScope, owner, `received a value of ${name} that its work never returned`);
        if (source.request !== owner) situations.add("stored step skipped");
      } else {
        const wasCalled = findStep(context, name).kind === "refusing" &&
          otherCalls.some(({ calledAt }) => calledAt <= owner.run.startedAt + tolerance.clockMs);
        check(wasCalled, owner, `was refused ${name}, which no earlier attempt had called`);
        situations.add("refusing step refused");
      }
    }
  }
}

function checkStepCommits(context: CheckContext): void {
  for (const owner of context.owners) {
    for (const { name, returned } of owner.run.stepCalls) {
      if (findStep(context, name).kind !== "transactional") continue;
      const [row, duplicate] = listCommittedRows(context, owner, name);
      check(!duplicate, owner, `called ${name}, which committed twice (promise 4)`);
      const isCommittedValue = !returned || returned.value === row?.value;
      check(isCommittedValue, owner, `received a value of ${name} that is not that of its row`);
    }
  }
}

/** An operation that succeeds has finished every step, and its response has the steps' values. */
function checkSuccesses(context: CheckContext): void {
  for (const request of context.requests) {
    const { response } = request;
    const owner = context.owners.find(({ name }) => name === response?.value);
    if (!owner || owner.run.isReleaseRequested) continue;
    checkAllStepsCommitted(context, owner);
    for (const { name, kind } of context.program.steps) {
      const value = getStepValue(findStepCall(owner, name));
      // A handler may ignore a failed commit, and succeed if the store shows that it was applied.
      check(value !== undefined || kind === "transactional", owner, `succeeded without ${name}`);
      const isSameValue = !response!.stepValues || response!.stepValues[name] === value;
      check(isSameValue, request, `received another value of ${name} than ${owner.name} saw`);
    }
  }
}

export function checkAllStepsCommitted(history: History, owner: Owner): void {
  for (const { name, kind } of history.program.steps) {
    if (kind !== "transactional") continue;
    const rowCount = listCommittedRows(history, owner, name).length;
    check(rowCount === 1, owner, `succeeded with ${rowCount} commits of ${name} (promise 4)`);
  }
}

/** An owner that releases its key is alive, so it must first store every step that it has finished. */
function checkReleases(context: CheckContext): void {
  for (const { request, name, kind, hasReturned } of context.stepRuns) {
    if (kind === "transactional" || !hasReturned) continue;
    const [successor] = listSuccessors(context, request as Owner);
    if (successor?.run.attempt !== request.run!.attempt + 1) continue;
    const { isTakeover, reply } = findGrant(successor)!;
    const isStored = isTakeover || reply.finishedSteps!.includes(name);
    check(isStored, request, `released its key without storing the finished ${name}`);
  }
}

function checkFencing(context: CheckContext): void {
  for (const owner of context.owners) {
    const grants = listSuccessors(context, owner).map((successor) => findGrant(successor)!);
    const replacedAt = Math.min(...grants.map(({ reply }) => reply.at)) + context.tolerance.clockMs;
    const hasStaleWrite = owner.calls.some(({ method, sentAt, reply }) =>
      method === "checkpoint" && reply?.status === "accepted" && sentAt > replacedAt
    );
    check(!hasStaleWrite, owner, "stored a step after it had lost the key (promise 3)");
  }
}

function findStep({ program }: History, name: string) {
  return program.steps.find((step) => step.name === name)!;
}

function findStepCall({ run }: Request, name: string): StepCall | undefined {
  return run?.stepCalls.find((call) => call.name === name);
}

/** The value that `call` returned. For a refused step, `outcome_unknown` takes the place of the value. */
function getStepValue(call: StepCall | undefined): string | undefined {
  return call?.error === "outcome_unknown" ? call.error : call?.returned?.value;
}

function listCommittedRows({ rows }: History, { scope }: Request, stepName: string) {
  return rows.filter(({ request, step, committedAt }) =>
    request.scope === scope && step === stepName && committedAt !== undefined
  );
}
