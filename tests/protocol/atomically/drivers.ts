import { POSTGRES_DRIVERS } from "../../stores/drivers/list.ts";
import { THIS_RUNTIME } from "../../support/runtime.ts";

const ADAPTERS = { deno: "fromPg", bun: "fromBunSql", node: "fromPostgresJs" };

/** The Postgres driver whose transactions this runtime tests. Each runtime has a different one. */
export const RUNTIME_DRIVER = POSTGRES_DRIVERS.find(({ adapter }) =>
  adapter === ADAPTERS[THIS_RUNTIME]
);
