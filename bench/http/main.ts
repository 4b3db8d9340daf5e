// HTTP requests over loopback: deno task bench:http [SUITE…] [--write]

import { writeFileSync } from "node:fs";
import { RUNTIMES } from "../harness.ts";
import { formatRatio, reportTable, runSuites, SHOULD_WRITE } from "../report.ts";
import { type Bar, renderChart } from "./chart.ts";
import {
  type Comparison,
  type ComparisonResult,
  DEFAULT_COMPARISON,
  formatResult,
  getUnit,
  runComparison,
} from "./comparison.ts";

/** Comparisons by name. One without a `runtime` runs on both Deno and Bun. */
type Cases = Record<string, Partial<Comparison>>;

interface Row extends Comparison {
  name: string;
  results: ComparisonResult[];
}

const CHART = new URL("../../docs/performance.svg", import.meta.url);
const SYNC = "oncekey+sync";

const chartRows: Row[] = [];

async function reportCases(section: string, common: Partial<Comparison>, cases: Cases) {
  const rows: Row[] = [];
  for (const [name, overrides] of Object.entries(cases)) {
    for (const runtime of overrides.runtime ? [overrides.runtime] : RUNTIMES) {
      const comparison = { ...DEFAULT_COMPARISON, ...common, ...overrides, runtime };
      rows.push({ ...comparison, name, results: await runComparison(comparison) });
    }
  }
  const { workloads, store } = rows[0]!;
  const headers = workloads.flatMap((workload) => [`Ratio, ${workload}`, getUnit(store)]);
  const cells = rows.map((row) => [row.name, row.runtime, ...row.results.flatMap(formatResult)]);
  reportTable(section, ["Case", "Runtime", ...headers], cells);
  return rows;
}

/** Reports the CPU time that the library adds to a bare handler, divided by what the rival adds. */
function reportOverhead(rows: Row[]): void {
  const cells = rows.filter(({ target }) => target.startsWith("oncekey")).map((row) => {
    const bare = rows.find(({ target, runtime, body }) =>
      target === "bare" && runtime === row.runtime && body === row.body
    )!;
    const overheads = row.results.map(({ ratio }, index) => {
      const bareCost = 1 / bare.results[index]!.ratio;
      return formatRatio((1 / ratio - bareCost) / (1 - bareCost));
    });
    return [row.name, row.runtime, ...overheads];
  });
  reportTable("overhead", ["Case", "Runtime", "Overhead, first", "Overhead, replay"], cells);
}

function toBars({ name, store, runtime, results }: Row): Bar[] {
  const label = `${store === "redis" ? "Redis" : "Postgres"}: ${name.replace(", varied", "")}`;
  return results.map(({ workload, ratio }) => ({ panel: `${runtime}, ${workload}`, label, ratio }));
}

await runSuites({
  async redis() {
    const rows = await reportCases("redis", {}, {
      "control, flat": { target: "rival", body: "flat" },
      "bare handler, flat": { target: "bare", body: "flat" },
      "default, flat": { body: "flat" },
      "sync, flat": { target: SYNC, body: "flat" },
      "bare handler, varied": { target: "bare" },
      "default, varied": {},
      "sync, varied": { target: SYNC },
    });
    reportOverhead(rows);
    chartRows.push(...rows);
  },

  async postgres() {
    const rows = await reportCases("postgres", { store: "postgres" }, {
      "control, flat": { target: "rival", body: "flat", runtime: "Deno" },
      "64 callers, flat": { body: "flat" },
      "one caller, flat": { body: "flat", connections: 1 },
      "64 callers, varied": {},
      "one caller, varied": { connections: 1 },
    });
    chartRows.push(...rows);
  },

  async interfaces() {
    await reportCases("interfaces", {}, {
      "Express": { runtime: "Node", entryPoint: "express" },
      "Express, sync": { runtime: "Node", entryPoint: "express", target: SYNC },
      "Fastify": { runtime: "Node", entryPoint: "fastify" },
      "Fastify, sync": { runtime: "Node", entryPoint: "fastify", target: SYNC },
      "Hono": { entryPoint: "hono" },
      "Elysia": { runtime: "Bun", entryPoint: "elysia" },
      "once": { entryPoint: "once" },
      "encryption": { target: "oncekey+encryption" },
    });
  },

  async bodies() {
    await reportCases("bodies", { workloads: ["first"] }, {
      "100 kB": { body: "100kB", connections: 16 },
      "1 MiB": { body: "1MiB", connections: 2 },
    });
  },
});

const hasBothStores = new Set(chartRows.map(({ store }) => store)).size === 2;
if (SHOULD_WRITE && hasBothStores) {
  const shown = chartRows.filter(({ target, body }) => target !== "bare" && body === "varied");
  writeFileSync(CHART, renderChart(shown.flatMap(toBars)));
}
