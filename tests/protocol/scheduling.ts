// Keeps the protocol's tests fast: they wait concurrently, and the runtimes divide the stores.

import { after, describe, test } from "node:test";
import { RUNTIMES, THIS_RUNTIME } from "../support/runtime.ts";

/** More tests than this would compete for the CPU, and delay each other's lease renewals. */
const MAX_CONCURRENCY = 4;

/**
 * This runtime's share of `items`, for tests in which the combination of item and runtime does not
 * matter. Each item is tested on at least one runtime, and each runtime tests at least one item.
 */
export function selectForRuntime(items) {
  const runtimeIndex = RUNTIMES.indexOf(THIS_RUNTIME);
  if (items.length < RUNTIMES.length) return [items[runtimeIndex % items.length]];
  return items.filter((_, index) => index % RUNTIMES.length === runtimeIndex);
}

/**
 * As `describe`, for tests that share no state and mostly wait. `defineTests` gets the `test` function
 * to use. Deno and Bun ignore the `concurrency` option of `node:test`, so the first test starts all
 * test functions, and each test then awaits the result of its own.
 */
export function describeConcurrently(name, defineTests) {
  const queue = [];
  let workers;

  async function runQueue() {
    while (queue.length > 0) await queue.shift()();
  }

  function defineTest(testName, run) {
    const { promise, resolve, reject } = Promise.withResolvers();
    // A failure may occur before its test awaits it.
    promise.catch(() => {});
    queue.push(() => Promise.try(run).then(resolve, reject));
    test(testName, async () => {
      workers ??= Promise.all(Array.from({ length: MAX_CONCURRENCY }, runQueue));
      await promise;
    });
  }

  describe(name, () => {
    defineTests(defineTest);
    after(() => workers);
  });
}
