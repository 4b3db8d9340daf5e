// The events that the servers of a campaign log as they happen. Each process has its own file.

import { openSync, readdirSync, readFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import type { Response, StoreMethod } from "../invariants/history.ts";
import type { StoreReply } from "../invariants/replies.ts";

/** A call to the store. One that times out and then returns is logged twice. */
export interface CallEvent {
  type: "call";
  /** Counts the calls of one process. */
  callNumber: number;
  method: StoreMethod;
  sentAt: number;
  ownerToken: string;
  /** Only for a `reserve`. The other calls belong to the request that reserved with `ownerToken`. */
  requestName?: string;
  isTakeover?: boolean;
  /** Absent if the call threw or timed out. */
  reply?: StoreReply;
  isUnreachable?: boolean;
}

export type RequestEvent =
  | { type: "run started"; attempt: number }
  | { type: "run ended"; hasThrown: boolean }
  | { type: "run aborted"; isFromProtocol: boolean }
  | { type: "step called"; step: string }
  | { type: "step work started"; step: string; id: string; wasAborted: boolean }
  | { type: "step work returned"; step: string }
  /** For a transactional step, this follows the commit. */
  | { type: "step returned"; step: string; value: string }
  | { type: "step refused"; step: string }
  /** The server sends a success or `outcome_unknown`, which the client may never receive. */
  | { type: "response"; response: Omit<Response, "at"> };

export type Event =
  /** The process's timers should have fired at `from`, and have only fired now. */
  | { type: "stall"; from: number }
  | CallEvent
  | RequestEvent & { requestName: string };

/** `at` is the machine's time, which the stores use too. */
export type Logged<E extends Event = Event> = E & { at: number; pid: number };

export type LogEvent = (event: Event) => void;

/** Each event is written with a system call, so it survives `SIGKILL`. */
export function openEventLog(directory: string): LogEvent {
  const { pid } = process;
  const file = openSync(join(directory, `${pid}.jsonl`), "a");
  return (event) => {
    writeSync(file, `${JSON.stringify({ ...event, at: Date.now(), pid })}\n`);
  };
}

/** The events of each process are in the order in which it logged them. */
export function readEventLogs(directory: string): Logged[] {
  return readdirSync(directory)
    .filter((name) => name.endsWith(".jsonl"))
    // The text after the last newline is empty, or a line that `SIGKILL` has truncated.
    .flatMap((name) => readFileSync(join(directory, name), "utf8").split("\n").slice(0, -1))
    .map((line) => JSON.parse(line));
}
