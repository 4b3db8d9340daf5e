// `storeContract` must fail on defective stores, and pass on the documented custom store.

import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { describe, test } from "node:test";
import { SqlStore } from "../../examples/custom_store.ts";
import { type Draft, type Expected, type Lease, MemoryStore, type Store } from "../../mod.ts";
import { storeContract } from "../../stores/conformance/mod.ts";
import { checkContract } from "./helpers.ts";
import { createTemporaryDatabase } from "./sqlite/database.ts";

/** Compares a record that it has read, and later overwrites the current one unconditionally. */
class NonAtomicStore extends MemoryStore {
  protected override async swap(id: string, expected: Expected | undefined, draft: Draft) {
    const read = await this.inspect(id);
    const matches = read && expected
      ? read.state === expected.state && read.owner === expected.owner
      : read === expected;
    if (!matches) return read;
    let record = await super.swap(id, expected, draft);
    while (record !== draft) record = await super.swap(id, record, draft);
    return record;
  }
}

class UnfencedStore extends MemoryStore {
  override async complete(lease: Lease, result: string): Promise<boolean> {
    const { owner = lease.owner } = await this.inspect(lease.id) ?? {};
    return await super.complete({ ...lease, owner }, result);
  }
}

class NonExpiringStore extends MemoryStore {
  protected override swap(id: string, expected: Expected | undefined, draft: Draft) {
    return super.swap(id, expected, Object.assign(draft, { retentionMs: 2 ** 40 }));
  }
}

class RenewalIgnoringStore extends MemoryStore {
  protected override async swap(id: string, expected: Expected | undefined, draft: Draft) {
    const { marks } = await this.inspect(id) ?? {};
    return await super.swap(id, expected && { ...expected, lapsed: false, marks }, draft);
  }
}

/** Returns the error messages of the rules that `store` violates, one on each line. */
async function findViolations(store: Store): Promise<string> {
  const runs = storeContract(store).map(({ run }) =>
    run().then(() => "", (error) => `${error.message}\n`)
  );
  return (await Promise.all(runs)).join("");
}

describe("storeContract names the rules that are violated by", () => {
  test("a store that reads and then writes", async () => {
    const text = await findViolations(new NonAtomicStore());
    assert.match(text, /rule "atomicity: of concurrent claims on an absent.*expected 1, got \d+/);
    assert.match(text, /rule "atomicity: of concurrent claims on an expired lease/);
    assert.doesNotMatch(text, /rule "(reserve|complete|fencing|forget)/);
  });

  test("a store that ignores the owner", async () => {
    const text = await findViolations(new UnfencedStore());
    assert.match(
      text,
      /rule "fencing: an owner that was taken over.*complete: expected false, got true/,
    );
    assert.doesNotMatch(text, /rule "(reserve|expiry)/);
  });

  test("a store that never expires", async () => {
    const text = await findViolations(new NonExpiringStore());
    assert.match(text, /rule "expiry: a finished record is absent after its retention"/);
    assert.match(text, /rule "expiry: a running record is absent/);
    assert.doesNotMatch(text, /rule "(atomicity|fencing)/);
  });

  test("a store that takes over a lease that was renewed meanwhile", async () => {
    const text = await findViolations(new RenewalIgnoringStore());
    assert.match(text, /rule "atomicity: a renewal and a takeover never both succeed"/);
  });
});

test("the store in examples/custom_store.ts satisfies the contract", async () => {
  await using database = createTemporaryDatabase();
  using stack = new DisposableStack();
  const createStore = (): Store => {
    const connection = new DatabaseSync(database.path);
    stack.defer(() => connection.close());
    connection.exec("pragma synchronous = off");
    return new SqlStore(connection);
  };
  await checkContract(createStore(), createStore());
});
