import assert from "node:assert/strict";
import { after, test } from "node:test";
import { sql } from "../../support/stores.ts";
import { startExample } from "../run_example.ts";
import { createEnvironment, postCart } from "./environment.ts";

const CART = { product: "book", card: "tok_visa", email: "alice@example.com" };

const environment = await createEnvironment();
after(() => environment.close());

test("checkout.ts records a payment, a declined card and a bad cart, and shuts down", async () => {
  const variables = {
    DATABASE_URL: environment.databaseUrl,
    PROVIDER_URL: environment.providerUrl,
  };
  await using service = await startExample("checkout.ts", variables);
  const carts = [
    [201, CART],
    [402, { ...CART, card: "tok_declined" }],
    [400, { ...CART, product: "unicorn" }],
    [400, null],
  ];
  for (const [index, [status, cart]] of carts.entries()) {
    const first = await postCart(service.url, `cart-${index}`, cart);
    assert.deepEqual([first.status, first.replayed], [status, false]);
    assert.deepEqual(await postCart(service.url, `cart-${index}`, cart), {
      ...first,
      replayed: true,
    });
  }

  const { charges, receipts } = environment.provider;
  assert.deepEqual(charges.map(({ status }) => status), ["succeeded", "declined"]);
  assert.deepEqual(receipts, [{ to: CART.email, order: 1, amount: 1900 }]);
  assert.deepEqual(await sql("select * from payments", [], environment.databaseUrl), [
    { order_id: 1, charge_id: charges[0].id, amount: 1900 },
  ]);
  assert.equal((await service.stop()).code, 0);
});

test("the fake provider compares the parameters under a reused key", async () => {
  await using provider = await startExample("checkout_provider.ts");
  async function postCharge(key, amount) {
    const response = await fetch(`${provider.url}charges`, {
      method: "POST",
      headers: { "Idempotency-Key": key },
      body: JSON.stringify({ order: 1, card: "tok_visa", amount }),
    });
    return { status: response.status, body: await response.json() };
  }
  const first = await postCharge("a", 100);
  assert.deepEqual(await postCharge("a", 100), first);
  assert.notEqual((await postCharge("b", 100)).body.id, first.body.id);
  const changed = await postCharge("a", 200);
  assert.deepEqual([changed.status, changed.body.error.type], [400, "idempotency_error"]);
});
