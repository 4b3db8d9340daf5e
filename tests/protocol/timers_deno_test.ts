// A quick request starts no timer of its own. A slow one gets all of them, in its own async context.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { test } from "node:test";
import { sleep } from "../../internal/clock.ts";
import { MemoryStore } from "../../mod.ts";
import { execute } from "../../protocol/execute.ts";
import { createContext } from "../../protocol/options.ts";
import { TEXT_ADAPTER } from "../simulation/fixtures.ts";
import { VirtualTime } from "../simulation/virtual_time.ts";

function createJob(id, handle = () => "done") {
  return { key: id, id, fingerprint: "same", handle };
}

async function countClockCalls(requestCount) {
  const time = new VirtualTime();
  const counts = { now: 0, after: 0 };
  const clock = {
    now() {
      counts.now++;
      return time.now();
    },
    after(ms, callback) {
      counts.after++;
      return time.after(ms, callback);
    },
  };
  const context = createContext({ store: new MemoryStore() }, clock);
  const jobs = Array.from({ length: requestCount }, (_, index) => createJob(`id-${index}`));
  await Promise.all(jobs.map((job) => execute(context, TEXT_ADAPTER, job)));
  return counts;
}

test("each further concurrent request starts no timer, and reads the clock only for its grant", async () => {
  const few = await countClockCalls(10);
  const many = await countClockCalls(50);
  assert.equal(many.after, few.after);
  assert.equal(many.now - few.now, 40);
});

test("no timer is left after a quick request", async () => {
  const time = new VirtualTime();
  await execute(createContext({ store: new MemoryStore() }, time), TEXT_ADAPTER, createJob("id"));
  assert.equal(await time.run(0), true);
});

test("renewals and maxRunMs count from the grant, for a request that joins late", async () => {
  const time = new VirtualTime();
  const store = new MemoryStore();
  const timeline = [];
  const renew = store.renew.bind(store);
  store.renew = (lease) => {
    if (lease.id === "late") timeline.push(["renew", Math.floor(time.now())]);
    return renew(lease);
  };
  const onEvent = ({ outcome, id }) =>
    id === "late" && timeline.push([outcome, Math.floor(time.now())]);
  const context = createContext({ store, maxRunMs: 10_000, onEvent }, time);
  const handle = () => sleep(20_000, time);
  execute(context, TEXT_ADAPTER, createJob("early", handle));
  await time.run(40);
  execute(context, TEXT_ADAPTER, createJob("late", handle));
  await time.run(30_000);
  assert.deepEqual(timeline, [["renew", 7540], ["timed_out", 10_040], ["recorded", 10_040]]);
});

test("the events of timeouts are emitted in each request's own async context", async () => {
  const time = new VirtualTime();
  const storage = new AsyncLocalStorage();
  const store = new MemoryStore();
  const reserve = store.reserve.bind(store);
  store.reserve = (claim) => claim.id.startsWith("hung") ? new Promise(() => {}) : reserve(claim);
  const events = [];
  const onEvent = ({ outcome, id }) => events.push({ outcome, id, context: storage.getStore() });
  const context = createContext({ store, maxRunMs: 5000, onEvent }, time);
  for (const id of ["slow-1", "slow-2", "hung-1", "hung-2"]) {
    storage.run(id, () => execute(context, TEXT_ADAPTER, createJob(id, () => sleep(9000, time))));
  }
  await time.run(10_000);
  const outcomes = new Set(events.map(({ outcome }) => outcome));
  assert.deepEqual(outcomes, new Set(["store_failed", "refused", "timed_out", "recorded"]));
  assert.deepEqual(events.filter(({ id, context }) => id !== context), []);
});
