import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers";
import { Batcher } from "../../stores/batcher.ts";

/** A batcher that resolves each call with itself. `batches` has the calls of each batch sent. */
function createBatcher(options) {
  const batches = [];
  const batcher = new Batcher({
    maxConcurrency: 2,
    countBytes: () => 0,
    send(batch) {
      batches.push(batch.map(({ call }) => call));
      for (const { call, resolve } of batch) resolve(call);
      return Promise.resolve();
    },
    ...options,
  });
  return { batcher, batches };
}

/** Adds each call in a later microtask than the one before it, and waits for all. */
async function addInSeparateMicrotasks(batcher, calls) {
  const results = [];
  for (const call of calls) {
    results.push(batcher.add(call));
    await Promise.resolve();
  }
  await Promise.all(results);
}

test("by default, the calls of one iteration of the event loop share a batch", async () => {
  const { batcher, batches } = createBatcher();
  await addInSeparateMicrotasks(batcher, ["a", "b"]);
  assert.deepEqual(batches, [["a", "b"]]);
});

/** Adds `calls`, and returns the batches that are sent before the event loop's next check phase. */
async function listEagerBatches({ batcher, batches }, calls) {
  const previousCount = batches.length;
  const snapshot = new Promise((resolve) =>
    setImmediate(() => resolve(batches.slice(previousCount)))
  );
  await Promise.all(calls.map((call) => batcher.add(call)));
  return await snapshot;
}

test("with flushesEagerly, a lone call does not wait for the rest of the iteration", async () => {
  assert.deepEqual(await listEagerBatches(createBatcher({ flushesEagerly: true }), ["a"]), [["a"]]);
});

test("with flushesEagerly, after a batch of several calls, only a group is sent at once", async () => {
  const fixture = createBatcher({ flushesEagerly: true });
  await listEagerBatches(fixture, ["a", "b"]);
  assert.deepEqual(await listEagerBatches(fixture, [1, 2, 3, 4]), [[1, 2, 3, 4]]);
  assert.deepEqual(await listEagerBatches(fixture, ["c"]), []);
});
