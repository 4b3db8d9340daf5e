// The kinds of fault that a campaign injects, how often, and for how long.

import type { Interval } from "../invariants/history.ts";
import type { StoreKind } from "./processes.ts";
import type { Random } from "./random.ts";
import { LEASE_MS } from "./settings.ts";

/** These make the store unavailable to every server. All but a restart last longer than a lease. */
const OUTAGES = ["store restart", "store down", "store frozen", "store black-holed"] as const;

const COMMON_FAULTS = [
  ...["kill", "kill", "kill", "kill", "pause", "pause", "pause", "pause", "pause"],
  ...["reset", "reset", "delay", "delay", "black hole", "black hole"],
  ...["client disconnect", "client disconnect", "client disconnect"],
  ...OUTAGES,
] as const;

export type FaultKind = typeof COMMON_FAULTS[number] | "full pool";

/** A campaign injects these in random order and then repeats, so even a short one has every kind. */
export const FAULT_CYCLES: Record<StoreKind, FaultKind[]> = {
  redis: [...COMMON_FAULTS, "reset", "delay"],
  postgres: [...COMMON_FAULTS, "full pool", "full pool"],
  mysql: [...COMMON_FAULTS, "full pool", "full pool"],
};

/** These affect the connections between one server and the store. */
export const NETWORK_FAULTS: FaultKind[] = ["reset", "delay", "black hole"];

export interface Fault extends Interval {
  kind: FaultKind;
  /** The affected process, if the fault affects only one server. */
  pid?: number;
  /** After a black hole: when the server closed the last connection that the fault had left dead. */
  deadConnectionsUntil?: number;
}

export function isOutage(kind: FaultKind): boolean {
  return OUTAGES.some((outage) => outage === kind);
}

export function chooseDurationMs(kind: FaultKind, random: Random): number {
  if (kind === "store restart") return 0;
  if (isOutage(kind)) return random.nextInteger(1.1 * LEASE_MS, 2 * LEASE_MS);
  // A full pool always outlasts a lease and its grace period, and a pause usually does.
  if (kind === "full pool") return random.nextInteger(2 * LEASE_MS, 3 * LEASE_MS);
  if (kind === "pause") return random.nextInteger(LEASE_MS, 3 * LEASE_MS);
  return random.nextInteger(LEASE_MS / 2, 3 * LEASE_MS);
}
