// The method that all benchmarks share: interleaved rounds, each with one trial of every target.

import process from "node:process";

const ROUND_COUNT = 5;

/** The result of one trial. Times are in microseconds. */
export interface Sample {
  /** Operations per second. */
  rate: number;
  p50: number;
  p99: number;
  /** The CPU time of the target's own process, per operation. */
  cpu: number;
}

/** An implementation or a configuration that is measured. */
export interface Target {
  name: string;
  /** The name of the target whose rate is the denominator of this one's ratio. */
  comparedTo?: string;
}

export interface TrialTarget extends Target {
  runTrial(): Promise<Sample>;
}

/** A target's medians over all rounds of one workload. */
export interface Measurement extends Sample {
  workload: string;
  name: string;
  ratio?: number;
}

/** A workload whose targets are called in this process. */
export interface Workload {
  name: string;
  inFlightCount: number;
  trialMs: number;
  targets: (Target & { call(): Promise<unknown> })[];
}

export function getMedian(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1]!;
}

export function readCpuMicros(): number {
  const { user, system } = process.cpuUsage();
  return user + system;
}

/**
 * Runs one trial of each target per round, in alternating order, so that a change in the machine's
 * speed affects all targets alike. A ratio is computed within each round before its median is taken.
 */
export async function runRounds(
  workload: string,
  targets: TrialTarget[],
  roundCount = ROUND_COUNT,
): Promise<Measurement[]> {
  const samplesByName = new Map(targets.map(({ name }) => [name, [] as Sample[]]));
  for (let round = 0; round < roundCount; round++) {
    for (const { name, runTrial } of round % 2 === 0 ? targets : targets.toReversed()) {
      samplesByName.get(name)!.push(await runTrial());
    }
  }
  return targets.map(({ name, comparedTo }) => {
    const samples = samplesByName.get(name)!;
    const references = comparedTo ? samplesByName.get(comparedTo) : undefined;
    const ratios = references?.map(({ rate }, round) => samples[round]!.rate / rate);
    return {
      workload,
      name,
      ratio: ratios && getMedian(ratios),
      rate: getMedian(samples.map(({ rate }) => rate)),
      p50: getMedian(samples.map(({ p50 }) => p50)),
      p99: getMedian(samples.map(({ p99 }) => p99)),
      cpu: getMedian(samples.map(({ cpu }) => cpu)),
    };
  });
}

/** Measures `workload` after one warm-up round. */
export async function measureWorkload(workload: Workload): Promise<Measurement[]> {
  const targets = workload.targets.map(({ name, comparedTo, call }) => ({
    name,
    comparedTo,
    runTrial: () => runClosedLoop(call, workload),
  }));
  await runRounds(workload.name, targets, 1);
  return await runRounds(workload.name, targets);
}

/** Keeps `inFlightCount` calls in flight for `trialMs`. */
async function runClosedLoop(
  call: () => Promise<unknown>,
  { inFlightCount, trialMs }: Workload,
): Promise<Sample> {
  const latenciesMs: number[] = [];
  const startedAt = performance.now();
  const cpuBefore = readCpuMicros();
  async function callRepeatedly(): Promise<void> {
    let sentAt = startedAt;
    while (sentAt < startedAt + trialMs) {
      await call();
      const returnedAt = performance.now();
      latenciesMs.push(returnedAt - sentAt);
      sentAt = returnedAt;
    }
  }
  await Promise.all(Array.from({ length: inFlightCount }, callRepeatedly));

  const callCount = latenciesMs.length;
  const rate = callCount / (performance.now() - startedAt) * 1000;
  const cpu = (readCpuMicros() - cpuBefore) / callCount;
  const sorted = Float64Array.from(latenciesMs).sort();
  const getQuantile = (quantile: number): number =>
    sorted[Math.floor(callCount * quantile)]! * 1000;
  return { rate, p50: getQuantile(0.5), p99: getQuantile(0.99), cpu };
}
