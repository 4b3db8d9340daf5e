// How a process tracks its own running attempts, for duplicates and for `drain`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { drain, MemoryStore } from "../../mod.ts";
import { interceptStore, sleep, waitUntil } from "../support/http.ts";
import { createJob, createPayments } from "./fixtures.ts";

/** A wrapper such as an application writes for tracing. It passes a shallow copy of the claim on. */
function wrapStore(store) {
  return interceptStore(store, {
    async reserve(claim) {
      await sleep(1);
      return await store.reserve({ ...claim });
    },
  });
}

/** A memory store that can lose all of its records, as Redis can in a failover. */
class LossyStore extends MemoryStore {
  #records = new MemoryStore();

  loseRecords() {
    this.#records = new MemoryStore();
  }

  swap(...args) {
    return this.#records.swap(...args);
  }

  inspect(id) {
    return this.#records.inspect(id);
  }
}

/** Each function returns the store of the first call and the store of its retry. */
const STORE_PAIRS = {
  "the same store": (store) => [store, store],
  "a wrapper of the store": (store) => [store, wrapStore(store)],
  "the store inside a wrapper": (store) => [wrapStore(store), store],
  "another wrapper": (store) => [wrapStore(store), wrapStore(store)],
};

for (const [description, createStores] of Object.entries(STORE_PAIRS)) {
  test(`after a running record is lost, a retry through ${description} does not run`, async () => {
    const store = new LossyStore();
    const payments = createPayments(createStores(store));
    const [pay, retry] = payments.pay;
    const running = pay();
    await waitUntil(() => payments.runCount === 1);
    store.loseRecords();

    await assert.rejects(retry(), { code: "in_progress" });
    payments.finish();
    assert.equal(await running, "paid");
    assert.equal(await retry(), "paid");
    assert.equal(payments.runCount, 1);
  });
}

test("one id runs concurrently on two separate stores", async () => {
  const payments = createPayments([new MemoryStore(), new MemoryStore()]);
  const calls = payments.pay.map((pay) => pay());
  await waitUntil(() => payments.runCount === 2);
  payments.finish();
  assert.deepEqual(await Promise.all(calls), ["paid", "paid"]);
});

test("another payload under a running key is a mismatch", async () => {
  const payments = createPayments([new MemoryStore()], { fingerprint: (payload) => payload });
  const [pay] = payments.pay;
  const running = pay("a");
  await waitUntil(() => payments.runCount === 1);
  await assert.rejects(pay("b"), { code: "payload_mismatch" });
  payments.finish();
  await running;
});

test("drain of a store waits for a handler that runs through its wrapper", async () => {
  const store = new MemoryStore();
  const payments = createPayments([wrapStore(store)]);
  const running = payments.pay[0]();
  await waitUntil(() => payments.runCount === 1);

  assert.equal(await drain(store, { timeoutMs: 20 }), false);
  payments.finish();
  assert.equal(await drain(store), true);
  assert.equal(await running, "paid");
});

for (const pausedPhase of ["key", "reserve"]) {
  test(`drain waits for a call that is still in ${pausedPhase}()`, async () => {
    const paused = Promise.withResolvers();
    const gate = Promise.withResolvers();
    async function enterPhase(phase) {
      if (phase !== pausedPhase) return;
      paused.resolve();
      await gate.promise;
    }
    const memory = new MemoryStore();
    const store = interceptStore(memory, {
      reserve: (claim) => enterPhase("reserve").then(() => memory.reserve(claim)),
    });
    const log = [];
    const running = createJob(() => log.push("ran"), {
      store,
      key: () => enterPhase("key").then(() => "k"),
      onEvent: ({ outcome }) => log.push(outcome),
    })();

    await paused.promise;
    const draining = drain(store).then((isDrained) => log.push(`drained: ${isDrained}`));
    gate.resolve();
    await Promise.all([running, draining]);
    assert.deepEqual(log, ["ran", "recorded", "drained: true"]);
  });
}
