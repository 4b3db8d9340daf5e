// The workload of a campaign: the orders that clients place, and the responses to them.

import type { Response } from "../invariants/history.ts";
import type { Random } from "./random.ts";
import { LEASE_MS } from "./settings.ts";

/** Selects the route, and with it the handler and its options. */
export type Mode = "rerun" | "refuse" | "transaction" | "steps";

export const STEP_NAMES = ["order", "charge", "stock", "payment", "receipt"] as const;
export type StepName = typeof STEP_NAMES[number];
/** These steps are transactional on Postgres, and plain on the other stores. */
export const TRANSACTIONAL_STEPS: StepName[] = ["order", "payment"];
export const REFUSING_STEP = "receipt";

/** A request's body, which describes what its handler does. */
export interface Work {
  durationMs: number;
  isolationLevel: string;
  /** When the first attempt throws, if it has a transaction or steps. */
  throws?: "before commit" | "after commit";
  /** The step to which `durationMs` and `throws` apply. */
  step: StepName;
  /** Whether a plain handler stops when its request's signal is aborted. */
  usesSignal: boolean;
}

/** A response's body. */
export interface ResponseBody {
  /** For a success: the name of the request whose handler produced it. */
  requestName?: string;
  stepValues?: Record<StepName, string>;
  /** The code of a rejection, or `thrown` for an error. */
  code?: string;
}

export interface Order {
  mode: Mode;
  scope: string;
  key: string;
  work: Work;
  /** For a targeted order: the server that receives the first request, and then a fault. */
  targetPort?: number;
  /** When a second client starts to send the same request, if there is one. */
  duplicateDelayMs?: number;
  /** Every request that was sent. Only a final response is kept. */
  requests: { name: string; sentAt: number; response?: Response }[];
  /** Whether a client stopped retrying without a final response. */
  hasTimedOut: boolean;
  /** When a fault disconnected its clients. */
  disconnectTimes: number[];
}

const ISOLATION_LEVELS = ["read committed", "repeatable read", "serializable"];
const THROW_POINTS = ["before commit", "after commit"] as const;

/** The orders for one key. Every tenth key is sent in two scopes, with the same body. */
export function createOrders(index: number, mode: Mode, random: Random): Order[] {
  const quantile = random.next();
  const isSlow = quantile < 0.05;
  const maxDurationMs = isSlow ? 3 * LEASE_MS : quantile < 0.2 ? LEASE_MS / 4 : 10;
  const work = createWork(random.nextInteger(0, maxDurationMs), mode, random);
  const hasDuplicate = isSlow || random.next() < 0.1;
  const duplicateDelayMs = hasDuplicate ? random.nextInteger(0, work.durationMs + 1) : undefined;
  const scopes = index % 10 === 0 ? ["ada", "bob"] : ["ada"];
  return scopes.map((scope) =>
    toOrder({ mode, scope, key: `key-${index}`, work, duplicateDelayMs })
  );
}

/** A slow order with a duplicate, for the server on which a fault is about to be injected. */
export function createTargetedOrder(
  faultIndex: number,
  mode: Mode,
  targetPort: number,
  random: Random,
): Order {
  const work = createWork(random.nextInteger(LEASE_MS, 3 * LEASE_MS), mode, random);
  const key = `fault-${faultIndex}-${mode}`;
  return toOrder({ mode, scope: "ada", key, work, targetPort, duplicateDelayMs: LEASE_MS / 2 });
}

export function parseResponse(status: number, body: ResponseBody): Omit<Response, "at"> {
  const { requestName, stepValues, code } = body;
  if (status === 201) return { kind: "success", value: String(requestName), stepValues };
  return { kind: code === "thrown" ? "error" : "rejection", value: code ?? `status ${status}` };
}

function toOrder(plan: Omit<Order, "requests" | "hasTimedOut" | "disconnectTimes">): Order {
  return { ...plan, requests: [], hasTimedOut: false, disconnectTimes: [] };
}

function createWork(durationMs: number, mode: Mode, random: Random): Work {
  return {
    durationMs,
    isolationLevel: random.pick(ISOLATION_LEVELS),
    // Most of these indexes are out of range, so most handlers do not throw.
    throws: THROW_POINTS[random.nextInteger(0, mode === "steps" ? 20 : 50)],
    step: random.pick(STEP_NAMES),
    usesSignal: random.next() < 0.3,
  };
}
