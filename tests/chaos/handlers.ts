// The application's handlers. Each logs what it does.

import { setTimeout as sleep } from "node:timers/promises";
import { IdempotencyError, type Operation, operationOf, type Step } from "../../mod.ts";
import type { PostgresQuery, PostgresStore } from "../../stores/postgres/mod.ts";
import type { Transaction } from "../../stores/types.ts";
import type { LogEvent, RequestEvent } from "./event_log.ts";
import { REFUSING_STEP, type ResponseBody, type StepName, type Work } from "./orders.ts";
import type { PooledClient } from "./pools.ts";

/** The application's own database, if it also holds the store. */
export interface Database {
  acquireClient(): Promise<PooledClient>;
  store: PostgresStore;
}

/** One run of a handler. The request's name identifies its response, its rows and its steps' values. */
export class HandlerRun {
  readonly #request: Request;
  readonly #requestName: string;
  readonly #operation: Operation;
  readonly #work: Work;
  readonly #log: (event: RequestEvent) => void;
  readonly #database: Database | undefined;
  #hasLoggedStart = false;

  constructor(request: Request, work: Work, logEvent: LogEvent, database?: Database) {
    const requestName = request.headers.get("request-name")!;
    this.#request = request;
    this.#requestName = requestName;
    this.#operation = operationOf(request)!;
    this.#work = work;
    this.#log = (event) => logEvent({ ...event, requestName });
    this.#database = database;
  }

  /** Most of these ignore their signal, so that a replaced owner still tries to record its response. */
  async runPlain(): Promise<Response> {
    this.#logStart();
    const signal = this.#work.usesSignal ? this.#request.signal : undefined;
    try {
      await sleep(this.#work.durationMs, undefined, { signal });
    } catch (error) {
      const isFromProtocol = signal?.reason instanceof IdempotencyError;
      this.#log({ type: "run aborted", isFromProtocol });
      throw error;
    }
    return this.#createResponse();
  }

  runAtomically(): Promise<Response> {
    return this.#transact(
      this.#getThrowPoint(),
      (query, transaction) =>
        this.#operation.atomically(transaction, async () => {
          await this.#insertRow(query, "", this.#work.durationMs);
          return this.#createResponse();
        }),
    );
  }

  /** A checkout. */
  async runSteps(): Promise<Response> {
    const order = await this.#runTransactionalStep("order");
    const [charge, stock] = await Promise.all([
      this.#runPlainStep("charge"),
      this.#runPlainStep("stock"),
    ]);
    const payment = await this.#runTransactionalStep("payment");
    const receipt = await this.#runPlainStep(REFUSING_STEP);
    return this.#createResponse({ order, charge, stock, payment, receipt });
  }

  /** Runs a plain step if there is no database. */
  async #runTransactionalStep(name: StepName): Promise<string> {
    if (!this.#database) return await this.#runPlainStep(name);
    const value = await this.#transact(this.#getThrowPoint(name), (query, transaction) => {
      this.#log({ type: "step called", step: name });
      return this.#operation.step(name, transaction, async (step) => {
        this.#logStepStart(name, step);
        await this.#insertRow(query, name, this.#getStepDurationMs(name));
        return this.#requestName;
      });
    });
    this.#log({ type: "step returned", step: name, value });
    return value;
  }

  async #runPlainStep(name: StepName): Promise<string> {
    this.#logStart();
    const throwPoint = this.#getThrowPoint(name);
    const work = async (step: Step) => {
      this.#logStepStart(name, step);
      await sleep(this.#getStepDurationMs(name));
      if (throwPoint === "before commit") throw new Error(throwPoint);
      this.#log({ type: "step work returned", step: name });
      return this.#requestName;
    };
    const onAbandoned = name === REFUSING_STEP ? "refuse" : "rerun";
    this.#log({ type: "step called", step: name });
    let value: string;
    try {
      value = await this.#operation.step(name, work, { onAbandoned });
      this.#log({ type: "step returned", step: name, value });
    } catch (error) {
      if (!(error instanceof IdempotencyError) || error.code !== "outcome_unknown") throw error;
      value = error.code;
      this.#log({ type: "step refused", step: name });
    }
    if (throwPoint === "after commit") throw new Error(throwPoint);
    return value;
  }

  async #transact<T>(
    throwPoint: Work["throws"],
    body: (query: PostgresQuery, transaction: Transaction) => Promise<T>,
  ): Promise<T> {
    const { acquireClient, store } = this.#database!;
    const { query, release } = await acquireClient();
    let isCommitted = false;
    try {
      await query(`begin isolation level ${this.#work.isolationLevel}`, []);
      // A handler that fails before this point has had no effect, and does not count as a run.
      this.#logStart();
      const value = await body(query, store.within(query));
      if (throwPoint === "before commit") throw new Error(throwPoint);
      await query("commit", []);
      isCommitted = true;
      if (throwPoint === "after commit") throw new Error(throwPoint);
      return value;
    } finally {
      // The handler does not wait for its rollback, since the connection may be black-holed.
      if (isCommitted) release();
      else query("rollback", []).then(() => release(), () => release(true));
    }
  }

  async #insertRow(query: PostgresQuery, step: StepName | "", durationMs: number): Promise<void> {
    const text = "insert into orders select $1, $2 from pg_sleep($3::text::float8)";
    await query(text, [this.#requestName, step, String(durationMs / 1000)]);
  }

  /** Where this run throws: in the step `name` if that is given, and otherwise in `atomically`. */
  #getThrowPoint(name = this.#work.step): Work["throws"] {
    const { step, throws } = this.#work;
    return step === name && this.#operation.attempt === 1 ? throws : undefined;
  }

  #getStepDurationMs(name: StepName): number {
    return this.#work.step === name ? this.#work.durationMs : 0;
  }

  #logStart(): void {
    if (this.#hasLoggedStart) return;
    this.#hasLoggedStart = true;
    this.#log({ type: "run started", attempt: this.#operation.attempt });
  }

  #logStepStart(name: StepName, { id, signal }: Step): void {
    this.#log({ type: "step work started", step: name, id, wasAborted: signal.aborted });
  }

  #createResponse(stepValues?: ResponseBody["stepValues"]): Response {
    return Response.json({ requestName: this.#requestName, stepValues }, { status: 201 });
  }
}
