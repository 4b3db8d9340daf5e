// On one runtime only, because concurrent tests would write the same generated client.

import process from "node:process";
import { test } from "node:test";
import { run } from "../support/command.ts";
import { ROOT } from "../support/runtime.ts";
import { assertOrmExample } from "./orm_checks.ts";

test("prisma/server.ts commits one order for a key, none when its work fails, and resumes", async () => {
  const generate = ["generate", "--schema=examples/prisma/schema.prisma"];
  // Prisma would look for updates, and download the engine for migrations, which is not run here.
  const offline = { CHECKPOINT_DISABLE: "1", PRISMA_SCHEMA_ENGINE_BINARY: process.execPath };
  await run(process.execPath, ["node_modules/prisma/build/index.js", ...generate], {
    cwd: ROOT,
    env: { ...process.env, ...offline },
  });
  await assertOrmExample("prisma/server.ts");
});
