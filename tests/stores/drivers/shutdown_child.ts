// shutdown_child.ts DRIVER URL SCHEMA: runs one operation, drains, and ends the application's pool.
// The lease is long, so a dedicated connection that kept the process alive would do so for minutes.

import process from "node:process";
import { once } from "../../../middleware/once.ts";
import { drain } from "../../../mod.ts";
import { MysqlStore } from "../../../stores/mysql/mod.ts";
import { PostgresStore } from "../../../stores/postgres/mod.ts";

const [driverName, url, schema] = process.argv.slice(2);

async function listDrivers() {
  if (url.startsWith("mysql")) return (await import("./mysql.ts")).MYSQL_DRIVERS;
  const { POSTGRES_DRIVERS, POSTGRES_JS_3 } = await import("./list.ts");
  return [...POSTGRES_DRIVERS, POSTGRES_JS_3];
}

const driver = (await listDrivers()).find(({ name }) => name === driverName);
const { query, pool, close } = await driver.connect(url);
const store = query ? new PostgresStore(query, { schema }) : new MysqlStore(pool, { schema });
await store.ready();
const runJob = once(() => "done", { store, name: "job", key: () => driverName, leaseMs: 600_000 });
console.log(await runJob());
await drain(store);
await close();
