// An application and its load in one process, on Deno or Bun: load_generator.ts STORE_URL. It calls the
// wrapped handler directly, so that the heap is the library's and no socket limits the request rate.
// For each `Phase` on its standard input, it prints one `PhaseStats`.

import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { withIdempotency } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";

/** An open loop of `rate` requests a second, or a closed loop of `clientCount` clients. */
export type Phase = { seconds: number } & ({ rate: number } | { clientCount: number });

/** Describes the requests that received their responses during a phase. */
export interface PhaseStats {
  servedCount: number;
  rejectedCount: number;
  /** Counts any other response, and a rejection whose handler ran. */
  invalidCount: number;
  rejectionMs: { p50: number; p99: number; max: number };
  /** How long after the start of the phase the last rejected request was sent. */
  lastRejectedAtMs: number;
  /** The heap size after a garbage collection, at `HEAP_SAMPLE_COUNT` equal intervals. */
  heapMiB: number[];
}

const HEAP_SAMPLE_COUNT = 5;

/** The keys whose handler has run, until their responses arrive. */
const executedKeys = new Set<string>();
const handler = withIdempotency((request: Request) => {
  executedKeys.add(request.headers.get("idempotency-key")!);
  return Response.json({ ok: true }, { status: 201 });
}, { store: await openStore(process.argv[2]), scope: () => "ada", onEvent() {} });

/** The number of rejections for each latency in milliseconds. A list would itself grow the heap. */
const latencyHistogram = new Uint32Array(60_000);
let counters = { servedCount: 0, rejectedCount: 0, invalidCount: 0, lastRejectedAt: 0 };

async function sendRequest(): Promise<void> {
  const key = crypto.randomUUID();
  const init = { method: "POST", headers: { "idempotency-key": key }, body: "{}" };
  const sentAt = performance.now();
  const { status, headers } = await handler(new Request("http://localhost/orders", init));
  const hasRun = executedKeys.delete(key);
  if (status === 201 && hasRun) counters.servedCount++;
  else if (status !== 503 || hasRun || !headers.has("retry-after")) counters.invalidCount++;
  else {
    counters.rejectedCount++;
    counters.lastRejectedAt = Math.max(counters.lastRejectedAt, sentAt);
    const latencyMs = Math.round(performance.now() - sentAt);
    latencyHistogram[Math.min(latencyMs, latencyHistogram.length - 1)]!++;
  }
}

async function generateLoad(phase: Phase, durationMs: number): Promise<void> {
  const startedAt = performance.now();
  const getElapsedMs = () => performance.now() - startedAt;
  if ("clientCount" in phase) {
    await Promise.all(Array.from({ length: phase.clientCount }, async () => {
      while (getElapsedMs() < durationMs) await sendRequest();
    }));
    return;
  }
  let sentCount = 0;
  while (getElapsedMs() < durationMs) {
    const dueCount = getElapsedMs() * phase.rate / 1000;
    for (; sentCount < dueCount; sentCount++) sendRequest();
    await sleep(5);
  }
}

function getLatencyQuantile(quantile: number): number {
  let cumulativeCount = 0;
  return latencyHistogram.findIndex((count) => {
    cumulativeCount += count;
    return cumulativeCount >= quantile * counters.rejectedCount;
  });
}

function measureHeapMiB(): number {
  (globalThis as unknown as { gc(): void }).gc();
  return Math.round(process.memoryUsage().heapUsed / 2 ** 20 * 10) / 10;
}

console.log("ready");
for await (const line of createInterface(process.stdin)) {
  const phase: Phase = JSON.parse(line);
  const startedAt = performance.now();
  counters = { servedCount: 0, rejectedCount: 0, invalidCount: 0, lastRejectedAt: startedAt };
  latencyHistogram.fill(0);
  const heapMiB: number[] = [];
  while (heapMiB.length < HEAP_SAMPLE_COUNT) {
    await generateLoad(phase, phase.seconds * 1000 / HEAP_SAMPLE_COUNT);
    heapMiB.push(measureHeapMiB());
  }
  const stats: PhaseStats = {
    ...counters,
    rejectionMs: {
      p50: getLatencyQuantile(0.5),
      p99: getLatencyQuantile(0.99),
      max: getLatencyQuantile(1),
    },
    lastRejectedAtMs: Math.round(counters.lastRejectedAt - startedAt),
    heapMiB,
  };
  console.log(JSON.stringify(stats));
}
process.exit();
