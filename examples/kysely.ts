// Kysely: a step writes the order exactly once, a step charges for it, and the last
// transaction commits together with the recorded response.
//
//   DATABASE_URL=postgres://… deno run --allow-net --allow-env examples/kysely.ts   (or with bun)
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import process from "node:process";
import { operationOf, withIdempotency } from "@oncekey/idempotency";
import { fromPg, type PostgresQuery, PostgresStore } from "@oncekey/idempotency/postgres";
import { CompiledQuery, type Generated, Kysely, PostgresDialect, type Transaction } from "kysely";
import pg from "pg";
import { authenticate } from "./support/auth.ts";
import { listen } from "./support/serve.ts";
import { chargeCard, checkStock, createOrdersTable, toErrorResponse } from "./support/shop.ts";

interface Tables {
  orders: { id: Generated<number>; item: string; charge: string | null };
}

const schema = process.env.SCHEMA ?? "shop";
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
// Without these listeners, a connection that Postgres closes would crash the process.
pool.on("error", console.error).on("connect", (client) => client.on("error", console.error));
const db = new Kysely<Tables>({ dialect: new PostgresDialect({ pool }) }).withSchema(schema);
// The store opens dedicated connections with the pool's options, so a full pool delays no renewal.
const store = new PostgresStore(fromPg(pool), { schema });
await store.ready();
await createOrdersTable(pool, schema);

/** Runs the store's statements in a Kysely transaction. */
function fromKysely(tx: Transaction<Tables>): PostgresQuery {
  return async (text, params) =>
    (await tx.executeQuery<object>(CompiledQuery.raw(text, params))).rows;
}

async function checkOut(request: Request): Promise<Response> {
  const operation = operationOf(request)!;
  const { item } = await request.json() as { item: string };
  const order = await db.transaction().execute((tx) =>
    operation.step("order", store.within(fromKysely(tx)), async () => {
      const order = await tx.insertInto("orders").values({ item }).returningAll()
        .executeTakeFirstOrThrow();
      // A throw rolls the order back.
      checkStock(item);
      return order;
    })
  );
  const chargeId = await operation.step("charge", (step) => chargeCard(item, step));
  return await db.transaction().execute((tx) =>
    operation.atomically(store.within(fromKysely(tx)), async () => {
      await tx.updateTable("orders").set({ charge: chargeId }).where("id", "=", order.id).execute();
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
