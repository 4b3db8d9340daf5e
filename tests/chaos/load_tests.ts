// Overload and outages, with the default options. Rejections must be prompt 503s, the heap must stay
// bounded, and the service must recover by itself.

import { type Proxy, startProxy } from "../support/proxy.ts";
import type { Server as StoreServer } from "../support/servers/mod.ts";
import type { Phase, PhaseStats } from "./load_generator.ts";
import {
  type Runtime,
  RUNTIMES,
  type Script,
  startScript,
  startStore,
  type StoreKind,
} from "./processes.ts";

/** The default `storeTimeoutMs`, plus a margin for a busy machine. */
const MAX_REJECTION_MS = 3000 + 1000;
const MAX_HEAP_GROWTH_MIB = 8;
const RECOVERY_PHASE_SECONDS = 20;
/** The last quarter of the recovery phase must have no rejection. */
const MAX_RECOVERY_MS = RECOVERY_PHASE_SECONDS * 1000 * 3 / 4;
/** This limits each store to about 200 requests a second, so that ten times as many are easy to send. */
const BYTES_PER_SECOND = { redis: 100_000, postgres: 130_000, mysql: 130_000 };
const OUTAGE_REQUESTS_PER_SECOND = 100;

type CreateOutage = (store: StoreServer, proxy: Proxy) => { start(): unknown; end(): unknown };

const OUTAGES: Record<string, CreateOutage> = {
  down: (store) => ({ start: store.kill, end: store.start }),
  frozen: (store) => ({ start: store.freeze, end: store.thaw }),
  "black-holed": (_, proxy) => ({ start: proxy.blackhole, end: proxy.restore }),
};

/** Measures the capacity of each store behind a throttled proxy, and then sends ten times that. */
export async function runOverloadTest(stores: StoreKind[], seconds: number): Promise<string[]> {
  const failures: string[] = [];
  for (const runtime of RUNTIMES) {
    await Promise.all(stores.map(async (kind) => {
      await using store = await startStore(kind);
      await using proxy = await startProxy(store.url);
      await using generator = await startGenerator(runtime, proxy.url);
      proxy.throttle(BYTES_PER_SECOND[kind]);
      const { servedCount } = await runPhase(generator, { clientCount: 48, seconds: 10 });
      const capacity = Math.round(servedCount / 10);
      const during = await runPhase(generator, { rate: 10 * capacity, seconds });
      const after = await runPhase(generator, {
        rate: capacity / 2,
        seconds: RECOVERY_PHASE_SECONDS,
      });
      const name = `${kind} on ${runtime}, capacity ${capacity}/s`;
      failures.push(...reportPhases(name, seconds, during, after));
      if (during.servedCount < capacity * seconds / 2) {
        failures.push(`${name}: goodput fell below half of the capacity`);
      }
    }));
  }
  return failures;
}

/** Runs every kind of outage concurrently, each on its own store, which both runtimes use. */
export async function runOutageTest(stores: StoreKind[], seconds: number): Promise<string[]> {
  const runs = stores.flatMap((kind) =>
    Object.entries(OUTAGES).map(async ([name, createOutage]) => {
      await using store = await startStore(kind);
      await using proxy = await startProxy(store.url);
      // The proxy would accept the connections that a stopped store refuses.
      const url = name === "black-holed" ? proxy.url : store.url;
      await using deno = await startGenerator("deno", url);
      await using bun = await startGenerator("bun", url);
      const runOnBoth = (seconds: number) => {
        const phase = { rate: OUTAGE_REQUESTS_PER_SECOND, seconds };
        return Promise.all([runPhase(deno, phase), runPhase(bun, phase)]);
      };
      const outage = createOutage(store, proxy);

      await runOnBoth(5);
      await outage.start();
      const during = await runOnBoth(seconds);
      await outage.end();
      const after = await runOnBoth(RECOVERY_PHASE_SECONDS);
      return RUNTIMES.flatMap((runtime, index) =>
        reportPhases(`${kind} ${name}, on ${runtime}`, seconds, during[index]!, after[index]!)
      );
    })
  );
  return (await Promise.all(runs)).flat();
}

async function startGenerator(runtime: Runtime, storeUrl: string): Promise<Script> {
  const generator = startScript(runtime, "load_generator.ts", storeUrl);
  await generator.readLine();
  return generator;
}

async function runPhase(generator: Script, phase: Phase): Promise<PhaseStats> {
  generator.writeLine(JSON.stringify(phase));
  return JSON.parse(await generator.readLine());
}

/** Prints the statistics, and returns the requirements that they violate. */
function reportPhases(name: string, seconds: number, during: PhaseStats, after: PhaseStats) {
  const { servedCount, rejectedCount, rejectionMs: { p50, p99, max }, heapMiB } = during;
  const formatRate = (count: number) => `${Math.round(count / seconds)}/s`;
  console.log(
    `${name}: served ${formatRate(servedCount)}, rejected ${formatRate(rejectedCount)} ` +
      `(p50 ${p50} ms, p99 ${p99} ms, max ${max} ms); heap ${heapMiB.join(", ")} MiB, then ` +
      `${after.heapMiB.at(-1)}; last rejection ${after.lastRejectedAtMs} ms after the end`,
  );
  const conditions = {
    "no request was rejected": rejectedCount === 0,
    "a response was neither a run's nor a 503": during.invalidCount + after.invalidCount > 0,
    "a rejection was late": Math.max(max, after.rejectionMs.max) > MAX_REJECTION_MS,
    "the heap kept growing": heapMiB.at(-1)! - heapMiB[1]! > MAX_HEAP_GROWTH_MIB,
    "the service did not recover": !after.servedCount || after.lastRejectedAtMs > MAX_RECOVERY_MS,
  };
  return Object.entries(conditions)
    .filter(([, isViolated]) => isViolated)
    .map(([message]) => `${name}: ${message}`);
}
