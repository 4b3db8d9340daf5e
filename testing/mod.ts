/**
 * For any test runner: `TestStore`, to test a handler without a database, and `storeContract`, to test
 * a custom store.
 *
 * @example
 * ```ts
 * import { once } from "@oncekey/idempotency/once";
 * import { SimulatedCrash, TestStore } from "@oncekey/idempotency/testing";
 * import assert from "node:assert";
 *
 * const store = new TestStore();
 * const chargeIds: string[] = [];
 * const pay = once(
 *   (operation) => operation.step("charge", ({ id }) => chargeIds.push(id)),
 *   { store, name: "pay", key: () => "order-1" },
 * );
 *
 * store.crashAt("charge");
 * await assert.rejects(pay(), SimulatedCrash);
 * await pay();
 * assert.equal(chargeIds[0], chargeIds[1]);
 * ```
 *
 * @module
 */

export type { CrashPoint } from "../protocol/steps/crash_plan.ts";
export { type ContractTest, storeContract } from "../stores/conformance/mod.ts";
export { SimulatedCrash, TestStore } from "./test_store.ts";
export type { TestTransaction } from "./test_transaction.ts";
