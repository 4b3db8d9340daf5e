// One process of a server, which runs the real protocol.

import { createHash } from "node:crypto";
import type { Clock } from "../../../internal/clock.ts";
import { execute } from "../../../protocol/execute.ts";
import { type Context, createContext } from "../../../protocol/options.ts";
import { TRACKED_REQUEST, type TrackedClaim } from "../../../stores/in_flight.ts";
import type { Store } from "../../../stores/types.ts";
import type { Response, StoreMethod } from "../../invariants/history.ts";
import { describeCheckpoint, describeReserve, describeWrite } from "../../invariants/replies.ts";
import { TEXT_ADAPTER } from "../fixtures.ts";
import type { Process, Request } from "../history.ts";
import type { CallFault, ClientPlan } from "../scenario.ts";
import { type Environment, IDS_BY_SCOPE, KEY } from "./environment.ts";
import { describeError, Handler, type ProcessEnvironment } from "./handler.ts";
import { type Message, Network } from "./network.ts";

/** The protocol must not compare the clocks of two servers, so they differ by this much. */
const CLOCK_SKEW_MS = 3_600_000;

/** The client's side of a request. */
export interface RequestListener {
  onStart(request: Request): void;
  /** `response` is `undefined` if the connection was closed. */
  onEnd(response: Response | undefined): void;
}

export class Server {
  readonly context: Context;
  readonly #environment: ProcessEnvironment;
  readonly #process: Process = {
    crashedAt: Infinity,
    pauses: [],
    stalls: [],
    networkFaults: [],
    deadConnections: [],
    calls: [],
  };
  readonly #listeners = new Set<RequestListener>();
  #resumesAt = 0;

  constructor(environment: Environment, index: number, callFaults: (CallFault | null)[]) {
    const { time, history } = environment;
    const getResumeTime = () => this.#resumesAt;
    const clock: Clock = {
      now: () => time.now() + index * CLOCK_SKEW_MS,
      after: (ms, callback) => time.after(ms, callback, getResumeTime),
      defer: (callback) => time.after(0, callback, getResumeTime),
    };
    const network = new Network(environment, clock, callFaults);
    this.#environment = { ...environment, clock, network };
    history.processes.push(this.#process);
    // Each request gets its own store from `#createRemoteStore`, so this one only identifies the process.
    const store = Object.create(environment.store);
    this.context = createContext({ ...history.options, store, sha256, onEvent() {} }, clock);
  }

  pause(ms: number): void {
    const from = this.#environment.time.now();
    this.#resumesAt = Math.max(this.#resumesAt, from + ms);
    this.#process.pauses.push({ from, to: from + ms });
  }

  partition(ms: number): void {
    this.#environment.network.partition(ms);
  }

  /** The store may still apply the calls already sent, and transactions stay open until they are idle. */
  crash(): void {
    this.#resumesAt = Infinity;
    this.#process.crashedAt = this.#environment.time.now();
    for (const listener of this.#listeners) listener.onEnd(undefined);
  }

  receive(plan: ClientPlan, listener: RequestListener): void {
    const { time, clock, history: { requests } } = this.#environment;
    this.#listeners.add(listener);
    clock.after(0, async () => {
      const request: Request = {
        ...plan,
        name: `request ${requests.length + 1}`,
        process: this.#process,
        startedAt: time.now(),
        calls: [],
        hasStrayReserve: false,
        runCount: 0,
      };
      requests.push(request);
      listener.onStart(request);
      request.response = await this.#execute(request);
      this.#listeners.delete(listener);
      listener.onEnd(request.response);
    });
  }

  async #execute(request: Request): Promise<Response> {
    const { time } = this.#environment;
    const context = { ...this.context, store: this.#createRemoteStore(request) };
    try {
      const value = await execute(context, TEXT_ADAPTER, {
        key: KEY,
        id: IDS_BY_SCOPE[request.scope],
        fingerprint: request.payload,
        handle: (operation) =>
          this.#environment.handle?.(this.#environment, request, operation) ??
            new Handler(this.#environment, request, operation).handle(),
      });
      return { kind: value.startsWith("request") ? "success" : "rejection", value, at: time.now() };
    } catch (error) {
      return { kind: "error", value: describeError(error), at: time.now() };
    }
  }

  /** A store that sends each call over the network, and records it as a call of `request`. */
  #createRemoteStore(request: Request): Store {
    const { store, network, requestsByOwnerToken } = this.#environment;
    const timeoutMs = this.context.storeTimeoutMs;
    const send = <T>(
      method: StoreMethod,
      message: Pick<Message<T>, "text" | "isTakeover" | "apply" | "describe">,
    ) => network.send({ request, method, timeoutMs, ...message });

    const remoteStore: Partial<Store> = {
      reserve(trackedClaim: TrackedClaim) {
        // The store is remote, so it has no access to the requests that this process tracks.
        const claim = { ...trackedClaim, [TRACKED_REQUEST]: undefined };
        requestsByOwnerToken.set(claim.owner, request);
        return send("reserve", {
          isTakeover: claim.takeover,
          apply: () => store.reserve(claim),
          describe: (record) => describeReserve(claim, record),
        });
      },
      inspect: (id) =>
        send("inspect", {
          apply: () => store.inspect(id),
          describe: () => ({ status: "accepted" }),
        }),
      renew: (lease) => send("renew", { apply: () => store.renew(lease), describe: describeWrite }),
      release: (lease) =>
        send("release", { apply: () => store.release(lease), describe: describeWrite }),
      complete: (lease, result) =>
        send("complete", {
          text: result,
          apply: () => store.complete(lease, result),
          describe: describeWrite,
        }),
      checkpoint: (lease, known, entries) =>
        send("checkpoint", {
          text: entries,
          apply: () => store.checkpoint!(lease, known, entries),
          describe: (journal) => describeCheckpoint(entries, journal),
        }),
    };
    return remoteStore as Store;
  }
}

/** WebCrypto would complete in real time, outside the virtual clock. */
function sha256(data: Uint8Array): Uint8Array {
  return createHash("sha256").update(data).digest();
}
