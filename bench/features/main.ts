// The cost of options and of network latency: deno task bench:features [encryption | latency] [--write]

import { startProxy } from "../../tests/support/proxy.ts";
import { runWorkers, startHarness } from "../harness.ts";
import { formatNumber, formatRatio, reportResults, reportTable, runSuites } from "../report.ts";

const ONE_WAY_DELAY_MS = 1;
const WORKER = new URL("worker.ts", import.meta.url);

await using harness = await startHarness();

await runSuites({
  async encryption() {
    const results = await runWorkers(harness, WORKER, ["encryption"]);
    const groups = Map.groupBy(results, ({ runtime, workload }) => `${runtime}, ${workload}`);
    const rows = [...groups].map(([label, group]) => {
      const [plain, labels, encryption, cipher] = group;
      const labelsCpu = labels!.cpu - plain!.cpu;
      const encryptionCpu = encryption!.cpu - plain!.cpu;
      const cells = [plain!.cpu, labelsCpu, encryptionCpu, cipher!.cpu].map(formatNumber);
      return [label, ...cells, formatRatio(encryptionCpu / cipher!.cpu)];
    });
    const headers = ["Both off, CPU µs", "Labels add", "Encryption adds", "The cipher alone"];
    reportTable("encryption", ["Workload", ...headers, "Ratio"], rows);
  },

  async latency() {
    await using redis = await startProxy(harness.redisUrl);
    await using postgres = await startProxy(harness.postgresUrl);
    for (const proxy of [redis, postgres]) proxy.delay(ONE_WAY_DELAY_MS);
    const env = { ...harness.variables, REDIS_URL: redis.url, POSTGRES_URL: postgres.url };
    reportResults("latency", await runWorkers(harness, WORKER, ["latency"], { env }));
  },
});
