// Converts what a campaign has recorded to the shared history format, one history for each key.

import type {
  Call,
  History,
  Interval,
  Process,
  Program,
  Request,
  Run,
  Step,
} from "../invariants/history.ts";
import { isPlain } from "../invariants/queries.ts";
import type { CallEvent, Logged, RequestEvent } from "./event_log.ts";
import { type Fault, isOutage, NETWORK_FAULTS } from "./faults.ts";
import {
  type Mode,
  type Order,
  REFUSING_STEP,
  STEP_NAMES,
  type StepName,
  TRANSACTIONAL_STEPS,
} from "./orders.ts";
import { DURATIONS, HARMFUL_DELAY_MS } from "./settings.ts";

/** A row that a handler's transaction has committed. */
export interface OrderRow {
  request_name: string;
  /** Empty for the row of `atomically`. */
  step: string;
}

export interface Recording {
  events: Logged[];
  faults: Fault[];
  storeStalls: Interval[];
  /** Absent if the store has no transactions. */
  rows: OrderRow[] | undefined;
}

type LoggedRequestEvent = Logged<RequestEvent & { requestName: string }>;

/** What the servers have logged about one request. */
interface RequestLog {
  pid: number;
  calls: Call[];
  events: LoggedRequestEvent[];
}

/** Stands for the server of a request about which no server has logged anything. */
const UNKNOWN_PID = 0;

export class HistoryBuilder {
  readonly #storeStalls: Interval[];
  readonly #outages: Interval[];
  readonly #rowsByRequest: Map<string, OrderRow[]> | undefined;
  readonly #processes = new Map<number, Process>();
  readonly #logsByRequest = new Map<string, RequestLog>();
  readonly #requestNamesByToken = new Map<string, string>();
  /** For each call that found an expired lease, the token of that lease's owner. */
  readonly #expiredOwnerTokens = new Map<Call, string>();

  constructor({ events, faults, storeStalls, rows }: Recording) {
    this.#storeStalls = storeStalls;
    this.#outages = faults.filter(({ kind }) => isOutage(kind));
    this.#rowsByRequest = rows && Map.groupBy(rows, (row) => row.request_name);
    for (const fault of faults) this.#addFault(fault);

    const callsById = new Map<string, Call>();
    for (const event of events) {
      const { pid, at } = event;
      if (event.type === "stall") this.#getProcess(pid).stalls.push({ from: event.from, to: at });
      else if (event.type === "call") this.#addCallEvent(event, callsById);
      else this.#getLog(event.requestName, pid).events.push(event);
    }
  }

  /** `orders` are those of one key, which all have the same mode. */
  buildHistory(orders: Order[]): History {
    const { mode } = orders[0]!;
    const history: History = {
      options: { ...DURATIONS, onAbandoned: mode === "refuse" ? "refuse" : "rerun" },
      program: buildProgram(mode, this.#rowsByRequest !== undefined),
      outages: this.#outages,
      storeStalls: this.#storeStalls,
      processes: [],
      clients: orders.map(({ scope, hasTimedOut }) => (
        { name: `a client of ${scope}`, hasFinalResponse: !hasTimedOut }
      )),
      requests: [],
      stepRuns: [],
      rows: [],
    };
    for (const order of orders) {
      for (const sent of order.requests) this.#addRequest(history, order.scope, sent);
    }
    history.processes = [...this.#processes.values()];
    history.stepRuns.sort((a, b) => a.startedAt - b.startedAt);

    for (const call of history.requests.flatMap(({ calls }) => calls)) {
      if (!call.reply?.expiredLease) continue;
      const ownerName = this.#requestNamesByToken.get(this.#expiredOwnerTokens.get(call)!);
      call.reply.expiredLease.owner = history.requests.find(({ name }) => name === ownerName);
    }
    return history;
  }

  /** A full pool is deliberately not recorded, since it never allows a takeover. */
  #addFault({ kind, pid, from, to, deadConnectionsUntil }: Fault): void {
    if (pid === undefined) return;
    const process = this.#getProcess(pid);
    if (kind === "kill") process.crashedAt = from;
    if (kind === "pause") process.pauses.push({ from, to });
    if (NETWORK_FAULTS.includes(kind)) process.networkFaults.push({ from, to });
    if (deadConnectionsUntil) process.deadConnections.push({ from: to, to: deadConnectionsUntil });
  }

  #addCallEvent(event: Logged<CallEvent>, callsById: Map<string, Call>): void {
    const { pid, at, callNumber, method, sentAt, isTakeover, ownerToken, reply } = event;
    if (event.requestName) this.#requestNamesByToken.set(ownerToken, event.requestName);
    const id = `${pid}/${callNumber}`;
    let call = callsById.get(id);
    if (!call) {
      call = { method, sentAt, isTakeover };
      // The release of a timed-out `reserve` may be logged first. No check needs it in its request.
      const requestName = this.#requestNamesByToken.get(ownerToken);
      if (requestName) this.#getLog(requestName, pid).calls.push(call);
      if (!reply || at - sentAt >= HARMFUL_DELAY_MS) this.#getProcess(pid).calls.push(call);
    }

    if (reply) {
      call.reply = { ...reply, at };
      if (reply.expiredLease) this.#expiredOwnerTokens.set(call, reply.expiredLease.ownerToken);
    } else if (call.failedAt === undefined) {
      call.failedAt = at;
      call.isUnreachable = event.isUnreachable;
      callsById.set(id, call);
    }
  }

  #addRequest(history: History, scope: string, sent: Order["requests"][number]): void {
    const { name, sentAt, response } = sent;
    const log = this.#logsByRequest.get(name);
    if (!log && !response) return;
    const calls = log?.calls.sort((a, b) => a.sentAt - b.sentAt) ?? [];
    const request: Request = {
      name,
      scope,
      payload: "same",
      process: this.#getProcess(log?.pid ?? UNKNOWN_PID),
      startedAt: calls[0]?.sentAt ?? sentAt,
      calls,
      hasStrayReserve: false,
      runCount: 0,
      response,
    };
    history.requests.push(request);
    for (const event of log?.events ?? []) applyEvent(history, request, event);
    for (const { step } of this.#rowsByRequest?.get(name) ?? []) {
      history.rows.push({ request, step: step || undefined, value: name, committedAt: sentAt });
    }
  }

  #getLog(requestName: string, pid: number): RequestLog {
    if (!this.#logsByRequest.has(requestName)) {
      this.#logsByRequest.set(requestName, { pid, calls: [], events: [] });
    }
    return this.#logsByRequest.get(requestName)!;
  }

  #getProcess(pid: number): Process {
    if (!this.#processes.has(pid)) {
      const intervals = { pauses: [], stalls: [], networkFaults: [], deadConnections: [] };
      this.#processes.set(pid, { crashedAt: Infinity, ...intervals, calls: [] });
    }
    return this.#processes.get(pid)!;
  }
}

function buildProgram(mode: Mode, hasTransactions: boolean): Program {
  function buildStep(name: StepName): Step {
    if (name === REFUSING_STEP) return { name, kind: "refusing" };
    const isTransactional = hasTransactions && TRANSACTIONAL_STEPS.includes(name);
    return { name, kind: isTransactional ? "transactional" : "plain" };
  }
  const steps = mode === "steps" ? STEP_NAMES.map(buildStep) : [];
  return { steps, isAtomic: mode === "transaction" };
}

function applyEvent(history: History, request: Request, event: LoggedRequestEvent): void {
  const { at } = event;
  if (event.type === "response") {
    // What the client has received takes precedence.
    request.response ??= { ...event.response, at };
  } else if (event.type === "run started") {
    const flags = { isReleaseRequested: false, mayRelease: false };
    request.run = { attempt: event.attempt, startedAt: at, ...flags, stepCalls: [] };
    request.runCount++;
  } else if (request.run) {
    applyRunEvent(history, request, request.run, event);
  }
}

function applyRunEvent(history: History, request: Request, run: Run, event: LoggedRequestEvent) {
  const { program, stepRuns } = history;
  const { at } = event;
  const findCall = (step: string) => run.stepCalls.find(({ name }) => name === step)!;
  switch (event.type) {
    case "run ended":
      run.end = { at, hasThrown: event.hasThrown };
      // The error of a plain handler is recorded as `outcome_unknown`.
      run.mayRelease = event.hasThrown && !isPlain(program);
      break;
    case "run aborted":
      run.abort = { at, isFromProtocol: event.isFromProtocol };
      break;
    case "step called":
      run.stepCalls.push({ name: event.step, calledAt: at, retryCount: 0 });
      break;
    case "step work started": {
      const { id, wasAborted } = event;
      const step = program.steps.find(({ name }) => name === event.step)!;
      const value = request.name;
      stepRuns.push({ ...step, request, id, value, startedAt: at, wasAborted, hasReturned: false });
      break;
    }
    case "step work returned":
      stepRuns.findLast(({ name }) => name === event.step)!.hasReturned = true;
      break;
    case "step returned":
      findCall(event.step).returned = { value: event.value, at };
      break;
    case "step refused":
      findCall(event.step).error = "outcome_unknown";
  }
}
