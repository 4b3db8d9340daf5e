// Measures the MySQL store on this runtime, and prints the measurements as JSON.

import process from "node:process";
import { MysqlStore } from "../../stores/mysql/mod.ts";
import { openStore } from "../../stores/open.ts";
import { MYSQL_DRIVERS } from "../../tests/stores/drivers/mysql.ts";
import { mysql } from "../../tests/support/clients.ts";
import { createStoreCase, measureCases, STORE_WORKLOADS } from "../store/cases.ts";
import { createBaselineCase } from "./baseline.ts";

const TRIAL_MS = 300;

await using stack = new AsyncDisposableStack();
await mysql("create database bench");
stack.defer(async () => {
  await mysql("drop database bench");
});
const url = new URL("bench", process.env.MYSQL_URL).href;

const baseline = await createBaselineCase(stack, url);
const cases = [
  baseline,
  createStoreCase("oncekey", stack.use(await openStore(url)), baseline.name),
];
for (const driver of MYSQL_DRIVERS.filter(({ adapter }) => adapter === "fromBunSql")) {
  const store = new MysqlStore(stack.use(driver.connect(url)).pool);
  cases.push(createStoreCase("oncekey, Bun.SQL", store, baseline.name));
}
console.log(JSON.stringify(await measureCases(cases, STORE_WORKLOADS, TRIAL_MS)));
