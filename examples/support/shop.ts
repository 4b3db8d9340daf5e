// The code that the ORM examples share.

import pg from "pg";

class OutOfStockError extends Error {}
class ProviderError extends Error {}

/** A stub of the application's migrations. */
export async function createOrdersTable(pool: pg.Pool, schema: string): Promise<void> {
  await pool.query(
    `create table if not exists ${pg.escapeIdentifier(schema)}.orders
       (id serial primary key, item text not null, charge text)`,
  );
}

export function checkStock(item: string): void {
  if (item === "unicorn") throw new OutOfStockError("Out of stock");
}

/** A stub of a provider whose idempotency key is the step's id. "flaky" fails on attempt 1. */
export function chargeCard(item: string, { id, attempt }: { id: string; attempt: number }): string {
  if (item === "flaky" && attempt === 1) throw new ProviderError("The provider is down");
  return `ch_${id}`;
}

/** Once a step has begun, a 5xx is not recorded: the retry resumes. */
export function toErrorResponse(error: unknown): Response {
  if (error instanceof OutOfStockError) {
    return Response.json({ error: error.message }, { status: 400 });
  }
  if (error instanceof ProviderError) {
    return Response.json({ error: error.message }, { status: 502 });
  }
  throw error;
}
