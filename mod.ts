/**
 * Idempotency-Key protection for Deno, Bun and Node servers: the handler runs once, and a retry
 * gets the first response. This entry point has no dependency.
 *
 * @example
 * ```ts
 * import { MemoryStore, withIdempotency } from "@oncekey/idempotency";
 * import assert from "node:assert";
 *
 * const handler = withIdempotency(
 *   () => Response.json({ order: crypto.randomUUID() }, { status: 201 }),
 *   { store: new MemoryStore(), scope: () => "user-7" },
 * );
 * const init = { method: "POST", headers: { "Idempotency-Key": "abc" } };
 * const first = await handler(new Request("http://localhost/orders", init));
 * const retry = await handler(new Request("http://localhost/orders", init));
 * assert.equal(await retry.text(), await first.text());
 * ```
 *
 * @module
 */

export { drain } from "./stores/in_flight.ts";
export {
  IdempotencyError,
  type IdempotencyErrorCode,
  type RefusalCode,
} from "./protocol/errors.ts";
export type { Encryption } from "./formats/encryption.ts";
export type { GivenLabels, Labels } from "./formats/labels.ts";
export type { IdempotencyEvent, StepSummary, WrapStep } from "./protocol/events.ts";
export { operationOf } from "./middleware/operation_of.ts";
export type { CallerOptions, HttpOptions, Verdict } from "./http/options.ts";
export type { Problem } from "./http/problem.ts";
export { type IdempotencyOptions, withIdempotency } from "./middleware/with_idempotency.ts";
export { type Identity, idOf } from "./formats/identity.ts";
export type { StoredValue } from "./formats/stored_value.ts";
export type {
  OpenTransaction,
  Operation,
  Step,
  StepOptions,
  TransactionalStepOptions,
} from "./protocol/operation.ts";
export type { SharedOptions } from "./protocol/options.ts";
export type { Sha256 } from "./internal/sha256.ts";
export { StoreError, type StoreErrorCode } from "./stores/errors.ts";
export type { DrainOptions } from "./stores/in_flight.ts";
export { MemoryStore, type MemoryStoreOptions } from "./stores/memory/store.ts";
export type {
  Changes,
  Claim,
  InspectedRecord,
  Lease,
  ListedRecord,
  Store,
  StoredRecord,
  Transaction,
} from "./stores/types.ts";
export type { Draft, Expected } from "./stores/types.ts";
export { ResumableStore, SwapStore } from "./stores/swap_store.ts";
