import type { Labels } from "../formats/labels.ts";
import type { StoreError } from "../stores/errors.ts";
import type { RefusalCode } from "./errors.ts";
import type { Result } from "../formats/result.ts";

/** A step, as events describe it. */
export interface StepSummary {
  /** The step's name. */
  readonly name: string;
  /** The `id` that its work gets. */
  readonly id: string;
  /** Whether its result is that of an earlier attempt. */
  readonly resumed: boolean;
  /** The time that its work has taken in this attempt; 0 if that did not run. */
  readonly durationMs: number;
  /** What the step threw. Absent if it has a value. */
  readonly error?: unknown;
}

/** Calls `run`, which runs the work of `step`. Its own result or error is ignored. */
export type WrapStep = (
  step: { readonly name: string; readonly id: string; readonly attempt: number },
  run: () => Promise<unknown>,
) => unknown;

/** One decision. It never holds a key, a scope or a body. */
export interface IdempotencyEvent {
  /**
   * - `recorded`: the handler ran, and its outcome is in the store.
   * - `released`: the handler had no effect, and the key is free again.
   * - `suspended`: the handler left no outcome after a step began, and the key waits for a retry.
   * - `step`: a step has returned or thrown; `step` describes it.
   * - `replayed`: a duplicate got the recorded outcome.
   * - `refused`: the handler did not run; `code` says why.
   * - `unprotected`: a request without a key was passed to the handler.
   * - `timed_out`: the attempt exceeded `maxRunMs`.
   * - `lease_lost`: this owner no longer holds the key.
   * - `store_failed`: a store call failed; `error` says why.
   */
  readonly outcome:
    | "recorded"
    | "released"
    | "suspended"
    | "step"
    | "replayed"
    | "refused"
    | "unprotected"
    | "timed_out"
    | "lease_lost"
    | "store_failed";
  /** The record's id. Absent when a request is rejected before it has one. */
  readonly id?: string;
  /** The attempt that the event is about; 0 if there is none. */
  readonly attempt: number;
  /** The time that the store calls of this request have taken so far. */
  readonly storeMs: number;
  /** The record's labels, if the `labels` option is set. */
  readonly labels?: Labels;
  /** What was recorded or replayed. `unknown` needs an operator: the handler threw or timed out. */
  readonly result?: "response" | "value" | "unknown" | "unavailable";
  /** The status of the response that was recorded, replayed or sent, or that of the rejection. */
  readonly status?: number;
  /** The step of a `step` event. After a suspension or an unknown outcome, the step that failed. */
  readonly step?: StepSummary;
  /** When an attempt ends: the names of the stored steps that it has not called, if there are any. */
  readonly unvisitedSteps?: readonly string[];
  /** The rejection's code. */
  readonly code?: RefusalCode;
  /** The store's failure. */
  readonly error?: StoreError;
}

interface EventSink {
  readonly onEvent: (event: IdempotencyEvent) => unknown;
}

export function emitEvent({ onEvent }: EventSink, event: IdempotencyEvent): void {
  try {
    const returned = onEvent(event);
    if (returned instanceof Promise) returned.catch(() => {});
  } catch {
    // An error in telemetry must not affect the response.
  }
}

/** Emits an event about a request that has no id yet. */
export function emitEventWithoutRecord(
  sink: EventSink,
  details: Pick<IdempotencyEvent, "outcome" | "code" | "status">,
): void {
  emitEvent(sink, { attempt: 0, storeMs: 0, ...details });
}

const LOG_INTERVAL_MS = 1000;
const MAX_LOGGED_STEPS = 10;
let nextLogAt = 0;

/** The default `onEvent`. It logs one store failure a second at most, as an outage fails every request. */
export function logFailureEvent(event: IdempotencyEvent): void {
  const { outcome, id, attempt, error, result, step, unvisitedSteps } = event;
  if (unvisitedSteps) {
    const names = formatStepNames(unvisitedSteps);
    console.error(`oncekey: attempt ${attempt} of record ${id} skipped the stored steps ${names}`);
  }
  if (result === "unknown" && step) {
    const reason = step.error instanceof Error ? step.error.message : "Not an Error";
    const cause = `step ${JSON.stringify(step.name)} failed: ${JSON.stringify(reason)}`;
    console.error(`oncekey: the outcome of record ${id} is unknown after ${cause}`);
  } else if (outcome === "lease_lost" || outcome === "timed_out") {
    const description = outcome === "lease_lost" ? "lost its lease" : "exceeded maxRunMs";
    console.error(`oncekey: attempt ${attempt} of record ${id} ${description}`);
  } else if (error && performance.now() >= nextLogAt) {
    nextLogAt = performance.now() + LOG_INTERVAL_MS;
    const message = JSON.stringify(error.message) + formatFramesOfBug(error);
    console.error(`oncekey: the store failed on record ${id}: ${message}`);
  }
}

function formatStepNames(names: readonly string[]): string {
  const listed = JSON.stringify(names.slice(0, MAX_LOGGED_STEPS));
  const omittedCount = names.length - MAX_LOGGED_STEPS;
  return omittedCount > 0 ? `${listed} and ${omittedCount} more` : listed;
}

/** The stack frames of an error that indicates a bug in a store, as opposed to an outage. */
function formatFramesOfBug({ stack = "", message }: Error): string {
  const [header] = /^(?:Type|Reference|Range|Syntax)Error: /.exec(stack) ?? [];
  return header ? stack.slice(header.length + message.length) : "";
}

/** The members of an event that describe a result. */
export type ResultSummary = Pick<IdempotencyEvent, "result" | "status">;

export function summarizeResult(result: Result): ResultSummary {
  if (result.kind !== "response") return { result: result.kind };
  return { result: result.kind, status: result.head.status };
}
