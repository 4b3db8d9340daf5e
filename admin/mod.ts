/**
 * Functions for operators: list records, record the result of an operation whose outcome is unknown,
 * and erase a customer's data. Each is safe to run during live traffic.
 *
 * @example
 * ```ts
 * import { MemoryStore } from "@oncekey/idempotency";
 * import { erase, list, settle } from "@oncekey/idempotency/admin";
 *
 * const store = new MemoryStore();
 * for await (const { id, labels } of list(store, { outcome: ["abandoned", "unknown"] })) {
 *   // First check your own data for the operation's effects.
 *   await settle(store, id, Response.json({ tenant: labels.tenant }, { status: 201 }));
 * }
 * await erase(store, { labels: { tenant: "acme" } });
 * ```
 *
 * @module
 */

export { erase, type EraseFailure, type EraseOptions, type EraseReport } from "./erase.ts";
export { list, type ListOptions, type ListProgress } from "./list.ts";
export { settle, SettleError, type SettleErrorCode, type SettleOptions } from "./settle.ts";
export type { Outcome, RecordSummary } from "./summary.ts";
