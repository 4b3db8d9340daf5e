// What the simulation and chaos record about one idempotency key, as observed from outside the protocol.
// Both produce these types, and `checkInvariants` reads nothing else. All times are on one clock.

export interface History {
  options: Options;
  program: Program;
  /** When the store was unavailable to every process. */
  outages: Interval[];
  /** When the machine delayed the store, with no fault injected. */
  storeStalls: Interval[];
  processes: Process[];
  clients: Client[];
  /** The requests of every scope that uses the key. */
  requests: Request[];
  /** Each execution of a step's work, in the order in which they started. */
  stepRuns: StepRun[];
  /** The application's own writes. */
  rows: Row[];
}

export interface Interval {
  from: number;
  to: number;
}

export interface Options {
  leaseMs: number;
  retentionMs: number;
  storeTimeoutMs: number;
  maxRunMs: number;
  onAbandoned: "rerun" | "refuse";
}

/** The handler that every process runs for the key. */
export interface Program {
  steps: Step[];
  /** Whether the handler ends with `atomically`. */
  isAtomic: boolean;
}

export interface Step {
  name: string;
  /** A `refusing` step has `onAbandoned: "refuse"`. */
  kind: "plain" | "transactional" | "refusing";
}

/** A server process. A restarted server is a new `Process`. */
export interface Process {
  /** `Infinity` if it never crashed. */
  crashedAt: number;
  /** When a fault suspended it. */
  pauses: Interval[];
  /** When its timers were late, with or without a fault. */
  stalls: Interval[];
  /** When a fault affected its own connections to the store. */
  networkFaults: Interval[];
  /** After a black hole: when it still had a connection that would never deliver again. */
  deadConnections: Interval[];
  /** Its calls for all keys. Those that returned promptly may be omitted. */
  calls: Call[];
}

/** A client that retries until it receives a final response. */
export interface Client {
  name: string;
  hasFinalResponse: boolean;
}

export interface Request {
  /** Unique within the history. It is also the value that the request's handler returns. */
  name: string;
  scope: string;
  payload: string;
  process: Process;
  /** No earlier than the client sent the request, and no later than the first of `calls`. */
  startedAt: number;
  /** In the order in which they were sent. A `release`, or a `reserve` that only read, may be omitted. */
  calls: Call[];
  /** Whether the network may apply one of its reserves late, and so grant a lease that nobody renews. */
  hasStrayReserve: boolean;
  /** How often its handler was called. */
  runCount: number;
  run?: Run;
  response?: Response;
}

export interface Response {
  kind: "success" | "rejection" | "error";
  /** For a success, the name of the request whose handler returned it. Otherwise a code or a message. */
  value: string;
  at: number;
  /** The value of each step by name, if the body of a success includes them. */
  stepValues?: Record<string, string>;
}

/** One call of the handler. */
export interface Run {
  attempt: number;
  startedAt: number;
  end?: { at: number; hasThrown: boolean };
  /** Whether the handler called `operation.release()`. */
  isReleaseRequested: boolean;
  /** Whether the handler ended in a way that lets the protocol free the key. */
  mayRelease: boolean;
  /** When the handler's signal was aborted, and whether the reason was an `IdempotencyError`. */
  abort?: { at: number; isFromProtocol: boolean };
  stepCalls: StepCall[];
}

/** A handler's call of `operation.step`, which runs the work or returns a stored value. */
export interface StepCall {
  name: string;
  calledAt: number;
  /** How often the handler repeated the call after a failed transaction. */
  retryCount: number;
  /** For a transactional step, this is after the commit. */
  returned?: { value: string; at: number };
  /** The code or the message of the error that it threw. */
  error?: string;
}

export interface StepRun extends Step {
  request: Request;
  /** The `id` that the protocol passed to the work. */
  id: string;
  /** What the work returns. No other run of the same step returns the same value. */
  value: string;
  startedAt: number;
  /** Whether the step's signal was already aborted at `startedAt`. */
  wasAborted: boolean;
  hasReturned: boolean;
}

export interface Row {
  request: Request;
  /** The name of the step that wrote the row, unless `atomically` did. */
  step?: string;
  value: string;
  /** The commit was no earlier than this. It is absent if the row was rolled back. */
  committedAt?: number;
}

export type StoreMethod = "reserve" | "inspect" | "renew" | "complete" | "release" | "checkpoint";
/** What is sent on the connection of an application's transaction. */
export type Statement = "lock" | "write" | "keepAlive" | "abort" | "commit" | "rollback";

/** A call from a process to the store. */
export interface Call {
  method: StoreMethod | Statement;
  sentAt: number;
  /** Whether a `reserve` asks for a takeover. */
  isTakeover?: boolean;
  /** The reply, even if it arrived after the call had timed out. */
  reply?: Reply;
  /** When the call threw or timed out. */
  failedAt?: number;
  /** Whether the protocol must conclude from that failure that the store may have had an outage. */
  isUnreachable?: boolean;
}

export interface Reply {
  at: number;
  /**
   * - `granted`: after a `reserve`, the record is running under the caller.
   * - `locked`: a transaction's lock prevented the write.
   */
  status: "granted" | "accepted" | "denied" | "locked";
  /** For a `reserve`: the record's attempt. */
  attempt?: number;
  /** The names of the finished steps in a granted record's journal, or in an accepted checkpoint. */
  finishedSteps?: string[];
  /** For a `reserve` that found another owner's lease expired. */
  expiredLease?: ExpiredLease;
}

export interface ExpiredLease {
  /** Absent if its process crashed before it could record the claim. */
  owner?: Request;
  expiredForMs: number;
  /** Whether it was a grace period that had expired. */
  hasGracePeriod: boolean;
}
