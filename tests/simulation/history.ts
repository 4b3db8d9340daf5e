// The shared history format, extended with what only a simulation can know: above all, the order in which
// the store applied the calls, including those whose replies were lost.

import type * as shared from "../invariants/history.ts";
import type { CallFault, ClientPlan, Scenario, StepPlan } from "./scenario.ts";

export interface History extends shared.History {
  options: shared.Options & Scenario["options"];
  program: { steps: Step[]; isAtomic: boolean };
  outages: Outage[];
  /** When any server was paused or partitioned, or crashed. */
  serverFaults: shared.Interval[];
  processes: Process[];
  clients: Client[];
  requests: Request[];
  stepRuns: StepRun[];
  rows: Row[];
  /** In the order in which the store applied them. */
  appliedCalls: AppliedCall[];
  /** Whether every timer has fired, and no running server has anything left for `drain`. */
  isIdle: boolean;
}

export interface Step extends shared.Step, Omit<StepPlan, "kind"> {
  /** Whether the handler catches the step's `outcome_unknown`. */
  isOptional: boolean;
}

export interface Outage extends shared.Interval {
  kind: Scenario["outages"][number]["kind"];
}

export interface Process extends shared.Process {
  calls: Call[];
}

export interface Client extends shared.Client {
  plan: ClientPlan;
  requests: Request[];
  hasDisconnected: boolean;
  finalResponse?: shared.Response;
}

export interface Request extends shared.Request, Omit<ClientPlan, "scope" | "payload"> {
  scope: ClientPlan["scope"];
  process: Process;
  calls: Call[];
  run?: Run;
}

export interface Run extends shared.Run {
  /** `value` is what the handler returned, or the code or message of what it threw. */
  end?: { at: number; hasThrown: boolean; value: string };
  /** The length of `appliedCalls` at the start, since several calls may share that millisecond. */
  appliedCallCount: number;
  /** From the start of each transaction until the handler knew how it had ended. */
  transactions: shared.Interval[];
}

export interface StepRun extends shared.StepRun {
  request: Owner;
  /** The length of `appliedCalls` at the start. */
  appliedCallCount: number;
  endedAt?: number;
}

export interface Row extends shared.Row {
  request: Request;
}

export type Owner = Request & { run: Run };

export interface Call extends shared.Call {
  /** The result of a `complete`, or the entries of a `checkpoint`. */
  text?: string;
  fault: CallFault;
  /** What disturbed it: a fault of its own server's network, or an outage for all servers. */
  disturbance?: "network" | "outage";
  /** When the store first applied it. */
  appliedAt?: number;
  reply?: shared.Reply & { source: AppliedCall };
  /** When the driver's promise settled. */
  settledAt?: number;
}

/** One application of a call by the store. A duplicated call has two. */
export interface AppliedCall extends Pick<shared.Reply, "at" | "status" | "attempt"> {
  request: Request;
  call: Call;
  /** Whether the record existed beforehand. */
  wasPresent: boolean;
  /** Whether a transaction had locked the record. */
  wasLocked: boolean;
  /** For a commit: how it changed the record. */
  commit?: Commit;
}

export interface Commit {
  /** When the transaction last wrote the record, which is when the new lease starts. */
  writtenAt: number;
  result?: string;
  entries?: string;
}
