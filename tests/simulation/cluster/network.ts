// The network between one process and the store, which delays, drops and duplicates calls.

import type { Clock } from "../../../internal/clock.ts";
import { StoreError } from "../../../stores/errors.ts";
import type { Reply } from "../../invariants/history.ts";
import type { StoreReply } from "../../invariants/replies.ts";
import type { AppliedCall, Call, Commit, Outage, Request } from "../history.ts";
import type { CallFault } from "../scenario.ts";
import { buildCallFault } from "../scenario_builders.ts";
import { type Environment, IDS_BY_SCOPE } from "./environment.ts";

const NO_FAULT = buildCallFault({});
const PARTITIONED = buildCallFault({ kind: "request dropped" });
/** One instance serves all failed calls, since an error is expensive to create. */
const CONNECTION_LOST = new Error("Connection lost");

export interface Message<T> extends Pick<Call, "method" | "text" | "isTakeover"> {
  request: Request;
  /** How long the sender waits for the reply. */
  timeoutMs: number;
  /** A transaction's statement is never duplicated, and its driver rejects it at the timeout. */
  isStatement?: boolean;
  /** Executes the call on the store. */
  apply(): T | Promise<T>;
  /** Converts the store's result for the history. */
  describe(result: NoInfer<T>): StoreReply & { commit?: Commit };
}

export class Network {
  readonly #environment: Environment;
  readonly #clock: Clock;
  readonly #callFaults: (CallFault | null)[];
  #partitionEndsAt = 0;

  /** Replies are delivered on `clock`, which is the process's, so they wait while that is paused. */
  constructor(environment: Environment, clock: Clock, callFaults: (CallFault | null)[]) {
    this.#environment = environment;
    this.#clock = clock;
    this.#callFaults = callFaults;
  }

  partition(ms: number): void {
    this.#partitionEndsAt = Math.max(this.#partitionEndsAt, this.#environment.time.now() + ms);
  }

  send<T>(message: Message<T>): Promise<T> {
    const { time } = this.#environment;
    const { request, method, timeoutMs, isStatement } = message;
    const call = this.#recordCall(message);
    const { fault } = call;

    return new Promise((resolve, reject) => {
      const recordFailure = (): void => {
        call.failedAt ??= time.now();
        // The protocol does not see the failures of the application's own statements.
        call.isUnreachable = !isStatement && method !== "inspect";
      };
      const timeout = this.#clock.after(timeoutMs, () => {
        recordFailure();
        // A call that a black hole has dropped keeps its sender waiting after the outage has ended.
        if (call.disturbance === "outage") {
          request.process.deadConnections.push({ from: call.sentAt, to: time.now() });
        }
        if (isStatement) reject(new Error("Connection timed out"));
      });
      const deliver = (settle: () => void): void => {
        this.#clock.after(fault.replyDelayMs, () => {
          timeout.cancel();
          call.settledAt = time.now();
          settle();
        });
      };
      const fail = (): void =>
        deliver(() => {
          recordFailure();
          reject(CONNECTION_LOST);
        });
      const applyAndReply = async (): Promise<void> => {
        const { source, description, result } = await this.#apply(message, call);
        if (fault.kind === "reply dropped") return;
        if (fault.kind === "reset after apply") return fail();
        if (fault.kind === "duplicated" && !isStatement) this.#scheduleDuplicate(message, call);
        deliver(() => {
          call.reply = this.#toReply(description, source);
          resolve(result);
        });
      };

      if (fault.kind === "refused") fail();
      else if (fault.kind !== "request dropped") {
        time.after(fault.requestDelayMs, () => this.#arriveAtStore(call, applyAndReply, fail));
      }
    });
  }

  #recordCall<T>({ request, method, text, isTakeover, timeoutMs }: Message<T>): Call {
    const sentAt = this.#environment.time.now();
    const fault = this.#chooseFault(request, method);
    const call: Call = { method, text, isTakeover, fault, sentAt };
    request.calls.push(call);
    request.process.calls.push(call);
    if (fault !== NO_FAULT) {
      call.disturbance = "network";
      request.process.networkFaults.push({ from: sentAt, to: sentAt + timeoutMs });
      const mayBeAppliedLate = fault.kind === "duplicated" || fault.requestDelayMs >= timeoutMs;
      if (method === "reserve" && mayBeAppliedLate) request.hasStrayReserve = true;
    }
    return call;
  }

  #chooseFault({ commitFault }: Request, method: Call["method"]): CallFault {
    if (this.#environment.time.now() < this.#partitionEndsAt) return PARTITIONED;
    if (method === "commit" && commitFault) return commitFault;
    return this.#callFaults.shift() ?? NO_FAULT;
  }

  #arriveAtStore(call: Call, apply: () => void, fail: () => void): void {
    const { time } = this.#environment;
    const outage = this.#findOutage();
    if (!outage) return apply();
    call.disturbance = "outage";
    if (outage.kind === "down") fail();
    if (outage.kind === "frozen") {
      time.after(outage.to - time.now(), () => this.#arriveAtStore(call, apply, fail));
    }
  }

  #scheduleDuplicate<T>(message: Message<T>, call: Call): void {
    this.#environment.time.after(call.fault.duplicateDelayMs, () => {
      if (!this.#findOutage()) this.#apply(message, call);
    });
  }

  #findOutage(): Outage | undefined {
    const { time, history } = this.#environment;
    return history.outages.find(({ from, to }) => from <= time.now() && time.now() < to);
  }

  async #apply<T>({ request, apply, describe }: Message<T>, call: Call) {
    const { time, database, history } = this.#environment;
    const id = IDS_BY_SCOPE[request.scope];
    const wasPresent = await database.inspect(id) !== undefined;
    const wasLocked = database.isLocked(id);
    const result = new Promise<T>((resolve) => resolve(apply()));
    const description = await result.then(describe, describeStoreError);
    const { status, attempt, commit } = description;
    const at = time.now();
    const source: AppliedCall = {
      request,
      call,
      at,
      wasPresent,
      wasLocked,
      status,
      attempt,
      commit,
    };
    call.appliedAt ??= at;
    history.appliedCalls.push(source);
    return { source, description, result };
  }

  #toReply(description: StoreReply, source: AppliedCall): Reply & { source: AppliedCall } {
    const { time, requestsByOwnerToken } = this.#environment;
    const { status, attempt, finishedSteps, expiredLease: lease } = description;
    const expiredLease = lease && { ...lease, owner: requestsByOwnerToken.get(lease.ownerToken) };
    return { at: time.now(), status, attempt, finishedSteps, expiredLease, source };
  }
}

function describeStoreError(error: unknown): ReturnType<Message<unknown>["describe"]> {
  return { status: error instanceof StoreError && error.code === "locked" ? "locked" : "denied" };
}
