// The paired method: a target's speed as a multiple of a baseline's, measured in the same rounds.

import { startPostgres, startRedis } from "../../tests/support/servers/mod.ts";
import { getMedian, type Sample } from "../measure.ts";
import { formatNumber, formatRatio } from "../report.ts";
import { ORDER_FACTORIES } from "./orders.ts";
import { type ServerOptions, startServerProcess, type TrialOptions } from "./server_process.ts";

export type WorkloadName = "first" | "replay";

export interface Comparison extends Pick<ServerOptions, "runtime" | "profileDirectory"> {
  entryPoint: string;
  store: "redis" | "postgres";
  target: string;
  baseline: string;
  body: keyof typeof ORDER_FACTORIES;
  connections: number;
  workloads: WorkloadName[];
  roundCount: number;
}

export interface ComparisonResult {
  workload: WorkloadName;
  /** The median of `ratios`, which has the ratio of each round. */
  ratio: number;
  ratios: number[];
  /** The median CPU microseconds per request on Redis, and requests per second on Postgres. */
  targetValue: number;
  baselineValue: number;
}

/** The time until the compiler is idle. On Node the frameworks have more code, and a lower rate. */
const WARM_UP_SECONDS = { Deno: 5, Bun: 5, Node: 12 };

export const DEFAULT_COMPARISON: Comparison = {
  runtime: "Deno",
  entryPoint: "fetch",
  store: "redis",
  target: "oncekey",
  baseline: "rival",
  body: "varied",
  connections: 64,
  workloads: ["first", "replay"],
  roundCount: 5,
};

/**
 * On Redis, both servers are loaded at the same time on one core, so a change in the machine's speed
 * affects both alike, and the ratio is one of CPU times per request. On Postgres the database's work
 * counts too, so the servers take turns on all cores and the ratio is one of rates.
 */
export async function runComparison(comparison: Comparison): Promise<ComparisonResult[]> {
  const { runtime, entryPoint, connections, profileDirectory } = comparison;
  const isConcurrent = comparison.store === "redis";
  await using store = await (isConcurrent ? startRedis() : startPostgres());
  const bodies = ORDER_FACTORIES[comparison.body]();
  const common = { runtime, entryPoint, bodies, storeUrl: store.url, isPinned: isConcurrent };
  await using baseline = await startServerProcess({ ...common, target: comparison.baseline });
  await using target = await startServerProcess({
    ...common,
    target: comparison.target,
    profileDirectory,
  });
  await Promise.all([baseline.prepare(), target.prepare()]);

  async function runRound(trial: TrialOptions, round: number): Promise<[Sample, Sample]> {
    if (isConcurrent) return Promise.all([target.runTrial(trial), baseline.runTrial(trial)]);
    if (round % 2 === 0) return [await target.runTrial(trial), await baseline.runTrial(trial)];
    const baselineSample = await baseline.runTrial(trial);
    return [await target.runTrial(trial), baselineSample];
  }

  const results: ComparisonResult[] = [];
  for (const workload of comparison.workloads) {
    const trial = { isReplay: workload === "replay", connections, seconds: 1 };
    const warmUp = { ...trial, seconds: results.length === 0 ? WARM_UP_SECONDS[runtime] : 1 };
    await Promise.all([target.runTrial(warmUp), baseline.runTrial(warmUp)]);

    const rounds: [Sample, Sample][] = [];
    while (rounds.length < comparison.roundCount) rounds.push(await runRound(trial, rounds.length));
    const ratios = rounds.map(([ofTarget, ofBaseline]) =>
      isConcurrent ? ofBaseline.cpu / ofTarget.cpu : ofTarget.rate / ofBaseline.rate
    );
    const metric = isConcurrent ? "cpu" : "rate";
    results.push({
      workload,
      ratio: getMedian(ratios),
      ratios,
      targetValue: getMedian(rounds.map(([sample]) => sample[metric])),
      baselineValue: getMedian(rounds.map(([, sample]) => sample[metric])),
    });
  }
  return results;
}

export function getUnit(store: Comparison["store"]): string {
  return store === "redis" ? "CPU µs" : "per s";
}

/** Two table cells: the ratio with its range, and the target's and the baseline's values. */
export function formatResult(result: ComparisonResult): string[] {
  const { ratio, ratios, targetValue, baselineValue } = result;
  const range = `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`;
  const values = `${formatNumber(targetValue)} / ${formatNumber(baselineValue)}`;
  return [`${formatRatio(ratio)} (${range})`, values];
}
