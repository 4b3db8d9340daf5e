// Concurrent duplicates, slow handlers, and owners that are killed or frozen.

import assert from "node:assert/strict";
import { startChild } from "../support/child.ts";
import {
  assertProblem,
  readText,
  REPLAYED,
  retryUntilFinal,
  sleep,
  startTestServer,
  waitUntil,
} from "../support/http.ts";
import { OTHER_RUNTIME, THIS_RUNTIME } from "../support/runtime.ts";
import { createNamespace, KINDS } from "../support/stores.ts";
import { assertStatus, listAttempts, runConcurrently } from "./fixtures.ts";
import { describeConcurrently, selectForRuntime } from "./scheduling.ts";

const CLIENT_COUNT = 50;
const HOUR_MS = 3_600_000;

/**
 * Runs `CLIENT_COUNT` clients that retry `send(clientIndex)`, and resolves with their response bodies.
 * Calls `finishHandler` once `conflictCount` of them have received a 409.
 */
async function raceClients({ send, conflictCount, finishHandler }) {
  const rejectedClients = new Set();
  const finished = waitUntil(() => rejectedClients.size === conflictCount).then(finishHandler);
  const pendingBodies = runConcurrently(CLIENT_COUNT, async (clientIndex) => {
    const finalResponse = await retryUntilFinal(async () => {
      if (rejectedClients.has(clientIndex)) await finished;
      const response = await send(clientIndex);
      if (response.status === 409) rejectedClients.add(clientIndex);
      return response;
    });
    return await finalResponse.text();
  });
  const [bodies] = await Promise.all([pendingBodies, finished]);
  return bodies;
}

/** Sends a request to a child process, and resolves once its handler runs. */
async function startHandler(child, request) {
  const response = child.post(request);
  await waitUntil(() => child.getValues("run").length > 0);
  return { response };
}

describeConcurrently("in one process", (test) => {
  for (const kind of selectForRuntime(KINDS)) {
    test(`${kind}: a handler that lasts three leases runs once, even if a duplicate's leaseMs is shorter`, async () => {
      await using namespace = createNamespace(kind);
      const gate = Promise.withResolvers();
      using owner = startTestServer(() => gate.promise, {
        store: await namespace.open(),
        leaseMs: 1000,
        retentionMs: 60_000,
      });
      using other = startTestServer(undefined, {
        store: await namespace.open(),
        leaseMs: 100,
        retentionMs: HOUR_MS,
      });
      const first = owner.post();
      await waitUntil(() => owner.runs.length > 0);
      gate.resolve(sleep(3000, new Response("slow")));

      assert.equal(await readText(retryUntilFinal(other.post), REPLAYED), await readText(first));
      assert.equal(owner.runs.length, 1);
      assert.equal(other.runs.length, 0);
    });

    test(`${kind}: 50 concurrent requests with one key run once`, async () => {
      await using namespace = createNamespace(kind);
      const gate = Promise.withResolvers();
      using app = startTestServer(() => gate.promise.then(() => Response.json(Math.random())), {
        store: await namespace.open(),
      });
      const bodies = await raceClients({
        send: () => app.post(),
        conflictCount: CLIENT_COUNT - 1,
        finishHandler: gate.resolve,
      });
      assert.equal(new Set(bodies).size, 1);
      assert.equal(app.runs.length, 1);
    });

    test(`${kind}: another payload gets 422 while the first runs, and does not change its record`, async () => {
      await using namespace = createNamespace(kind);
      const gate = Promise.withResolvers();
      using app = startTestServer(() => gate.promise, { store: await namespace.open() });
      const first = app.post();
      const { id } = await waitUntil(() => app.runs[0]);
      const recordBefore = await app.store.inspect(id);

      await assertProblem(app.post({ body: "1" }), 422, "payload_mismatch");
      assert.deepEqual(await app.store.inspect(id), recordBefore);
      gate.resolve(new Response("done"));
      assert.equal(await readText(first), await readText(app.post(), REPLAYED));
    });

    test(`${kind}: a client disconnect does not abort the handler, and the retry replays`, async () => {
      await using namespace = createNamespace(kind);
      const gate = Promise.withResolvers();
      let requestSignal;
      async function echoBody(request) {
        await gate.promise;
        return new Response(await request.text());
      }
      using app = startTestServer(echoBody, {
        store: await namespace.open(),
        scope(request) {
          requestSignal ??= request.signal;
          return "ada";
        },
      });
      const controller = new AbortController();
      const first = app.post({ body: "[1]", signal: controller.signal });
      await waitUntil(() => app.runs.length > 0);
      controller.abort();
      await assert.rejects(first);
      await waitUntil(() => requestSignal.aborted);
      gate.resolve();

      const retry = retryUntilFinal(() => app.post({ body: "[1]" }));
      assert.equal(await readText(retry, REPLAYED), "[1]");
      assert.equal(app.runs[0].signal.aborted, false);
    });
  }
});

describeConcurrently("across processes", (test) => {
  for (const kind of selectForRuntime(KINDS.filter((kind) => kind !== "memory"))) {
    test(`${kind}: a frozen owner that resumes during attempt 3 is aborted, and writes nothing`, async () => {
      await using namespace = createNamespace(kind);
      await using owner = await startChild(THIS_RUNTIME, namespace, { leaseMs: 2000 });
      const gate = Promise.withResolvers();
      using app = startTestServer(
        (_, { attempt }) => attempt === 2 ? new Response(null, { status: 429 }) : gate.promise,
        { store: await namespace.open() },
      );
      const first = await startHandler(owner, { plan: "until-aborted" });
      owner.freeze();

      await assertStatus(retryUntilFinal(app.post), 429);
      const third = app.post();
      const { id, attempt } = await waitUntil(() => app.runs[1]);
      assert.equal(attempt, 3);
      const recordBefore = await app.store.inspect(id);

      owner.thaw();
      await (await first.response).text();
      await waitUntil(() => owner.getValues("outcome").includes("lease_lost"));
      await waitUntil(() => owner.getValues("aborted").length > 0);
      assert.deepEqual(owner.getValues("aborted"), ["lease_lost"]);
      assert.deepEqual(await app.store.inspect(id), recordBefore);

      gate.resolve(new Response("third"));
      assert.equal(await readText(third), await readText(owner.post(), REPLAYED));
    });

    test(`${kind}: under "refuse", a frozen owner that resumes records its outcome`, async () => {
      await using namespace = createNamespace(kind);
      const options = { leaseMs: 1000, onAbandoned: "refuse" };
      await using owner = await startChild(OTHER_RUNTIME, namespace, options);
      using app = startTestServer(undefined, { store: await namespace.open(), ...options });
      const first = await startHandler(owner, { plan: "until-resumed" });
      owner.freeze();
      await assertProblem(retryUntilFinal(app.post), 500, "outcome_unknown");

      owner.thaw();
      owner.resume();
      assert.equal(await readText(first.response), await readText(app.post(), REPLAYED));
    });

    test(`${kind}: a killed owner is taken over once, with its payload and under "rerun" only`, async () => {
      await using namespace = createNamespace(kind);
      await using owner = await startChild(THIS_RUNTIME, namespace, { leaseMs: 1000 });
      using app = startTestServer(undefined, { store: await namespace.open() });
      using refusing = startTestServer(undefined, {
        store: await namespace.open(),
        onAbandoned: "refuse",
      });
      const first = await startHandler(owner, { plan: "until-aborted" });
      await Promise.all([assert.rejects(first.response), owner.kill()]);

      await assertProblem(retryUntilFinal(refusing.post), 500, "outcome_unknown");
      await assertProblem(app.post({ body: "1" }), 422, "payload_mismatch");
      const bodies = await runConcurrently(30, async () => {
        const response = await retryUntilFinal(app.post);
        return await response.text();
      });
      assert.equal(new Set(bodies).size, 1);
      assert.deepEqual(listAttempts(app), [2]);
      assert.equal(refusing.runs.length, 0);
    });

    test(`${kind}: 50 requests over two runtimes, with clocks two hours apart, run once`, async () => {
      await using namespace = createNamespace(kind);
      const options = { retentionMs: 60_000 };
      await using ahead = await startChild(THIS_RUNTIME, namespace, options, {
        clockSkewMs: HOUR_MS,
      });
      await using behind = await startChild(OTHER_RUNTIME, namespace, options, {
        clockSkewMs: -HOUR_MS,
      });
      const children = [ahead, behind];
      const listRuns = () => children.flatMap((child) => child.getValues("run"));

      // Each process is the owner once, and then both compete for a new key.
      for (const [key, owner] of Object.entries({ ahead, behind })) {
        const first = await startHandler(owner, { key, plan: "until-resumed" });
        const bodies = await raceClients({
          send: (clientIndex) => children[clientIndex % 2].post({ key }),
          conflictCount: CLIENT_COUNT,
          finishHandler: owner.resume,
        });
        assert.deepEqual([...new Set(bodies)], [await readText(first.response)]);
      }
      await raceClients({
        send: (clientIndex) =>
          children[clientIndex % 2].post({ key: "new", plan: "until-resumed" }),
        conflictCount: CLIENT_COUNT - 1,
        async finishHandler() {
          await waitUntil(() => listRuns().length >= 3);
          for (const child of children) child.resume();
        },
      });
      assert.deepEqual(listRuns(), [1, 1, 1]);
    });
  }
});
