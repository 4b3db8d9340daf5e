// A checkout on Postgres: it writes an order, charges a card, writes the payment and sends a receipt.
// If it is killed at any point, the client's retry resumes it, in this process or another.
//
//   PORT=8001 deno run --allow-net --allow-env examples/checkout_provider.ts &
//   DATABASE_URL=postgres://… PROVIDER_URL=http://127.0.0.1:8001 \
//     deno run --allow-net --allow-env examples/checkout.ts                       (or with bun)
//   curl -i http://127.0.0.1:8000/checkout -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: cart-1" \
//     --json '{"product":"book","card":"tok_visa","email":"alice@example.com"}'

import process from "node:process";
import {
  drain,
  IdempotencyError,
  type IdempotencyOptions,
  type OpenTransaction,
  type Operation,
  operationOf,
  type Step,
  withIdempotency,
} from "@oncekey/idempotency";
import { fromPostgresJs, PostgresStore } from "@oncekey/idempotency/postgres";
import postgres from "postgres";
import { authenticate } from "./support/auth.ts";
import { type Handler, listen } from "./support/serve.ts";
import type { Charge } from "./checkout_provider.ts";

const PROVIDER_TIMEOUT_MS = 20_000;

export interface Shop {
  sql: postgres.Sql;
  store: PostgresStore;
  providerUrl: string;
}

interface Cart {
  product: string;
  card: string;
  email: string;
}

interface Order {
  id: number;
  /** In cents. */
  amount: number;
}

/** Code outside the steps runs in every attempt, so it has no effects and reads nothing that changes. */
export async function checkOut(
  { sql, store, providerUrl }: Shop,
  request: Request,
  operation: Operation,
): Promise<Response> {
  const cart = await readCart(request);
  if (!cart) return respondWithError(400, "Send a product, a card and an email");

  const transaction: OpenTransaction<postgres.TransactionSql> = (run) =>
    sql.begin((tx) => run(store.within(fromPostgresJs(tx)), tx));

  // Exactly once. It also fixes the price: the provider rejects a retry with another amount.
  const order = await operation.step("order", async ({ tx }) => {
    const [order] = await tx<Order[]>`
      insert into orders (customer, product, amount)
      select ${authenticate(request)!}, name, price from products where name = ${cart.product}
      returning id, amount`;
    return order;
  }, { transaction });
  if (!order) return respondWithError(400, "There is no such product");

  // If this is interrupted, it runs again with the same id, by which the provider deduplicates it.
  const charge = await operation.step(
    "charge",
    (step) => chargeCard(providerUrl, order, cart.card, step),
  );
  if (charge.status === "declined") return respondWithError(402, "The card was declined");

  await operation.step("payment", async ({ tx }) => {
    await tx`
      insert into payments (order_id, charge_id, amount)
      values (${order.id}, ${charge.id}, ${charge.amount})`;
  }, { transaction });

  // At most once, as the mail service has no idempotency keys. Its failure does not fail the order.
  await operation.step(
    "receipt",
    ({ signal }) => sendReceipt(providerUrl, order, cart.email, signal),
    { onAbandoned: "refuse" },
  ).catch((error) => {
    // After an error such as lease_lost, the step may not have started, so the retry can still run it.
    if (error instanceof IdempotencyError && error.code !== "outcome_unknown") throw error;
    console.error(`Order ${order.id} may have no receipt: ${error}`);
  });

  const paid = { order: order.id, charge: charge.id, amount: charge.amount };
  return Response.json(paid, { status: 201 });
}

async function readCart(request: Request): Promise<Cart | undefined> {
  const json = await request.json().catch(() => null) as Partial<Cart> | null;
  const fields = [json?.product, json?.card, json?.email];
  return fields.every((field) => typeof field === "string") ? json as Cart : undefined;
}

function respondWithError(status: number, error: string): Response {
  return Response.json({ error }, { status });
}

/** Returns the charge, even a declined one. Throws if its result is unknown. */
async function chargeCard(
  providerUrl: string,
  order: Order,
  card: string,
  { id, signal }: Step,
): Promise<Charge> {
  const response = await fetch(new URL("/charges", providerUrl), {
    method: "POST",
    headers: { "Content-Type": "application/json", "Idempotency-Key": id },
    body: JSON.stringify({ order: order.id, card, amount: order.amount }),
    signal: withTimeout(signal),
  });
  if (response.ok || response.status === 402) return await response.json() as Charge;
  throw new Error(`The provider responded with ${response.status} ${await response.text()}`);
}

async function sendReceipt(
  providerUrl: string,
  order: Order,
  to: string,
  signal: AbortSignal,
): Promise<void> {
  const response = await fetch(new URL("/receipts", providerUrl), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ to, order: order.id, amount: order.amount }),
    signal: withTimeout(signal),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`The mail service responded with ${response.status} ${text}`);
}

/** The lease is renewed for as long as a call hangs, so each call needs its own timeout. */
function withTimeout(signal: AbortSignal): AbortSignal {
  return AbortSignal.any([signal, AbortSignal.timeout(PROVIDER_TIMEOUT_MS)]);
}

/** Protects a handler whose effects are all in steps, and asks the client to retry when it throws. */
export function protectHandler(handler: Handler, options: IdempotencyOptions): Handler {
  const protectedHandler = withIdempotency(handler, {
    ...options,
    // A throw before the first step had no effect.
    retryable: (outcome) => outcome instanceof Error ? true : undefined,
  });
  return async (request) => {
    try {
      return await protectedHandler(request);
    } catch (error) {
      console.error(`A checkout failed, and needs a retry: ${error}`);
      const headers = { "Retry-After": "1" };
      return Response.json({ error: "Retry with the same key" }, { status: 503, headers });
    }
  };
}

/** The store shares the shop's database, so that a step can commit with the shop's own rows. */
export async function openShop(databaseUrl: string, providerUrl: string): Promise<Shop> {
  const sql = postgres(databaseUrl, { onnotice() {} });
  const store = new PostgresStore(fromPostgresJs(sql));
  await store.ready();
  return { sql, store, providerUrl };
}

/** A stub of the application's migrations. */
export async function createTables(sql: postgres.Sql): Promise<void> {
  await sql`create table if not exists products (name text primary key, price integer not null)`;
  await sql`insert into products values ('book', 1900) on conflict do nothing`;
  await sql`
    create table if not exists orders (
      id serial primary key, customer text not null, product text not null, amount integer not null
    )`;
  await sql`
    create table if not exists payments (
      order_id integer not null references orders, charge_id text not null, amount integer not null
    )`;
}

async function main(): Promise<void> {
  const { DATABASE_URL, PROVIDER_URL } = process.env;
  if (!DATABASE_URL || !PROVIDER_URL) throw new Error("Set DATABASE_URL and PROVIDER_URL");
  const shop = await openShop(DATABASE_URL, PROVIDER_URL);
  await createTables(shop.sql);

  const handleCheckout = protectHandler(
    (request) => checkOut(shop, request, operationOf(request)!),
    { store: shop.store, scope: authenticate },
  );
  const server = listen((request) => {
    const isCheckout = request.method === "POST" && new URL(request.url).pathname === "/checkout";
    return isCheckout ? handleCheckout(request) : new Response(null, { status: 404 });
  });

  async function shutDown(): Promise<void> {
    await server.stop();
    const drained = await drain(shop.store);
    await shop.sql.end();
    process.exit(drained ? 0 : 1);
  }
  process.once("SIGINT", shutDown).once("SIGTERM", shutDown);
}

if (import.meta.main) await main();
