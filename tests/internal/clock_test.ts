import assert from "node:assert/strict";
import { test } from "node:test";
import { CancellableDelay, settlesWithin, sleep, systemClock } from "../../internal/clock.ts";

test("timers fire in the order of their expiry", async () => {
  const fired = [];
  systemClock.after(200, () => fired.push("late"));
  systemClock.after(5, () => fired.push("early"));
  await sleep(250);
  assert.deepEqual(fired, ["early", "late"]);
});

test("a cancelled timer does not fire", async () => {
  let hasFired = false;
  systemClock.after(5, () => hasFired = true).cancel();
  await sleep(20);
  assert.equal(hasFired, false);
});

test("a delay beyond the range of setTimeout does not fire early", async () => {
  let hasFired = false;
  const timer = systemClock.after(2 ** 40, () => hasFired = true);
  await sleep(20);
  timer.cancel();
  assert.equal(hasFired, false);
});

test("a cancelled delay resolves with false, and so does a later wait", async () => {
  const delay = new CancellableDelay(systemClock);
  const waiting = delay.wait(60_000);
  delay.cancel();
  assert.deepEqual([await waiting, await delay.wait(60_000)], [false, false]);
});

test("settlesWithin resolves with true for a promise that rejects", async () => {
  assert.equal(await settlesWithin(Promise.reject(new Error("Failed")), 60_000), true);
});

test("settlesWithin resolves with false after its timeout", async () => {
  assert.equal(await settlesWithin(new Promise(() => {}), 5), false);
});
