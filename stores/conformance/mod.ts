// The store contract as tests, for any test runner.

import type { Store } from "../types.ts";
import { Fixture } from "./fixture.ts";
import { AMEND_RULES, RESUMABLE_RULES } from "./resumable_rules.ts";
import { RULES } from "./rules.ts";

/** One rule of the contract. */
export interface ContractTest {
  /** The text of the rule. */
  readonly name: string;
  /** Rejects, with a message that names the rule, if the store violates it. */
  readonly run: () => Promise<void>;
}

/**
 * The tests of the {@linkcode Store} contract. They use random ids, and their records expire within
 * a few minutes. They call `purge`, which deletes any expired record. A store that has
 * `checkpoint` is also tested for grace periods, bound keys, journals and labels, and one that has
 * `amend` for erasure.
 *
 * @example
 * ```ts
 * import { MemoryStore } from "@oncekey/idempotency";
 * import { storeContract } from "@oncekey/idempotency/testing";
 *
 * for (const { name, run } of storeContract(new MemoryStore())) {
 *   await run(); // or, in a test file: test(name, run)
 *   console.log(`ok: ${name}`);
 * }
 * ```
 *
 * @param store The store under test.
 * @param others More stores on the same data, each with its own connection. The races are then run
 * across all of them, which detects a store that is atomic only within one instance.
 */
export function storeContract(store: Store, ...others: Store[]): ContractTest[] {
  const rules = { ...RULES, ...store.checkpoint && RESUMABLE_RULES, ...store.amend && AMEND_RULES };
  return Object.entries(rules).map(([name, rule]) => ({
    name,
    async run(): Promise<void> {
      try {
        await rule(new Fixture([store, ...others]));
      } catch (cause) {
        const { message } = cause as Error;
        throw new Error(`The store violates the rule "${name}": ${message}`, { cause });
      }
    },
  }));
}
