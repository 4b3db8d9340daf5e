import { DatabaseSync } from "node:sqlite";
import { sql } from "../support/stores.ts";

/** Runs SQL directly on the SQLite or Postgres database of a namespace. */
export async function executeSql({ url }, statements) {
  if (!url.startsWith("sqlite:")) return await sql(statements);
  const database = new DatabaseSync(url.slice("sqlite:".length));
  database.exec(statements);
  database.close();
}
