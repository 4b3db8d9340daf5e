import { addAbortListener } from "node:events";
import type { Query } from "./connection.ts";

/** Whether a `Bun.SQL` or postgres.js object is a pool, not a transaction or reserved connection. */
export function isSqlPool(sql: object): boolean {
  return "reserve" in sql && !("release" in sql) && !("savepoint" in sql);
}

/** Opens a connection with the options of `pool`, a `Bun.SQL` instance, in an instance of its own. */
export async function connectBunSql<Client>(
  pool: object,
  adapt: (client: Client) => Query,
  signal: AbortSignal,
): Promise<Query> {
  const options = { ...Reflect.get(pool, "options"), max: 1 };
  const sql = new (Reflect.get(globalThis, "Bun").SQL)(options);
  // `options` is already parsed. Parsing it again drops the session settings.
  Object.assign(sql.options, options);
  addAbortListener(signal, () => sql.close({ timeout: 0 }).catch(() => {}));
  // A reserved connection fails once it is closed, where the instance would start another session.
  return adapt(await sql.reserve() as Client);
}
