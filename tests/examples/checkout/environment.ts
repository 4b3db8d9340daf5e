// The checkout's test environment: a database, the provider, service processes and purchases.

import assert from "node:assert/strict";
import { serve } from "../../../examples/support/serve.ts";
import { createTables, openShop } from "../../../examples/checkout.ts";
import { Provider } from "../../../examples/checkout_provider.ts";
import { startScript } from "../../support/child.ts";
import { waitUntil } from "../../support/http.ts";
import { createUniqueName, POSTGRES_URL, sql } from "../../support/stores.ts";

export const STEPS = ["order", "charge", "payment", "receipt"];
/** "After" a transactional step is before its commit, and "before" the next step is after that. */
export const POINTS = STEPS.flatMap((step) =>
  ["before", "at the start of", "at the end of", "after"].map((when) => `${when} ${step}`)
);

export const TIMEOUT_MS = 60_000;
const PRICE = 1900;

export async function postCart(url, key, cart) {
  const response = await fetch(`${url}checkout`, {
    method: "POST",
    headers: {
      "Authorization": "Bearer alice-token",
      "Content-Type": "application/json",
      "Idempotency-Key": key,
    },
    body: JSON.stringify(cart),
  });
  const replayed = response.headers.has("idempotent-replayed");
  return { status: response.status, replayed, body: await response.json() };
}

/** A client's checkout. Its key is also its product, card and address, which identifies its rows. */
class Purchase {
  key = createUniqueName();
  /** The points that its attempts have reached, in any process. */
  reachedPoints = [];
  #actions = new Map();

  constructor(shop, provider) {
    this.sql = shop.sql;
    this.provider = provider;
  }

  /** The next attempt to reach `point` waits for `action`, and throws if that returns a message. */
  onPoint(point, action) {
    this.#actions.set(point, action);
  }

  async handlePoint(point) {
    this.reachedPoints.push(point);
    const action = this.#actions.get(point);
    this.#actions.delete(point);
    return await action?.();
  }

  countRuns(step) {
    return this.reachedPoints.filter((point) => point === `at the start of ${step}`).length;
  }

  /** One attempt. A broken connection has the status 0. */
  send({ url }) {
    const { key } = this;
    return postCart(url, key, { product: key, card: key, email: key }).catch(() => ({ status: 0 }));
  }

  /** Retries as a client should, and returns the last response. */
  retryUntilFinal(service) {
    return waitUntil(async () => {
      const response = await this.send(service);
      return response.replayed || ![409, 503].includes(response.status) ? response : undefined;
    }, TIMEOUT_MS);
  }

  async raisePrice() {
    await this.sql`update products set price = price + 100 where name = ${this.key}`;
  }

  /** Asserts that `response` describes the only order, charge and payment of this purchase. */
  async assertPaidOnce(response) {
    const { key, sql, provider } = this;
    const trace = this.reachedPoints.join(", ");
    assert.equal(response.status, 201, `${JSON.stringify(response)} after: ${trace}`);
    const { order, charge, amount } = response.body;
    const orders = await sql`select id, amount from orders where product = ${key}`;
    const payments = await sql`select charge_id, amount from payments where order_id = ${order}`;
    const receipts = provider.receipts.filter(({ to }) => to === key);
    assert.deepEqual({
      trace,
      orders: [...orders],
      charges: provider.charges.filter(({ card }) => card === key),
      payments: [...payments],
      receipts,
    }, {
      trace,
      orders: [{ id: order, amount }],
      charges: [{ id: charge, status: "succeeded", order, card: key, amount }],
      payments: [{ charge_id: charge, amount }],
      receipts: receipts.length === 0 ? [] : [{ to: key, order, amount }],
    });
    return { receiptCount: receipts.length, hasFirstPrice: amount === PRICE };
  }
}

/** Creates an empty Postgres database, for an example that uses the default schema. */
export async function createDatabase() {
  const name = createUniqueName();
  await sql(`create database ${name}`);
  return {
    url: Object.assign(new URL(POSTGRES_URL), { pathname: name }).href,
    [Symbol.asyncDispose]: () => sql(`drop database ${name} with (force)`),
  };
}

export async function createEnvironment() {
  const database = await createDatabase();
  // After an outage, postgres.js would otherwise wait for up to 20 seconds to reconnect.
  const databaseUrl = `${database.url}?backoff=0.1`;

  const provider = new Provider();
  const providerServer = serve(provider.fetch);
  const shop = await openShop(databaseUrl, providerServer.url);
  await createTables(shop.sql);

  const purchases = new Map();
  const testServer = serve(async (request) => {
    const { key, point } = await request.json();
    return new Response(await purchases.get(key).handlePoint(point) ?? "");
  });

  async function createPurchase() {
    const purchase = new Purchase(shop, provider);
    purchases.set(purchase.key, purchase);
    await shop.sql`insert into products values (${purchase.key}, ${PRICE})`;
    return purchase;
  }

  async function startService(runtime, settings = {}) {
    const child = startScript(runtime, new URL("service.ts", import.meta.url).href, {
      databaseUrl,
      providerUrl: providerServer.url,
      testUrl: testServer.url,
      ...settings,
    });
    const url = await waitUntil(() => child.getValues("url")[0], TIMEOUT_MS).catch(async () => {
      await child.kill();
      assert.fail(`The service did not start: ${child.stderr()}`);
    });
    return { ...child, url };
  }

  async function close() {
    await Promise.all([providerServer.stop(), testServer.stop(), shop.sql.end()]);
    await database[Symbol.asyncDispose]();
  }

  const providerUrl = providerServer.url;
  return { databaseUrl, provider, providerUrl, createPurchase, startService, close };
}
