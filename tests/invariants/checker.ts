// The invariants that the simulation and chaos both check. "Promise N" refers to docs/guarantees.md.

import { type Findings, type Owner, runChecks, type Tolerance } from "./context.ts";
import type { History } from "./history.ts";
import {
  checkRecordedOutcomes,
  checkRecovery,
  checkReplacedOwners,
  checkResponses,
  checkTransactions,
} from "./outcomes.ts";
import {
  checkAbandonedKeys,
  checkAborts,
  checkAttempts,
  checkGracePeriods,
  checkGrants,
  checkSecondRuns,
} from "./runs.ts";
import { STEP_CHECKS } from "./steps.ts";

const CHECKS = [
  checkAttempts,
  checkSecondRuns,
  checkGracePeriods,
  checkAbandonedKeys,
  checkAborts,
  checkResponses,
  checkRecordedOutcomes,
  checkReplacedOwners,
  checkTransactions,
  checkRecovery,
];

export function checkInvariants(history: History, tolerance: Tolerance): Findings {
  const findings: Findings = { violations: [], allowedReasons: [], situations: new Set() };
  const owners = history.requests.filter((request): request is Owner => request.run !== undefined);
  const context = { ...history, ...findings, tolerance, owners };

  // The other checks assume that each run has a grant.
  runChecks(context, [checkGrants]);
  if (findings.violations.length > 0) return findings;

  runChecks(context, CHECKS);
  if (history.program.steps.length > 0) runChecks(context, STEP_CHECKS);
  return findings;
}
