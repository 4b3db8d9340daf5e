// The MySQL store, compared with the baseline: deno task bench:mysql [--write]

import { mysql } from "../../tests/support/clients.ts";
import { runWorkers, startHarness } from "../harness.ts";
import { reportResults } from "../report.ts";

await using harness = await startHarness();
const results = await runWorkers(harness, new URL("worker.ts", import.meta.url), []);
const [server] = await mysql("select version() as version", [], harness.mysqlUrl);
console.log(`Server: ${server!.version}`);
reportResults("mysql", results);
