// The hook through which `TestStore` simulates a process crash around a step's work.

import type { Lease, Store } from "../../stores/types.ts";

/** Just before a step's work, or just after it and before its value is stored. */
export type CrashPoint = "before" | "after";

interface CrashPlan {
  /** Resolves with the error to end the request with, if it is to crash at `point`. */
  crashIfPlanned(lease: Lease, step: string, point: CrashPoint): Promise<Error | undefined>;
  /** Called before an operation with steps gets its outcome. */
  throwIfUnused(): void;
}

export const crashPlans: WeakMap<Store, CrashPlan> = new WeakMap();
