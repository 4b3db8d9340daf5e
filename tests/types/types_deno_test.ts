import { test } from "node:test";
import { run } from "../support/command.ts";
import { ROOT } from "../support/runtime.ts";
import { BUN_BIN, DENO_BIN } from "../support/stores.ts";

const ON_BUN = ["examples/bun_server.ts", "examples/bun_routes.ts", "examples/elysia.ts"];
const ON_DENO = [
  "checkout",
  "support/demo_checkout",
  "demo",
  "deno_server",
  "hono",
  "express",
  "fastify",
  "queue",
  "telemetry",
  "webhook",
  "drizzle",
  "kysely",
  "context",
  "cors",
  "custom_store",
];

test("real clients, handlers and the examples pass Deno's type checker", async () => {
  const examples = ON_DENO.map((name) => `examples/${name}.ts`);
  const files = [
    "tests/types/deno.ts",
    "tests/types/steps.ts",
    "tests/types/nestjs.ts",
    "tests/types/clients_deno.ts",
    "examples/clients",
    ...examples,
  ];
  await run(DENO_BIN, ["check", ...files], { cwd: ROOT });
});

test("real clients, handlers and the examples pass tsc with Bun's types", async () => {
  const flags = "--ignoreConfig --noEmit --strict --skipLibCheck --allowImportingTsExtensions " +
    "--target esnext --module preserve --types bun";
  const files = [
    "tests/types/bun.ts",
    "tests/types/elysia.ts",
    "tests/types/clients_bun.ts",
    ...ON_BUN,
  ];
  await run(BUN_BIN, ["node_modules/.bin/tsc", ...flags.split(" "), ...files], { cwd: ROOT });
});
