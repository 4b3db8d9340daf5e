// Calls a step's work, and converts its value to a journal entry.

import { AsyncLocalStorage } from "node:async_hooks";
import type { JournalEntry } from "../../formats/journal.ts";
import type { Attempt } from "../types.ts";
import { codec } from "./codec.ts";
import { crashPlans, type CrashPoint } from "./crash_plan.ts";
import type { JournalWriter } from "./journal_writer.ts";
import { describeStep, type StepCall } from "./step_call.ts";

/** One call of a step in one attempt. */
export interface StepRun extends StepCall {
  readonly id: string;
  /** Whether the step has passed the checks that precede its first write or its transaction. */
  hasBegun: boolean;
  /** Whether `TestStore` has simulated a crash in it. */
  hasCrashed: boolean;
  /** The time that its work has taken. */
  durationMs: number;
}

/** The step whose work is executing. Only the async context distinguishes a nested step from a sibling. */
const enclosingStep = new AsyncLocalStorage<{ readonly attempt: Attempt; isRunning: boolean }>();

export function isInsideStep(attempt: Attempt): boolean {
  const enclosing = enclosingStep.getStore();
  return enclosing?.attempt === attempt && enclosing.isRunning;
}

/** `tx` is the application's handle of the transaction, if the step has opened one. */
export async function runWork(
  attempt: Attempt,
  writer: JournalWriter,
  run: StepRun,
  tx?: unknown,
): Promise<JournalEntry> {
  const { name } = run;
  const value = await callWork(attempt, run, tx);
  try {
    const text = codec.encodeValue(value);
    writer.reserveBytes(text.length);
    return { kind: "value", name, text };
  } catch (error) {
    return { kind: "unkeepable", name, text: (error as Error).message };
  }
}

/** The error of a step whose entry is `unkeepable`. */
export class UnserializableValueError extends TypeError {
  constructor({ name, text }: JournalEntry) {
    super(`${describeStep(name)}: its ${text}`);
  }
}

/** Calls the work, unless the lease is lost or presumed lost. */
async function callWork(attempt: Attempt, run: StepRun, tx: unknown): Promise<unknown> {
  const { renewer, signal, context: { clock, wrapStep } } = attempt;
  const { name, id, work } = run;
  await crashIfPlanned(attempt, run, "before");
  // The process may have been paused for longer than its lease.
  if (renewer.mayBeTakenOver) await renewer.renew();
  attempt.throwIfFinalizing();
  signal.throwIfAborted();

  const enclosing = { attempt, isRunning: true };
  const step = { id, attempt: renewer.lease.attempt, signal };
  const start = (): unknown =>
    enclosingStep.run(enclosing, work, tx === undefined ? step : { ...step, tx });
  const startedAt = clock.now();
  try {
    const value = await (wrapStep
      ? callWrapped((startOnce) =>
        wrapStep({ name, id, attempt: step.attempt }, startOnce), start)
      : start());
    await crashIfPlanned(attempt, run, "after");
    return value;
  } finally {
    enclosing.isRunning = false;
    run.durationMs += clock.now() - startedAt;
  }
}

/** Whatever `wrap` does, the work runs once, and its own value or error is the result. */
async function callWrapped(
  wrap: (startOnce: () => Promise<unknown>) => unknown,
  start: () => unknown,
): Promise<unknown> {
  let result: Promise<unknown> | undefined;
  function startOnce(): Promise<unknown> {
    result ??= new Promise((resolve) => resolve(start()));
    // The wrapper may ignore the promise for longer than a rejection can stay unhandled.
    result.catch(() => {});
    return result;
  }
  try {
    await wrap(startOnce);
  } catch {
    // An error in telemetry must not affect the step.
  }
  return await startOnce();
}

async function crashIfPlanned(attempt: Attempt, run: StepRun, point: CrashPoint): Promise<void> {
  const plan = crashPlans.get(attempt.context.store);
  const crash = await plan?.crashIfPlanned(attempt.renewer.lease, run.name, point);
  if (!crash) return;
  run.hasCrashed = true;
  attempt.simulateCrash(crash);
  // The step's own transaction is rolled back first, so that its connection returns to the pool.
  if (typeof run.transaction === "function") throw crash;
  await waitForever();
}

/** After a simulated crash no more of the handler runs, as in a dead process. */
export function waitForever(): Promise<never> {
  return new Promise(() => {});
}
