// A custom query function for an ORM, as in examples/drizzle.ts. Here it also runs the migration.

import { test } from "node:test";
import { sql } from "drizzle-orm";
import { drizzle, type NodePgDatabase } from "drizzle-orm/node-postgres";
import type { PostgresQuery } from "../../../stores/postgres/mod.ts";
import { POSTGRES_URL } from "../../support/stores.ts";
import { checkPostgresContract } from "./checks.ts";
import { type PostgresDriver, type Transact, wrapConnection } from "./driver.ts";

function fromDrizzle(db: Pick<NodePgDatabase, "execute">): PostgresQuery {
  return async (text, params) => {
    const parts = text.split(/\$(\d+)/)
      .map((part, index) => index % 2 ? sql.param(params[Number(part) - 1]) : sql.raw(part));
    return (await db.execute(sql.join(parts))).rows;
  };
}

const driver: PostgresDriver = {
  name: "Drizzle",
  adapter: "fromDrizzle",
  connect(url) {
    const db = drizzle(url);
    const transaction: Transact = (isolationLevel, work) =>
      db.transaction((tx) => work(fromDrizzle(tx), tx), { isolationLevel });
    const connection = wrapConnection(db, () => db.$client.end());
    return Promise.resolve({ ...connection, query: fromDrizzle(db), transaction });
  },
};

test("the contract holds through an ORM", () => checkPostgresContract(driver, POSTGRES_URL));
