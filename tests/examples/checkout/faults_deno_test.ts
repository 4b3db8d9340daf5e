import assert from "node:assert/strict";
import { after, test } from "node:test";
import { waitUntil } from "../../support/http.ts";
import { startProxy } from "../../support/proxy.ts";
import { createEnvironment, POINTS, STEPS, TIMEOUT_MS } from "./environment.ts";

/** For a process whose lease must expire. The others have the default, which suits a busy machine. */
const SHORT_LEASE = { leaseMs: 1000 };
/** From each of these points on, an attempt that is interrupted has already stored the step. */
const STORED_FROM = {
  order: "before charge",
  charge: "after charge",
  payment: "before receipt",
  receipt: "after receipt",
};

const environment = await createEnvironment();
const backup = await environment.startService("bun");
after(async () => {
  await backup.kill();
  await environment.close();
});

/** Runs one purchase up to each point in `service`, and pauses them all until `resume`. */
async function pauseAtEveryPoint(service) {
  const resumed = Promise.withResolvers();
  const purchases = await Promise.all(POINTS.map(async (point) => {
    const purchase = await environment.createPurchase();
    let isPaused = false;
    purchase.onPoint(point, () => {
      isPaused = true;
      return resumed.promise;
    });
    // On a busy machine, an attempt may lose its short lease before it reaches the point.
    const firstResponse = waitUntil(async () => {
      const response = await purchase.send(service);
      return isPaused && response;
    }, TIMEOUT_MS);
    await Promise.race([waitUntil(() => isPaused, TIMEOUT_MS), firstResponse]);
    return { point, purchase, firstResponse, reachedCount: purchase.reachedPoints.length };
  }));
  await Promise.all(purchases.map(({ purchase }) => purchase.raisePrice()));
  return { purchases, resume: () => resumed.resolve(), [Symbol.dispose]: () => resumed.resolve() };
}

function finishAll(purchases, service) {
  return Promise.all(purchases.map(({ purchase }) => purchase.retryUntilFinal(service)));
}

/** Checks each purchase, and returns the points at which one ended with no receipt. */
async function assertResumed(purchases, responses) {
  const withoutReceipt = [];
  for (const [index, { point, purchase, reachedCount }] of purchases.entries()) {
    const { receiptCount, hasFirstPrice } = await purchase.assertPaidOnce(responses[index]);
    if (receiptCount === 0) withoutReceipt.push(point);

    const stored = STEPS.filter((step) =>
      POINTS.indexOf(point) >= POINTS.indexOf(STORED_FROM[step])
    );
    const later = purchase.reachedPoints.slice(reachedCount);
    const repeated = stored.filter((step) => later.includes(`at the start of ${step}`));
    assert.deepEqual(repeated, [], `Stored steps ran again when stopped ${point}`);
    if (stored.includes("order")) assert.ok(hasFirstPrice, `The price rose when stopped ${point}`);
  }
  return withoutReceipt;
}

async function killAtEveryPoint(primary, successor) {
  using paused = await pauseAtEveryPoint(primary);
  await primary.kill();
  const responses = await finishAll(paused.purchases, successor);
  assert.deepEqual(await assertResumed(paused.purchases, responses), ["at the start of receipt"]);
  return paused.purchases;
}

test("a checkout that is killed before, inside or after any step is finished elsewhere", async () => {
  await using primary = await environment.startService("deno", SHORT_LEASE);
  await killAtEveryPoint(primary, backup);
});

test("a checkout that is frozen past its lease at any point has no further effect when it resumes", async () => {
  await using primary = await environment.startService("deno", SHORT_LEASE);
  using paused = await pauseAtEveryPoint(primary);
  primary.freeze();
  paused.resume();
  const responses = await finishAll(paused.purchases, backup);
  primary.thaw();

  for (const [index, { point, firstResponse }] of paused.purchases.entries()) {
    const { status, body } = await firstResponse;
    if (status === 201) assert.deepEqual(body, responses[index].body);
    else assert.equal(status, 503, `Resumed ${point}: ${primary.stderr()}`);
  }
  await assertResumed(paused.purchases, responses);
  const replays = await finishAll(paused.purchases, primary);
  assert.deepEqual(replays, responses.map((response) => ({ ...response, replayed: true })));
});

test("a deploy may add a step between attempts", async () => {
  await using primary = await environment.startService("deno", SHORT_LEASE);
  await using newRelease = await environment.startService("deno", { hasScreeningStep: true });
  for (const { purchase } of await killAtEveryPoint(primary, newRelease)) {
    assert.equal(purchase.countRuns("screening"), 1);
  }
});

test("a deploy may remove a step between attempts", async () => {
  await using primary = await environment.startService("deno", {
    ...SHORT_LEASE,
    hasScreeningStep: true,
  });
  const purchases = await killAtEveryPoint(primary, backup);
  assert.ok(purchases.at(-1).purchase.reachedPoints.includes("after screening"));
});

test("a checkout survives a short outage of the database at any point", async () => {
  await using proxy = await startProxy(environment.databaseUrl);
  await using service = await environment.startService("deno", { databaseUrl: proxy.url });
  using paused = await pauseAtEveryPoint(service);
  proxy.refuse();
  paused.resume();
  await waitUntil(() => service.getValues("outcome").includes("store_failed"), TIMEOUT_MS);
  proxy.restore();
  await Promise.all(paused.purchases.map(({ firstResponse }) => firstResponse));
  assert.deepEqual(
    await assertResumed(paused.purchases, await finishAll(paused.purchases, backup)),
    [],
  );
});

test("a checkout resumes after an outage of the database that is longer than its lease", async () => {
  await using proxy = await startProxy(environment.databaseUrl);
  await using service = await environment.startService("deno", {
    ...SHORT_LEASE,
    databaseUrl: proxy.url,
  });
  using paused = await pauseAtEveryPoint(service);
  proxy.refuse();
  paused.resume();
  await waitUntil(() => service.getValues("outcome").includes("lease_lost"), TIMEOUT_MS);
  proxy.restore();
  const responses = await finishAll(paused.purchases, backup);
  await Promise.all(paused.purchases.map(({ firstResponse }) => firstResponse));
  await assertResumed(paused.purchases, responses);
});

test("a checkout waits while the provider is down, and when its response is lost", async () => {
  await using proxy = await startProxy(environment.providerUrl);
  await using service = await environment.startService("deno", { providerUrl: proxy.url });
  const purchase = await environment.createPurchase();
  const countCharges = () =>
    environment.provider.charges.filter(({ card }) => card === purchase.key).length;

  proxy.refuse();
  for (let attempt = 1; attempt <= 3; attempt++) {
    const { status, replayed } = await purchase.send(service);
    assert.deepEqual([status, replayed, countCharges()], [503, false, 0]);
    await purchase.raisePrice();
  }
  proxy.restore();
  proxy.dropReplyTo(/^POST \/charges/);
  assert.deepEqual([(await purchase.send(service)).status, countCharges()], [503, 1]);

  const effects = await purchase.assertPaidOnce(await purchase.retryUntilFinal(backup));
  assert.deepEqual(effects, { receiptCount: 1, hasFirstPrice: true });
  assert.deepEqual(STEPS.map((step) => purchase.countRuns(step)), [1, 5, 1, 1]);
});

test("a step's transaction may roll back, or commit without an acknowledgement", async () => {
  await using proxy = await startProxy(environment.databaseUrl);
  await using service = await environment.startService("deno", { databaseUrl: proxy.url });
  const faults = [
    { when: "before", runCount: 1, injectFault: () => "The handler throws before the step" },
    { when: "at the end of", runCount: 2, injectFault: () => "The work throws after its write" },
    { when: "after", runCount: 2, injectFault: () => "The transaction throws after its step" },
    { when: "after", runCount: 2, injectFault: () => proxy.cut() },
    // The store shows the commit, so the first request continues.
    { when: "after", runCount: 1, status: 201, injectFault: () => proxy.dropReplyTo(/commit/i) },
  ];
  for (const step of ["order", "payment"]) {
    for (const { when, runCount, status = 503, injectFault } of faults) {
      const purchase = await environment.createPurchase();
      purchase.onPoint(`${when} ${step}`, injectFault);
      assert.equal(
        (await purchase.send(service)).status,
        status,
        `${injectFault} ${service.stderr()}`,
      );
      const { receiptCount } = await purchase.assertPaidOnce(
        await purchase.retryUntilFinal(backup),
      );
      assert.deepEqual(
        [purchase.countRuns(step), receiptCount],
        [runCount, 1],
        `${step}: ${injectFault}`,
      );
    }
  }
});
