// The journal's writes and limits, and steps whose lease or store fails.

import assert from "node:assert/strict";
import { once as onceEmitted } from "node:events";
import { describe, test } from "node:test";
import * as fc from "fast-check";
import { decodeJournal, encodeEntry } from "../../formats/journal.ts";
import { drain, MemoryStore, StoreError } from "../../mod.ts";
import { TestStore } from "../../testing/mod.ts";
import {
  assertProblem,
  interceptStore,
  retryUntilFinal,
  startTestServer,
  waitUntil,
} from "../support/http.ts";
import {
  assertStatus,
  AT_MOST_ONCE,
  createJob,
  ENCRYPTION,
  rejectAsDown,
  runConcurrently,
} from "./fixtures.ts";
import { describeConcurrently } from "./scheduling.ts";

const LEASE_LOST = { code: "lease_lost" };

/** Wraps `store`, and replaces each `checkpoint` call with `intercept(sendCheckpoint)`. */
function interceptCheckpoints(store, intercept, otherMethods) {
  const checkpoint = (...args) => intercept(() => store.checkpoint(...args));
  return interceptStore(store, { checkpoint, ...otherMethods });
}

/** A store whose renewals and checkpoints fail while `isDown()` returns true. */
function createUnreliableStore(isDown) {
  const memory = new MemoryStore();
  const renew = (lease) => isDown() ? rejectAsDown() : memory.renew(lease);
  return interceptCheckpoints(memory, (send) => isDown() ? rejectAsDown() : send(), { renew });
}

describe("journal writes", () => {
  /** The number of checkpoints that `runSteps(step)` causes. */
  async function countWrites(runSteps) {
    let writeCount = 0;
    const store = interceptCheckpoints(new MemoryStore(), (send) => {
      writeCount++;
      return send();
    });
    await createJob(({ step }) => runSteps(step), { store })();
    return writeCount;
  }

  async function countWritesAfterFirstStep(runSteps) {
    const runFirstStep = (step) => step("first", () => {});
    const total = await countWrites((step) => runFirstStep(step).then(() => runSteps(step)));
    return total - await countWrites(runFirstStep);
  }

  test("the first step takes two", async () => {
    assert.equal(await countWrites((step) => step("first", () => {})), 2);
  });

  test("a later step takes one", async () => {
    assert.equal(await countWritesAfterFirstStep((step) => step("second", () => {})), 1);
  });

  test('a later "refuse" step takes two', async () => {
    const runStep = (step) => step("second", () => {}, AT_MOST_ONCE);
    assert.equal(await countWritesAfterFirstStep(runStep), 2);
  });

  test("100 steps that end at the same time share one", async () => {
    const gate = Promise.withResolvers();
    let startedCount = 0;
    function waitForAllSteps() {
      startedCount++;
      if (startedCount === 100) gate.resolve();
      return gate.promise;
    }
    const runSteps = (step) => runConcurrently(100, (index) => step(`${index}`, waitForAllSteps));
    assert.equal(await countWritesAfterFirstStep(runSteps), 1);
  });

  test("a failed write is retried, and its step resolves once it is stored", async () => {
    const memory = new MemoryStore();
    const succeed = (send) => send();
    const loseReply = (send) => send().then(rejectAsDown);
    const plannedCalls = [succeed, rejectAsDown, loseReply];
    const store = interceptCheckpoints(memory, (send) => (plannedCalls.shift() ?? succeed)(send));
    const journalAfterStep = await createJob(async ({ step, id }) => {
      await step("a", () => 1);
      assert.deepEqual(plannedCalls, []);
      return (await memory.inspect(id)).progress;
    }, { store })();
    assert.equal(journalAfterStep.match(/"value"/g).length, 1);
  });
});

describe("the journal", () => {
  test("holds at most 1000 steps, counted over all attempts", async () => {
    const call = createJob(async ({ step, attempt }) => {
      await runConcurrently(500, (index) => step(`${attempt}.${index}`, () => index));
      await rejectAsDown();
    });
    await assert.rejects(call(), /down/);
    await assert.rejects(call(), /down/);
    await assert.rejects(call(), { name: "RangeError", message: /1000 steps/ });
  });

  test("counts an earlier attempt's encrypted values at their plaintext size", async () => {
    const call = createJob(async ({ step, attempt }) => {
      await step("large", () => "x".repeat(6_500_000));
      if (attempt === 1) await rejectAsDown();
      return (await step("more", () => "x".repeat(1_000_000))).length;
    }, { encryption: ENCRYPTION });
    await assert.rejects(call(), /down/);
    assert.equal(await call(), 1_000_000);
  });

  test("that is corrupt gets 503, runs nothing and is not changed", async () => {
    using app = startTestServer(async (_, { id }) => {
      const lease = { ...await app.store.inspect(id), id, leaseMs: 9000, retentionMs: 9000 };
      await app.store.checkpoint(lease, "", "garbage");
      return new Response(null, { status: 429 });
    });
    await assertStatus(app.post(), 429);
    await assertProblem(app.post(), 503, "store_unavailable");
    await drain(app.store);

    const { state, progress } = await app.store.inspect(app.runs[0].id);
    assert.deepEqual({ state, progress }, { state: "free", progress: "garbage" });
    assert.equal(app.runs.length, 1);
  });

  test("property: entries round-trip as ASCII lines, and none is a substring of the others", () => {
    const text = fc.string({ unit: fc.constantFrom(...'"[],\\\né\0', "value", '["value","') });
    const entry = fc.record({ kind: fc.constant("value"), name: text, text }, {
      noNullPrototype: true,
    });
    const anyEntries = fc.uniqueArray(entry, { selector: ({ name }) => name, minLength: 1 });
    const property = fc.property(anyEntries, (entries) => {
      const [firstLine, ...otherLines] = entries.map(encodeEntry);
      const otherText = otherLines.join("");
      assert.deepEqual(decodeJournal(firstLine + otherText), entries);
      assert.ok(!otherText.includes(firstLine));
      assert.match(firstLine, /^[ -~]+\n$/);
    });
    fc.assert(property, { seed: 6, numRuns: 1000 });
  });
});

describeConcurrently("an interrupted step", (test) => {
  test("an owner that has lost its lease stores no step and starts none", async () => {
    const store = new MemoryStore();
    const call = createJob(async ({ step, id }) => {
      await assert.rejects(step("a", () => store.forget(id, { force: true })), LEASE_LOST);
      await assert.rejects(step("b", assert.fail), LEASE_LOST);
      assert.equal((await store.inspect(id)).progress, "");
      throw new Error("The assertions passed");
    }, { store });
    await assert.rejects(call(), { message: "The assertions passed" });
  });

  test("an owner that cannot reach the store stops its steps once a takeover is possible", async () => {
    let isDown = false;
    function beginOutage() {
      isDown = true;
    }
    const call = createJob(async ({ step }) => {
      await assert.rejects(step("a", beginOutage), LEASE_LOST);
      await assert.rejects(step("b", assert.fail), LEASE_LOST);
      throw new Error("The assertions passed");
    }, { store: createUnreliableStore(() => isDown), leaseMs: 200 });
    await assert.rejects(call(), { message: "The assertions passed" });
  });

  test("a success is not recorded if the handler has swallowed a step's lease_lost", async () => {
    let isDown = false;
    let receiptCount = 0;
    const call = createJob(async ({ step, attempt }) => {
      isDown = attempt === 1;
      await step("receipt", () => receiptCount++, AT_MOST_ONCE).catch(() => {});
      isDown = false;
    }, { store: createUnreliableStore(() => isDown), leaseMs: 200 });
    await assert.rejects(call(), LEASE_LOST);
    await waitUntil(() => call().then(() => true, () => false));
    assert.equal(receiptCount, 1);
  });

  test("a 402 is not recorded if the handler has swallowed the failure to store a step", async () => {
    let isFull = false;
    const rejectAsFull = () => Promise.reject(new StoreError("full", "out of memory"));
    const store = interceptCheckpoints(
      new MemoryStore(),
      (send) => isFull ? rejectAsFull() : send(),
    );
    using app = startTestServer(async (_, { step, attempt }) => {
      const charging = step("charge", () => {
        isFull = attempt === 1;
      });
      return new Response(null, { status: await charging.then(() => 201, () => 402) });
    }, { store, leaseMs: 200, storeTimeoutMs: 200 });
    await assertStatus(retryUntilFinal(app.post), 599);
    isFull = false;
    await assertStatus(retryUntilFinal(app.post), 201);
  });

  test("a step's caught outcome_unknown does not block recording, even if the lease is presumed lost", async () => {
    const store = Object.assign(new MemoryStore(), { renew: rejectAsDown });
    const checkout = createJob(async ({ step, attempt, signal }) => {
      const sendReceipt = () => step("receipt", rejectAsDown, AT_MOST_ONCE);
      if (attempt === 1) return await sendReceipt();
      if (!signal.aborted) await onceEmitted(signal, "abort");
      return await sendReceipt().catch((error) => `receipt: ${error.code}`);
    }, { store, leaseMs: 400 });

    await assert.rejects(checkout(), { message: "down" });
    assert.equal(await checkout(), "receipt: outcome_unknown");
    assert.equal(await checkout(), "receipt: outcome_unknown");
  });

  test("a step that awaits one that is queued behind it times out with a TypeError", async () => {
    const store = new TestStore();
    const call = createJob(({ step }) => {
      // The `await` queues "order" after "charge".
      const order = store.transaction(async (transaction) =>
        step("order", await transaction, () => 1)
      );
      return step("charge", () => order);
    }, { store, leaseMs: 200 });
    const message = /"order" timed out after 200 ms \(leaseMs\) waiting for earlier steps/;
    await assert.rejects(call(), { name: "TypeError", message });
  });

  test("a step that exceeds maxRunMs leaves an unknown outcome, with the journal", async () => {
    using app = startTestServer(async (_, { step }) => {
      await step("order", () => 1);
      await step("charge", ({ signal }) => waitUntil(() => signal.aborted));
    }, { maxRunMs: 1000 });
    await assertProblem(app.post(), 500, "outcome_unknown");
    await assertProblem(retryUntilFinal(app.post), 500, "outcome_unknown");
    assert.match((await app.store.inspect(app.runs[0].id)).progress, /"value","order"/);
  });
});
