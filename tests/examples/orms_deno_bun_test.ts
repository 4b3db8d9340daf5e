import { test } from "node:test";
import { assertOrmExample } from "./orm_checks.ts";

for (const name of ["drizzle.ts", "kysely.ts"]) {
  test(`${name} commits one order for a key, none when its work fails, and resumes`, async () => {
    await assertOrmExample(name);
  });
}
