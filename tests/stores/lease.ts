import type { Claim, Lease } from "../../stores/types.ts";
import { createClaim } from "./helpers.ts";

/** The lease that the first claim on a new id is granted. */
export function createLease(overrides?: Partial<Claim>): Lease {
  return { ...createClaim(overrides), attempt: 1 };
}
