// Drizzle: a step writes the order exactly once, a step charges for it, and the last
// transaction commits together with the recorded response.
//
//   DATABASE_URL=postgres://… deno run --allow-net --allow-env examples/drizzle.ts   (or with bun)
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import process from "node:process";
import { operationOf, withIdempotency } from "@oncekey/idempotency";
import { fromPg, type PostgresQuery, PostgresStore } from "@oncekey/idempotency/postgres";
import { eq, type SQL, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { pgSchema, serial, text } from "drizzle-orm/pg-core";
import pg from "pg";
import { authenticate } from "./support/auth.ts";
import { listen } from "./support/serve.ts";
import { chargeCard, checkStock, createOrdersTable, toErrorResponse } from "./support/shop.ts";

const schema = process.env.SCHEMA ?? "shop";
const orders = pgSchema(schema).table("orders", {
  id: serial().primaryKey(),
  item: text(),
  charge: text(),
});

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
// Without these listeners, a connection that Postgres closes would crash the process.
pool.on("error", console.error).on("connect", (client) => client.on("error", console.error));
const db = drizzle(pool);
// The store opens dedicated connections with the pool's options, so a full pool delays no renewal.
const store = new PostgresStore(fromPg(pool), { schema });
await store.ready();
await createOrdersTable(pool, schema);

/** Runs the store's statements in a Drizzle transaction, with each `$n` as a bound parameter. */
function fromDrizzle(tx: { execute(query: SQL): Promise<{ rows: object[] }> }): PostgresQuery {
  return async (text, params) => {
    const parts = text.split(/\$(\d+)/).map((part, index) =>
      index % 2 ? sql`${params[Number(part) - 1]}` : sql.raw(part)
    );
    return (await tx.execute(sql.join(parts))).rows;
  };
}

async function checkOut(request: Request): Promise<Response> {
  const operation = operationOf(request)!;
  const { item } = await request.json() as { item: string };
  const order = await db.transaction((tx) =>
    operation.step("order", store.within(fromDrizzle(tx)), async () => {
      const order = (await tx.insert(orders).values({ item }).returning())[0]!;
      // A throw rolls the order back.
      checkStock(item);
      return order;
    })
  );
  const chargeId = await operation.step("charge", (step) => chargeCard(item, step));
  return await db.transaction((tx) =>
    operation.atomically(store.within(fromDrizzle(tx)), async () => {
      await tx.update(orders).set({ charge: chargeId }).where(eq(orders.id, order.id));
      return Response.json({ ...order, charge: chargeId }, { status: 201 });
    })
  );
}

listen(withIdempotency((request) => checkOut(request).catch(toErrorResponse), {
  store,
  scope: authenticate,
  // All effects are in steps, so a throw before the first step had no effect.
  retryable: (outcome) => outcome instanceof Error ? true : undefined,
}));
