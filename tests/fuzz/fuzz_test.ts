// Quick by default. For a long run with new inputs: FUZZ_SECONDS=180 deno task test tests/fuzz

import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { createRandom } from "../support/json.ts";
import { PAYLOAD_TARGETS } from "./payload_targets.ts";
import { TARGETS } from "./targets.ts";

const MIN_INPUT_COUNT = 5000;
const durationMs = Number(process.env.FUZZ_SECONDS ?? 0) * 1000;

for (const [name, runTarget] of Object.entries({ ...TARGETS, ...PAYLOAD_TARGETS })) {
  test(`fuzz: ${name}`, { timeout: durationMs + 120_000 }, async () => {
    const seed = durationMs ? Date.now() % 2 ** 31 : 7;
    const random = createRandom(seed);
    const deadline = performance.now() + durationMs;
    let inputCount = 0;
    let acceptedCount = 0;
    let slowestMs = 0;
    for (; inputCount < MIN_INPUT_COUNT || performance.now() < deadline; inputCount++) {
      const start = performance.now();
      if (await runTarget(random)) acceptedCount++;
      slowestMs = Math.max(slowestMs, performance.now() - start);
    }
    const summary = `seed ${seed}: ${inputCount} inputs, ${acceptedCount} accepted`;
    if (durationMs) console.log(`${summary}, slowest ${slowestMs.toFixed()} ms`);
    assert.ok(acceptedCount > inputCount / 50 && acceptedCount < inputCount, summary);
  });
}
