// Large stores, long runs and large bodies: deno task bench:scale [SUITE…] [--write]

import { startHarness } from "../harness.ts";
import { runSuites } from "../report.ts";
import { measureAdminCommands } from "./admin.ts";
import { measureCliStartup } from "./cli_startup.ts";
import { measureLargeBodies, measureMemory } from "./memory.ts";
import { measureLargeStores, measureRecordSize } from "./records.ts";

await using harness = await startHarness();

await runSuites({
  million: () => measureLargeStores(harness),
  space: () => measureRecordSize(harness),
  memory: () => measureMemory(harness),
  sizes: measureLargeBodies,
  command: () => measureCliStartup(harness),
  admin: () => measureAdminCommands(harness),
});
