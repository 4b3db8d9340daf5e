// A checkout's unit tests, as a user would write them with no database.

import assert from "node:assert/strict";
import { test } from "node:test";
import { drain, operationOf, withIdempotency } from "../../mod.ts";
import { SimulatedCrash, storeContract, TestStore } from "../../testing/mod.ts";
import { createRequestInit, readText, REPLAYED } from "../support/http.ts";

function createCheckout(handler) {
  const store = new TestStore();
  const effects = { orders: [], chargeIds: [], receipts: 0, errorCodes: [], events: [] };
  async function runCheckoutSteps({ step }) {
    const order = await store.transaction((transaction) =>
      step("order", transaction, ({ attempt }) => {
        transaction.onCommit(() => effects.orders.push(attempt));
        return attempt;
      })
    );
    await step("charge", ({ id }) => void effects.chargeIds.push(id));
    await step("receipt", () => effects.receipts++, { onAbandoned: "refuse" })
      .catch((error) => effects.errorCodes.push(error.code));
    return Response.json(order, { status: 201 });
  }
  const wrapped = withIdempotency(
    (request) => (handler ?? runCheckoutSteps)(operationOf(request), store, effects),
    { store, scope: () => "ada", onEvent: ({ outcome }) => effects.events.push(outcome) },
  );
  return {
    store,
    effects,
    post: () => wrapped(new Request("http://localhost/checkout", createRequestInit())),
  };
}

const CRASHES = [
  ["order", "before", { orders: [2], charges: 1, receipts: 1, errorCodes: [] }],
  ["order", "after", { orders: [2], charges: 1, receipts: 1, errorCodes: [] }],
  ["charge", "before", { orders: [1], charges: 1, receipts: 1, errorCodes: [] }],
  ["charge", "after", { orders: [1], charges: 2, receipts: 1, errorCodes: [] }],
  ["receipt", "before", { orders: [1], charges: 1, receipts: 0, errorCodes: ["outcome_unknown"] }],
  ["receipt", "after", { orders: [1], charges: 1, receipts: 1, errorCodes: ["outcome_unknown"] }],
];

for (const [name, point, expected] of CRASHES) {
  test(`after a crash ${point} the work of "${name}", the next retry finishes`, async () => {
    const { store, effects, post } = createCheckout();
    store.crashAt(name, point);
    await assert.rejects(post(), SimulatedCrash);
    assert.deepEqual(effects.errorCodes, [], "the crashed handler caught an error");
    assert.equal(await drain(store, { timeoutMs: 0 }), true);

    assert.equal(await readText(post()), String(expected.orders[0]));
    await readText(post(), REPLAYED);
    const { orders, chargeIds, receipts, errorCodes } = effects;
    assert.deepEqual({ orders, charges: chargeIds.length, receipts, errorCodes }, expected);
    assert.equal(new Set(chargeIds).size, 1);
    assert.ok(!effects.events.includes("lease_lost"));
  });
}

test("atomically commits with the transaction, and rolls back with it", async () => {
  const { effects, post } = createCheckout(({ atomically, attempt }, store, effects) =>
    store.transaction(async (transaction) => {
      const response = await atomically(transaction, () => {
        transaction.onCommit(() => effects.orders.push(attempt));
        return new Response(attempt, { status: attempt === 2 ? 429 : 201 });
      });
      if (attempt === 1) throw new Error("roll back");
      return response;
    })
  );
  await assert.rejects(post(), /roll back/);
  assert.equal((await post()).status, 429);
  assert.equal(await readText(post()), await readText(post(), REPLAYED));
  assert.deepEqual(effects.orders, [3]);
});

test("TestStore meets the store contract", async () => {
  await Promise.all(storeContract(new TestStore()).map(({ run }) => run()));
});

test("crashAt rejects an unknown point", () => {
  assert.throws(() => new TestStore().crashAt("charge", "during"), /"point"/);
});

test("an unused crash point rejects the request that reaches the outcome", async () => {
  const { store, post } = createCheckout();
  store.crashAt("chrage");
  await assert.rejects(post(), /crashAt\("chrage"\) is unused/);
});

test("an unused crash point throws when the store is disposed", () => {
  assert.throws(() => {
    using store = new TestStore();
    store.crashAt("charge");
  }, /crashAt\("charge"\) is unused/);
});
