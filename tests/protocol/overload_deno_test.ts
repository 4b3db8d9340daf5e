// Load shedding and the limits on pending writes, in virtual time. `deno task chaos overload` and
// `deno task chaos outage` measure the same on real stores.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { encodeResult } from "../../formats/result.ts";
import { sleep } from "../../internal/clock.ts";
import { execute } from "../../protocol/execute.ts";
import { createContext } from "../../protocol/options.ts";
import { TEXT_ADAPTER, VirtualStore } from "../simulation/fixtures.ts";
import { VirtualTime } from "../simulation/virtual_time.ts";

/** The defaults of `storeTimeoutMs` and `leaseMs`. */
const TIMEOUT_MS = 3000;
const LEASE_MS = 30_000;
/** How long a call takes under the fault "queue". */
const QUEUED_CALL_MS = 200;
const BATCHES_PER_SECOND = 50;
const MIB = 1024 * 1024;

/**
 * An application with the default options, on a store that serves one call at a time in `callMs`.
 * `faults[method]` may be set to "fail", "hang" or "queue".
 */
function createApplication({ callMs }) {
  const time = new VirtualTime();
  const memory = new VirtualStore(time);
  const faults = {};
  const calls = [];
  const responses = [];
  let busyUntil = 0;
  let queueEndsAt = 0;
  let nextId = 0;

  async function callStore(method, claim, result) {
    calls.push({ method, id: claim.id });
    if (faults[method] === "fail") throw new Error("Connection refused");
    if (faults[method] === "hang") return new Promise(() => {});
    if (faults[method] === "queue") {
      queueEndsAt = Math.max(queueEndsAt, time.now()) + QUEUED_CALL_MS;
      await sleep(queueEndsAt - time.now(), time);
    }
    busyUntil = Math.max(busyUntil, time.now()) + callMs;
    if (callMs > 0) await sleep(busyUntil - time.now(), time);
    return await memory[method](claim, result);
  }
  const store = {
    reserve: (claim) => callStore("reserve", claim),
    renew: (lease) => callStore("renew", lease),
    release: (lease) => callStore("release", lease),
    complete: (lease, result) => callStore("complete", lease, result),
    inspect: (id) => memory.inspect(id),
  };
  const context = createContext({ store, onEvent() {} }, time);

  /** Sends `count` requests at once. Their ids are consecutive numbers. */
  function sendRequests(count, result = "served") {
    const sentAt = time.now();
    for (let index = 0; index < count; index++) {
      const job = { key: "key", id: String(nextId++), fingerprint: "-", handle: () => result };
      execute(context, TEXT_ADAPTER, job).then((value) => {
        responses.push({ value, latencyMs: time.now() - sentAt });
      });
    }
  }

  /** Summarizes the responses since the previous call. */
  function collectResponses() {
    const collected = responses.splice(0);
    const rejections = collected.filter(({ value }) => value === "store_unavailable");
    return {
      servedCount: collected.length - rejections.length,
      rejectionLatenciesMs: rejections.map(({ latencyMs }) => latencyMs),
    };
  }

  /** Sends requests at a fixed rate, without waiting for their responses. */
  async function applyLoad({ perSecond, seconds }) {
    for (let batch = 0; batch < seconds * BATCHES_PER_SECOND; batch++) {
      sendRequests(perSecond / BATCHES_PER_SECOND);
      await time.run(1000 / BATCHES_PER_SECOND);
    }
    return collectResponses();
  }

  return { time, memory, faults, calls, sendRequests, collectResponses, applyLoad };
}

function assertAllServed(summary, servedCount) {
  assert.deepEqual(summary, { servedCount, rejectionLatenciesMs: [] });
}

describe("the concurrency limit", () => {
  test("admits bursts of 10,000, in quick succession or after an idle period", async () => {
    const { time, sendRequests, collectResponses } = createApplication({ callMs: 0.05 });
    for (const gapMs of [1001, 10_000, 1001]) {
      sendRequests(10_000);
      await time.run(gapMs);
      assertAllServed(collectResponses(), 10_000);
    }
  });

  test("does not mistake a blocked event loop for a slow store", async () => {
    const { time, sendRequests, collectResponses } = createApplication({ callMs: 0.05 });
    for (let batch = 0; batch < 10; batch++) {
      sendRequests(1000);
      time.block(100);
    }
    await time.run(TIMEOUT_MS);
    assertAllServed(collectResponses(), 10_000);
  });

  // A request makes two calls, so a store with `callMs: 5` serves 100 requests a second.
  test("keeps the store busy at ten times its capacity, and rejects the rest at once", async () => {
    const { applyLoad } = createApplication({ callMs: 5 });
    await applyLoad({ perSecond: 1000, seconds: 5 });
    const { servedCount, rejectionLatenciesMs } = await applyLoad({ perSecond: 1000, seconds: 15 });
    assert.ok(servedCount >= 0.95 * 100 * 15, `servedCount is ${servedCount}`);
    assert.deepEqual(new Set(rejectionLatenciesMs), new Set([0]));
  });

  test("admits every request once an overload has ended", async () => {
    const { applyLoad } = createApplication({ callMs: 5 });
    await applyLoad({ perSecond: 1000, seconds: 5 });
    await applyLoad({ perSecond: 50, seconds: 5 });
    assertAllServed(await applyLoad({ perSecond: 50, seconds: 5 }), 250);
  });

  test("sends an unresponsive store four probes per timeout, and all load after its recovery", async () => {
    const { faults, applyLoad } = createApplication({ callMs: 1 });
    faults.reserve = "hang";
    await applyLoad({ perSecond: 100, seconds: 5 });
    const { servedCount, rejectionLatenciesMs } = await applyLoad({ perSecond: 100, seconds: 30 });
    assert.equal(servedCount, 0);
    const probeLatenciesMs = rejectionLatenciesMs.filter((latencyMs) => latencyMs > 0);
    const probeCount = probeLatenciesMs.length;
    assert.ok(Math.min(...probeLatenciesMs) >= TIMEOUT_MS);
    assert.ok(Math.max(...probeLatenciesMs) <= TIMEOUT_MS + 100);
    assert.ok(
      probeCount > 0 && probeCount <= 4 * 30_000 / TIMEOUT_MS,
      `probeCount is ${probeCount}`,
    );

    delete faults.reserve;
    await applyLoad({ perSecond: 100, seconds: 4 });
    assertAllServed(await applyLoad({ perSecond: 100, seconds: 5 }), 500);
  });
});

describe("pending writes", () => {
  test("above 64 MiB, all pending results are kept, and new keys are rejected", async () => {
    const { time, memory, faults, sendRequests, collectResponses } = createApplication({
      callMs: 0,
    });
    const result = "x".repeat(MIB - encodeResult({ kind: "value", text: "" }).length);
    // The second round shows that the first has freed its part of the budget.
    for (const firstId of [0, 71]) {
      faults.complete = "fail";
      sendRequests(70, result);
      await time.run(10);
      sendRequests(1);
      await time.run(0);
      assert.deepEqual(collectResponses(), { servedCount: 70, rejectionLatenciesMs: [0] });
      delete faults.complete;
      assert.ok(await time.run(1000));

      const ids = Array.from({ length: 70 }, (_, index) => String(firstId + index));
      const records = await Promise.all(ids.map((id) => memory.inspect(id)));
      assert.deepEqual(records.map((record) => record?.result.length), Array(70).fill(MIB));
    }
  });

  test("a large result that is queued behind others beyond its timeout is sent once", async () => {
    const { time, memory, faults, calls, sendRequests } = createApplication({ callMs: 0 });
    faults.complete = "queue";
    sendRequests(100, "x".repeat(MIB));
    assert.ok(await time.run(60_000));
    assert.equal(calls.filter(({ method }) => method === "complete").length, 100);
    assert.equal((await memory.inspect("99"))?.result.length, MIB + 2);
  });

  test("no attempt starts while 16,384 final writes are pending", async () => {
    const { time, faults, sendRequests, collectResponses } = createApplication({ callMs: 0 });
    faults.complete = "fail";
    for (const count of [16_383, 1, 1]) {
      sendRequests(count);
      await time.run(0);
    }
    assert.deepEqual(collectResponses(), { servedCount: 16_384, rejectionLatenciesMs: [0] });

    delete faults.complete;
    await time.run(10);
    sendRequests(1);
    await time.run(0);
    assertAllServed(collectResponses(), 1);
  });

  test("at most 1,024 failed reservations are being released, each for one lease", async () => {
    const { time, faults, calls, sendRequests } = createApplication({ callMs: 0 });
    function collectReleasedIds() {
      const releases = calls.splice(0).filter(({ method }) => method === "release");
      return new Set(releases.map(({ id }) => id));
    }
    faults.reserve = "fail";
    faults.release = "hang";
    sendRequests(2000);
    assert.ok(await time.run(LEASE_MS + 3 * TIMEOUT_MS), "A release was retried beyond leaseMs");
    assert.equal(collectReleasedIds().size, 1024);

    sendRequests(1);
    await time.run(0);
    assert.equal(collectReleasedIds().size, 1);
  });
});
