// Prisma: a step writes the order exactly once, a step charges for it, and the last
// transaction commits together with the recorded response.
//
//   npx prisma generate --schema examples/prisma/schema.prisma
//   DATABASE_URL=postgres://… deno run -A examples/prisma/server.ts
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import process from "node:process";
import { operationOf, withIdempotency } from "@oncekey/idempotency";
import { fromPg, type PostgresQuery, PostgresStore } from "@oncekey/idempotency/postgres";
import { PrismaPg } from "@prisma/adapter-pg";
import pg from "pg";
import { authenticate } from "../support/auth.ts";
import { listen } from "../support/serve.ts";
import { chargeCard, checkStock, createOrdersTable, toErrorResponse } from "../support/shop.ts";
import { type Prisma, PrismaClient } from "./generated/client.ts";

const schema = process.env.SCHEMA ?? "shop";
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
// Without these listeners, a connection that Postgres closes would crash the process.
pool.on("error", console.error).on("connect", (client) => client.on("error", console.error));
const prisma = new PrismaClient({ adapter: new PrismaPg(pool, { schema }) });
// The store opens dedicated connections with the pool's options, so a full pool delays no renewal.
const store = new PostgresStore(fromPg(pool), { schema });
await store.ready();
await createOrdersTable(pool, schema);

/** Runs the store's statements in a Prisma transaction. Their values are all bound parameters. */
function fromPrisma(tx: Prisma.TransactionClient): PostgresQuery {
  return async (text, params) => await tx.$queryRawUnsafe<object[]>(text, ...params);
}

async function checkOut(request: Request): Promise<Response> {
  const operation = operationOf(request)!;
  const { item } = await request.json() as { item: string };
  const order = await prisma.$transaction((tx) =>
    operation.step("order", store.within(fromPrisma(tx)), async () => {
      const order = await tx.order.create({ data: { item } });
      // A throw rolls the order back.
      checkStock(item);
      return order;
    })
  );
  const chargeId = await operation.step("charge", (step) => chargeCard(item, step));
  return await prisma.$transaction((tx) =>
    operation.atomically(store.within(fromPrisma(tx)), async () => {
      await tx.order.update({ where: { id: order.id }, data: { charge: chargeId } });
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
