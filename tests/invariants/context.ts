// What every check receives, and how it reports a violation.

import type { History, Request, Run } from "./history.ts";

/** How precisely a harness observes time. */
export interface Tolerance {
  /** How far two timestamps of one instant may differ. */
  clockMs: number;
  /** How much earlier than the harness the protocol may have read its clock for the same event. */
  observationMs: number;
  /** The protocol is assumed to have received a recorded reply only if it took less than this. */
  reliableReplyMs: number;
  /** The shortest stall that may separate the protocol's last check from the work that it allows. */
  suspensionMs: number;
}

/** In virtual time, every timestamp is exact. */
export const ZERO_TOLERANCE: Tolerance = {
  clockMs: 0,
  observationMs: 0,
  reliableReplyMs: Infinity,
  suspensionMs: 0,
};

/** A request whose handler ran. */
export type Owner = Request & { run: Run };

export interface Findings {
  violations: string[];
  /** For each takeover or abandoned key, why the owner was allowed to lose its lease. */
  allowedReasons: string[];
  /** What the history exercised. A check proves nothing unless some history reaches its situation. */
  situations: Set<string>;
}

export interface CheckContext extends History, Findings {
  tolerance: Tolerance;
  owners: Owner[];
}

class Violation extends Error {}

/** Ends the current check with a violation about `subject`, unless `condition` is truthy. */
export function check(
  condition: unknown,
  subject: { name: string },
  message: string,
): asserts condition {
  if (!condition) throw new Violation(`${subject.name} ${message}`);
}

/** Runs every one of `checks`, and adds the first violation of each to `context.violations`. */
export function runChecks<C extends Findings>(context: C, checks: ((context: C) => void)[]): void {
  for (const runCheck of checks) {
    try {
      runCheck(context);
    } catch (error) {
      if (!(error instanceof Violation)) throw error;
      context.violations.push(error.message);
    }
  }
}
