// The application's handler. It ignores its signal, which is the worst case for the protocol.

import { type Clock, sleep } from "../../../internal/clock.ts";
import { IdempotencyError } from "../../../protocol/errors.ts";
import type { Operation, Step as StepContext } from "../../../protocol/operation.ts";
import type { StepCall } from "../../invariants/history.ts";
import { isPlain } from "../../invariants/queries.ts";
import type { Owner, Request, Row, Run, Step, StepRun } from "../history.ts";
import { Connection } from "./connection.ts";
import type { Environment } from "./environment.ts";
import type { Network } from "./network.ts";

/** The environment, with the clock and the network of the handler's own process. */
export interface ProcessEnvironment extends Environment {
  clock: Clock;
  network: Network;
}

export class Handler {
  readonly #environment: ProcessEnvironment;
  readonly #request: Owner;
  readonly #operation: Operation<string>;
  /** The calls in which a transactional step has rejected, as opposed to its commit. */
  readonly #failedCalls = new Set<StepCall | undefined>();

  constructor(environment: ProcessEnvironment, request: Request, operation: Operation<string>) {
    const run: Run = {
      attempt: operation.attempt,
      startedAt: environment.time.now(),
      appliedCallCount: environment.history.appliedCalls.length,
      isReleaseRequested: false,
      mayRelease: false,
      transactions: [],
      stepCalls: [],
    };
    request.runCount++;
    this.#environment = environment;
    this.#request = Object.assign(request, { run });
    this.#operation = operation;
  }

  async handle(): Promise<string> {
    const { time, history: { program } } = this.#environment;
    const { name, run } = this.#request;
    const { signal } = this.#operation;
    signal.onabort = () => {
      run.abort = { at: time.now(), isFromProtocol: signal.reason instanceof IdempotencyError };
    };
    try {
      await this.#runSteps();
      await this.#runFinalWork();
      run.end = { at: time.now(), hasThrown: false, value: name };
      return name;
    } catch (error) {
      const value = describeError(error);
      run.end = { at: time.now(), hasThrown: true, value };
      run.mayRelease = isPlain(program) ? value === "retryable" : value !== "outcome_unknown";
      throw error;
    }
  }

  async #runSteps(): Promise<void> {
    let running: Promise<void>[] = [];
    for (const [index, step] of this.#environment.history.program.steps.entries()) {
      if (!step.isConcurrent) {
        await Promise.all(running);
        running = [];
      }
      running.push(this.#callStep(step, index + 1 === this.#request.failingStepNumber));
    }
    await Promise.all(running);
  }

  async #callStep(step: Step, shouldThrow: boolean): Promise<void> {
    const { time } = this.#environment;
    const operation = this.#operation;
    const { name, kind, isOptional } = step;
    const call: StepCall = { name, calledAt: time.now(), retryCount: 0 };
    this.#request.run.stepCalls.push(call);
    const createWork = (connection?: Connection) => (context: StepContext) =>
      this.#runStepWork(step, context, shouldThrow, connection);
    const runInTransaction = (tx: Connection) =>
      operation.step(name, tx, createWork(tx)).catch((error) => {
        if (error.code !== "not_committed") this.#failedCalls.add(call);
        throw error;
      });
    try {
      const value = kind === "transactional"
        ? await this.#transact(runInTransaction, call)
        : await operation.step(name, createWork(), {
          onAbandoned: kind === "plain" ? "rerun" : "refuse",
        });
      if (value !== undefined) call.returned = { value, at: time.now() };
    } catch (error) {
      call.error = describeError(error);
      if (!isOptional || call.error !== "outcome_unknown") throw error;
    }
  }

  async #runStepWork(
    { name, kind, workMs }: Step,
    { id, signal }: StepContext,
    shouldThrow: boolean,
    connection?: Connection,
  ): Promise<string> {
    const { time, clock, history: { stepRuns, appliedCalls } } = this.#environment;
    const request = this.#request;
    const value = `(step run ${stepRuns.length + 1})`;
    const stepRun: StepRun = {
      request,
      name,
      kind,
      id,
      value,
      startedAt: time.now(),
      appliedCallCount: appliedCalls.length,
      wasAborted: signal.aborted,
      hasReturned: false,
    };
    stepRuns.push(stepRun);
    if (connection) this.#insertRow(connection, { request, step: name, value });
    await sleep(workMs, clock);
    stepRun.endedAt = time.now();
    if (shouldThrow) throw new Error("step failed");
    stepRun.hasReturned = true;
    return value;
  }

  async #runFinalWork(): Promise<void> {
    const { clock, history: { program } } = this.#environment;
    const request = this.#request;
    const { name, ending, run } = request;
    const work = async (connection?: Connection): Promise<string> => {
      if (connection) this.#insertRow(connection, { request, value: name });
      if (ending === "releases") {
        this.#operation.release();
        run.isReleaseRequested = true;
        run.mayRelease = true;
      }
      await sleep(request.runMs, clock);
      if (ending === "throws" || ending === "retryable") throw new Error(ending);
      return name;
    };
    if (!program.isAtomic) await work();
    else await this.#transact((tx) => this.#operation.atomically(tx, () => work(tx)));
  }

  #insertRow(connection: Connection, row: Row): void {
    this.#environment.history.rows.push(row);
    connection.session.insert(row);
  }

  /** Resolves with `undefined` if the transaction failed and the handler ignores that. */
  async #transact(
    body: (tx: Connection) => Promise<string>,
    stepCall?: StepCall,
  ): Promise<string | undefined> {
    const { onFailedTransaction, run } = this.#request;
    try {
      return await this.#transactOnce(body);
    } catch (error) {
      // To continue after a step's own failure would be a branch. tests/simulation/paths.ts has those.
      const isBranch = onFailedTransaction === "ignore" && this.#failedCalls.has(stepCall);
      if (onFailedTransaction === "throw" || isBranch) throw error;
      if (onFailedTransaction === "ignore") {
        // If a concurrent step has already ended the handler, its error decides.
        if (!run.end) run.mayRelease = true;
        return undefined;
      }
      if (stepCall) stepCall.retryCount++;
      return await this.#transactOnce(body);
    }
  }

  async #transactOnce(body: (tx: Connection) => Promise<string>): Promise<string> {
    const { time, database, network } = this.#environment;
    const { rollbackNumber, onFailedTransaction, run: { transactions } } = this.#request;
    const connection = new Connection(database, network, this.#request);
    const interval = { from: time.now(), to: Infinity };
    transactions.push(interval);
    const mustRollBack = transactions.length === rollbackNumber;

    const [result] = await Promise.allSettled([body(connection)]);
    // A handler that ignores failures also commits a transaction whose body has thrown.
    const shouldCommit = result.status === "fulfilled" || onFailedTransaction === "ignore";
    try {
      await (shouldCommit && !mustRollBack ? connection.commit() : connection.rollback());
    } finally {
      interval.to = time.now();
    }
    if (result.status === "rejected") throw result.reason;
    if (mustRollBack) throw new Error("could not serialize");
    return result.value;
  }
}

/** The code of `error`, or its message if it has none. */
export function describeError(error: unknown): string {
  const { code, message } = error as Error & { code?: string };
  return code ?? message;
}
