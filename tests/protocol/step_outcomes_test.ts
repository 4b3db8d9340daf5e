// What is recorded and reported for a handler with steps: after a deploy, a thrown decline or a limit.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import { idempotency as expressIdempotency } from "../../middleware/express.ts";
import { idempotency } from "../../middleware/hono.ts";
import { MemoryStore, operationOf } from "../../mod.ts";
import { MAX_STEPS } from "../../protocol/steps/runner.ts";
import { createRequestInit, startTestServer } from "../support/http.ts";
import {
  assertStatus,
  captureConsoleErrors,
  createJob,
  rejectAsDown,
  runConcurrently,
} from "./fixtures.ts";

describe("an attempt that skips a stored step", () => {
  test("sends a 400 without recording it, and keeps the journal", async () => {
    let chargeCount = 0;
    using app = startTestServer(async (_, { step, attempt }) => {
      if (attempt === 2) return new Response(null, { status: 400 });
      await step("charge", () => chargeCount++);
      return new Response(null, { status: attempt === 1 ? 503 : 201 });
    });
    for (const status of [503, 400, 201]) await assertStatus(app.post(), status);
    assert.equal(chargeCount, 1);
    const { outcome, unvisitedSteps } = app.events.find(({ status }) => status === 400);
    assert.deepEqual([outcome, unvisitedSteps], ["suspended", ["charge"]]);
  });

  test("records a success, and the default logger names the step", async () => {
    using errors = captureConsoleErrors();
    const call = createJob(async ({ step, attempt }) => {
      await step(attempt === 1 ? "charge" : "charge-card", () => {});
      return attempt === 1 ? await rejectAsDown() : attempt;
    }, { onEvent: undefined });
    await assert.rejects(call(), /down/);
    assert.deepEqual([await call(), await call()], [2, 2]);
    assert.equal(errors.lines.length, 1);
    assert.match(errors.lines[0], /attempt 2 of record \w+ skipped the stored steps \["charge"\]/);
  });
});

describe("behind a framework's error handler", () => {
  const scope = () => "ada";

  /** Resolves with the status of each of two requests, and whether the second is a replay. */
  async function postTwiceToHono(handler, options, onError) {
    const app = new Hono();
    if (onError) app.onError(onError);
    app.use(idempotency({ store: new MemoryStore(), scope, onEvent() {}, ...options }));
    app.post("/", (context) => handler(operationOf(context.req)));
    const first = await app.request("/", createRequestInit());
    const second = await app.request("/", createRequestInit());
    return [first.status, second.status, second.headers.has("idempotent-replayed")];
  }

  test("a decline that is thrown after a step is recorded, although errors are retryable", async () => {
    const retryable = (outcome) => outcome instanceof Error || undefined;
    async function decline({ step }) {
      await step("charge", () => "declined");
      throw new HTTPException(402);
    }
    assert.deepEqual(await postTwiceToHono(decline, { retryable }), [402, 402, true]);
  });

  test("a stored failure that becomes a 402 is recorded", async () => {
    const decline = ({ step }) =>
      step("charge", () => Promise.reject(new HTTPException(402)))
        .finally(() => step("cancel", () => {}));
    assert.deepEqual(await postTwiceToHono(decline), [402, 402, true]);
  });

  /** Like a limiter, it calls the second step as soon as the first has failed. */
  async function runBatch({ step, attempt }) {
    const first = step("a", () => attempt === 1 ? rejectAsDown() : undefined);
    await Promise.all([first, first.catch(() => {}).then(() => step("b", () => {}))]);
    return new Response(null, { status: 201 });
  }

  test("an uncaught failure is not final while Hono's slow onError runs", async () => {
    const onError = (_, context) => sleep(20).then(() => context.text("failed", 500));
    assert.deepEqual(await postTwiceToHono(runBatch, {}, onError), [500, 201, false]);
  });

  test("an uncaught failure is not final while Express's slow error handler runs", async () => {
    const app = express()
      .use(expressIdempotency({ store: new MemoryStore(), scope, onEvent() {} }))
      .post("/", (req, res) => runBatch(operationOf(req)).then(() => res.sendStatus(201)))
      .use((_error, _req, res, _next) => sleep(20).then(() => res.sendStatus(500)));
    const { promise: listening, resolve } = Promise.withResolvers();
    const server = app.listen(0, "127.0.0.1", resolve);
    try {
      await listening;
      const post = () => fetch(`http://127.0.0.1:${server.address().port}`, createRequestInit());
      await assertStatus(post(), 500);
      await assertStatus(post(), 201);
    } finally {
      server.closeAllConnections();
      server.close();
    }
  });
});

test("a step beyond the limit is a final failure, which is logged", async () => {
  using errors = captureConsoleErrors();
  const call = createJob(
    ({ step }) => runConcurrently(MAX_STEPS + 1, (index) => step(`payout-${index}`, () => {})),
    { onEvent: undefined },
  );
  await assert.rejects(call(), RangeError);
  await assert.rejects(call(), { code: "outcome_unknown" });
  assert.equal(errors.lines.length, 1);
  assert.match(
    errors.lines[0],
    new RegExp(`is unknown .* exceeds the limit of ${MAX_STEPS} steps`),
  );
});

test("a step that is called after the outcome says that the operation has finished", async () => {
  let lateStep;
  await createJob(({ step }) => void (lateStep = step))();
  await assert.rejects(
    lateStep("late", assert.fail),
    /"late" was called after its operation has fin/,
  );
});

describe("a failed step", () => {
  const error = new Error("down");

  async function runFailingStep() {
    const events = [];
    let stepId;
    const call = createJob(({ step }) =>
      step("ship", async ({ id }) => {
        stepId = id;
        await sleep(5);
        throw error;
      }), { onEvent: (event) => events.push(event) });
    await assert.rejects(call(), error);
    return { events, stepId };
  }

  test("has an event with its id, duration and error", async () => {
    const { events: [{ outcome, step: { durationMs, ...step } }], stepId } = await runFailingStep();
    assert.equal(outcome, "step");
    assert.deepEqual(step, { name: "ship", id: stepId, resumed: false, error });
    assert.ok(durationMs > 0);
  });

  test("is in the suspended event", async () => {
    const { events: [failed, suspended] } = await runFailingStep();
    assert.deepEqual([suspended.outcome, suspended.step], ["suspended", failed.step]);
  });
});

describe("wrapStep", () => {
  test("gives the work its async context, and is not called for a stored step", async () => {
    const span = new AsyncLocalStorage();
    const seen = [];
    const call = createJob(async ({ step, attempt }) => {
      await step(
        "charge",
        ({ id }) => void seen.push({ name: "charge", id, attempt }, span.getStore()),
      );
      if (attempt === 1) await rejectAsDown();
    }, { wrapStep: (step, run) => span.run(step, run) });
    await assert.rejects(call(), /down/);
    await call();
    assert.deepEqual(seen, [seen[0], seen[0]]);
  });

  const FAULTY_WRAPPERS = {
    "throws": () => rejectAsDown(),
    "never calls run": () => {},
    "calls run twice": (_, run) => run().finally(run),
    "swallows the result": (_, run) => run().then(() => {}, () => {}),
  };
  for (const [defect, wrapStep] of Object.entries(FAULTY_WRAPPERS)) {
    test(`that ${defect} changes no result`, async () => {
      let runCount = 0;
      const call = createJob(async ({ step }) => {
        assert.equal(await step("a", () => ++runCount), 1);
        await step("b", () => Promise.reject(new RangeError()));
      }, { wrapStep });
      await assert.rejects(call(), RangeError);
      assert.equal(runCount, 1);
    });
  }
});
