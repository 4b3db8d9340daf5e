import { after, describe, test } from "node:test";
import { startPgBouncer } from "../../support/servers/mod.ts";
import { createNamespace, POSTGRES_URL } from "../../support/stores.ts";
import { checkPostgresContract } from "../drivers/checks.ts";
import { POSTGRES_DRIVERS } from "../drivers/list.ts";
import { checkContract } from "../helpers.ts";

const pooler = await startPgBouncer(POSTGRES_URL);
after(() => pooler.stop());

describe("the contract behind PgBouncer in transaction mode", () => {
  test("openStore, with its defaults", async () => {
    await using namespace = createNamespace("postgres");
    await checkContract(await namespace.open({}, pooler.url), await namespace.open({}, pooler.url));
  });

  for (const driver of POSTGRES_DRIVERS) {
    test(driver.name, () => checkPostgresContract(driver, pooler.url, { pooler: true }));
  }
});
