// The options of the servers in a chaos campaign, and how precisely their events are observed.

import { HARMFUL_DELAY_PER_LEASE } from "../invariants/allowed_reasons.ts";
import type { Tolerance } from "../invariants/context.ts";

export const LEASE_MS = 1000;
export const STORE_TIMEOUT_MS = LEASE_MS / 2;
/** A call or a stall of at least this duration may cost an owner its lease. */
export const HARMFUL_DELAY_MS = LEASE_MS * HARMFUL_DELAY_PER_LEASE;

/** Neither `retentionMs` nor `maxRunMs` passes during a campaign. */
export const DURATIONS = {
  leaseMs: LEASE_MS,
  storeTimeoutMs: STORE_TIMEOUT_MS,
  retentionMs: 24 * 3_600_000,
  maxRunMs: 3_600_000,
};

export const TOLERANCE: Tolerance = {
  // The stores and the event log round their timestamps.
  clockMs: 2,
  observationMs: LEASE_MS / 10,
  reliableReplyMs: HARMFUL_DELAY_MS,
  suspensionMs: HARMFUL_DELAY_MS,
};
