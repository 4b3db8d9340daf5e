// Checks a simulated history: first the shared invariants, and then those that need `appliedCalls`.

import { checkInvariants } from "../../invariants/checker.ts";
import { type Findings, runChecks, ZERO_TOLERANCE } from "../../invariants/context.ts";
import type { History, Owner } from "../history.ts";
import { traceRecords } from "./record_model.ts";
import { checkRecords } from "./records.ts";
import { checkCrashRecovery, checkTermination } from "./recovery.ts";
import { checkRejections } from "./rejections.ts";
import { checkRuns, checkSignals } from "./runs.ts";
import { checkSteps } from "./steps.ts";
import { checkTakeovers } from "./takeovers.ts";
import { checkCommits } from "./transactions.ts";

const CHECKS = [
  checkTakeovers,
  checkSteps,
  checkCommits,
  checkRecords,
  checkRuns,
  checkSignals,
  checkRejections,
  checkTermination,
  checkCrashRecovery,
];

export function checkHistory(history: History): Findings {
  const findings = checkInvariants(history, ZERO_TOLERANCE);
  const owners = history.requests.filter((request): request is Owner => request.run !== undefined);
  runChecks({ ...history, ...findings, owners, transitions: traceRecords(history) }, CHECKS);
  return findings;
}
