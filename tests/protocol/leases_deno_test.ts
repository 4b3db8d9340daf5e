// Takeovers and pending final writes. Each wrapper of one memory store acts as a separate process.

import assert from "node:assert/strict";
import { drain, MemoryStore } from "../../mod.ts";
import {
  assertProblem,
  interceptStore,
  readText,
  REPLAYED,
  retryUntilFinal,
  sleep,
  startTestServer,
  waitUntil,
} from "../support/http.ts";
import { assertStatus, listAttempts, rejectAsDown, waitForever } from "./fixtures.ts";
import { describeConcurrently } from "./scheduling.ts";

/** Starts a handler that keeps running while its renewals fail, and waits until its lease expires. */
async function startExpiredOwner(store) {
  const gate = Promise.withResolvers();
  const owner = startTestServer(() => gate.promise, {
    store: interceptStore(store, { renew: rejectAsDown }),
    leaseMs: 100,
  });
  const response = retryUntilFinal(owner.post);
  const { id } = await waitUntil(() => owner.runs[0]);
  const waitForExpiry = () => waitUntil(async () => (await store.inspect(id)).lapsed);
  await waitForExpiry();

  async function stopOwner() {
    gate.resolve(new Response());
    await response;
    owner[Symbol.dispose]();
  }
  return { post: owner.post, waitForExpiry, [Symbol.asyncDispose]: stopOwner };
}

describeConcurrently("an expired lease", (test) => {
  test("is never taken over by the process that is still running its handler", async () => {
    const store = new MemoryStore();
    await using owner = await startExpiredOwner(store);
    using refusing = startTestServer(undefined, { store, onAbandoned: "refuse" });
    await assertProblem(owner.post(), 409, "in_progress");
    // This rejection shows that the grace period has ended as well.
    await assertProblem(retryUntilFinal(refusing.post), 500, "outcome_unknown");
    await assertProblem(owner.post(), 409, "in_progress");
  });

  test("gets a new grace period from a process that has seen an outage since the first", async () => {
    const store = new MemoryStore();
    await using owner = await startExpiredOwner(store);
    let isDown = false;
    const reserve = (claim) => isDown ? rejectAsDown() : store.reserve(claim);
    using other = startTestServer(undefined, { store: interceptStore(store, { reserve }) });
    await assertProblem(other.post(), 409, "in_progress");

    isDown = true;
    await assertProblem(other.post({ key: "another" }), 503, "store_unavailable");
    isDown = false;
    await owner.waitForExpiry();
    await assertProblem(other.post(), 409, "in_progress");
    await readText(retryUntilFinal(other.post));
    assert.deepEqual(listAttempts(other), [2]);
  });

  test("stays bound to its payload after a takeover and a release", async () => {
    const store = new MemoryStore();
    await using _owner = await startExpiredOwner(store);
    using other = startTestServer(() => new Response(null, { status: 429 }), { store });
    await assertStatus(retryUntilFinal(other.post), 429);
    await assertProblem(other.post({ body: "1" }), 422, "payload_mismatch");
    await assertStatus(other.post(), 429);
  });
});

describeConcurrently("a pending final write", (test) => {
  test("keeps its lease renewed", async () => {
    const store = new MemoryStore();
    let isDown = true;
    const complete = (...args) => isDown ? rejectAsDown() : store.complete(...args);
    using app = startTestServer(undefined, {
      store: interceptStore(store, { complete }),
      leaseMs: 600,
    });
    const firstBody = await readText(app.post());
    await sleep(1500);
    assert.equal((await store.inspect(app.runs[0].id)).lapsed, false);
    await assertProblem(app.post(), 409, "in_progress");

    isDown = false;
    assert.equal(await readText(retryUntilFinal(app.post), REPLAYED), firstBody);
    assert.deepEqual(listAttempts(app), [1]);
  });

  test("is sent once to an unresponsive store, and again when that responds", async () => {
    const store = new MemoryStore();
    const callCounts = { complete: 0, renew: 0 };
    let isResponsive = false;
    function callStore(method, args) {
      callCounts[method]++;
      return isResponsive ? store[method](...args) : waitForever();
    }
    using app = startTestServer(() => new Response("x".repeat(100_000)), {
      store: interceptStore(store, {
        complete: (...args) => callStore("complete", args),
        renew: (...args) => callStore("renew", args),
      }),
      leaseMs: 400,
      storeTimeoutMs: 20,
    });
    const firstBody = await readText(retryUntilFinal(app.post));
    await waitUntil(() => callCounts.renew >= 8);
    assert.equal(callCounts.complete, 1);

    isResponsive = true;
    assert.equal(await readText(retryUntilFinal(app.post), REPLAYED), firstBody);
    assert.equal(callCounts.complete, 2);
  });

  test("is no longer retried after drain has timed out", async () => {
    let callCount = 0;
    function complete() {
      callCount++;
      return rejectAsDown();
    }
    const store = interceptStore(new MemoryStore(), { complete });
    using app = startTestServer(undefined, { store });
    await readText(app.post());
    assert.equal(await drain(store, { timeoutMs: 100 }), false);
    assert.equal(await drain(store), true);

    const callCountAfterDrain = callCount;
    await sleep(400);
    assert.equal(callCount, callCountAfterDrain);
  });
});
