// The CPU time of `encodePayload` compared with JSON.parse, and its longest event loop stall.
// Run it with `deno run -A bench/payload/main.ts` or `bun bench/payload/main.ts`. An argument selects
// the bodies whose names contain it.

import process from "node:process";
import { setImmediate } from "node:timers";
import { encodePayload } from "../../formats/payload/mod.ts";
import { type Body, createJsonBody } from "../bodies.ts";
import { getMedian, readCpuMicros } from "../measure.ts";
import { formatNumber } from "../report.ts";
import { WORST_CASE_BODIES } from "./bodies.ts";

const ROUND_COUNT = 3;
/** A small body is repeated until a trial has processed this many bytes. */
const BYTES_PER_TRIAL = 8_000_000;

const decoder = new TextDecoder();

/** The CPU time of one call, in microseconds. */
async function measureCpu(repeatCount: number, call: () => unknown): Promise<number> {
  const cpuBefore = readCpuMicros();
  for (let index = 0; index < repeatCount; index++) {
    const result = call();
    if (result instanceof Promise) await result;
  }
  return (readCpuMicros() - cpuBefore) / repeatCount;
}

/** The longest time between two iterations of the event loop during `call`, in milliseconds. */
async function measureStall(call: () => unknown): Promise<number> {
  let isDone = false;
  let longestMs = 0;
  let previousTickAt = performance.now();
  Promise.resolve(call()).then(() => {
    isDone = true;
  });
  while (!isDone) {
    await new Promise((resolve) => setImmediate(resolve));
    longestMs = Math.max(longestMs, performance.now() - previousTickAt);
    previousTickAt = performance.now();
  }
  return longestMs;
}

async function measureBody(name: string, { type, bytes }: Body): Promise<string[]> {
  const repeatCount = Math.ceil(BYTES_PER_TRIAL / bytes.length);
  const encode = (): unknown => encodePayload("", type, bytes);
  const stallsMs: number[] = [];
  const encodeMicros: number[] = [];
  const parseMicros: number[] = [];
  // Stalls are measured first, so that they do not include collecting the garbage of JSON.parse.
  for (let round = 0; round < ROUND_COUNT; round++) stallsMs.push(await measureStall(encode));
  const text = type === "application/json" ? decoder.decode(bytes) : undefined;
  for (let round = 0; round < ROUND_COUNT; round++) {
    encodeMicros.push(await measureCpu(repeatCount, encode));
    if (text) parseMicros.push(await measureCpu(repeatCount, () => JSON.parse(text)));
  }
  return [
    name,
    formatNumber(bytes.length),
    formatNumber(getMedian(encodeMicros)),
    text ? formatNumber(getMedian(parseMicros)) : "",
    text ? formatNumber(getMedian(encodeMicros) / getMedian(parseMicros)) : "",
    formatNumber(getMedian(stallsMs)),
  ];
}

const bodies: Record<string, () => Body> = {
  "order, 100 B": () => createJsonBody(100),
  "order, 10 KiB": () => createJsonBody(10 * 1024),
  "order, 1 MiB": () => createJsonBody(1024 * 1024),
  ...WORST_CASE_BODIES,
};

console.log(
  "| Body | Bytes | encodePayload, CPU µs | JSON.parse, CPU µs | Ratio | Longest stall, ms |",
);
console.log("| --- | --- | --- | --- | --- | --- |");
for (const [name, createBody] of Object.entries(bodies)) {
  if (!name.includes(process.argv[2] ?? "")) continue;
  console.log(`| ${(await measureBody(name, createBody())).join(" | ")} |`);
}
