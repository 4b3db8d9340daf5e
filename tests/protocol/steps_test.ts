// The rules of steps: their arguments, ids, values and outcomes.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { Hono } from "hono";
import { idempotency } from "../../middleware/hono.ts";
import { MemoryStore, operationOf } from "../../mod.ts";
import {
  assertProblem,
  createRequestInit,
  interceptStore,
  readText,
  startTestServer,
  waitUntil,
} from "../support/http.ts";
import {
  assertStatus,
  AT_MOST_ONCE,
  createJob,
  readThrownMessage,
  rejectAsDown,
} from "./fixtures.ts";

describe("step() throws before its work runs", () => {
  const work = () => assert.fail("The work ran");

  function assertTypeError(handler, message) {
    return assert.rejects(createJob(handler)(), { name: "TypeError", message });
  }

  test("if its name is not a string of 1 to 255 characters", async () => {
    for (const name of ["", 1, "n".repeat(256)]) {
      await assertTypeError(({ step }) => step(name, work), /name must be/);
    }
  });

  test("if its arguments match no overload", async () => {
    await assertTypeError(({ step }) => step("a"), /takes a name and a function/);
    await assertTypeError(({ step }) => step("a", work, work), /takes a name and a function/);
  });

  test("if an option is unknown", async () => {
    const handler = ({ step }) => step("a", work, { retries: 3 });
    await assertTypeError(handler, /"retries" is not an option/);
  });

  const INVALID_OPTIONS = [
    [{ isTransient: true }, /"isTransient" must be a function/],
    [{ errorClasses: TypeError }, /"errorClasses" must be an array of classes/],
    [{ errorClasses: [() => {}] }, /"errorClasses" must be an array of classes/],
    [{ transaction: {} }, /"transaction" must be a function/],
    [{ transaction: work, onAbandoned: "refuse" }, /takes no "onAbandoned"/],
    [{ transaction: () => {} }, /resolved without calling run/],
    [{ transaction: (run) => run({}) }, /as store\.within/],
  ];
  test("if an option is invalid", async () => {
    for (const [options, message] of INVALID_OPTIONS) {
      await assertTypeError(({ step }) => step("a", work, options), message);
    }
  });

  test("if onAbandoned is invalid, and leaves the name unused", async () => {
    const call = createJob(async ({ step }) => {
      await assert.rejects(step("a", work, { onAbandoned: "never" }), /"onAbandoned"/);
      return await step("a", () => 1);
    });
    assert.equal(await call(), 1);
  });

  test("if its name is used twice", async () => {
    await assertTypeError(async ({ step }) => {
      await step("a", () => 1);
      await step("a", work);
    }, /"a" is used twice/);
  });

  test("if it is inside another step, even after an await", async () => {
    await assertTypeError(({ step }) =>
      step("outer", async () => {
        await Promise.resolve();
        await step("inner", work);
      }), /"inner" is inside a step/);
  });

  test('if the store has no "checkpoint" method', async () => {
    const store = interceptStore(new MemoryStore());
    await assert.rejects(
      createJob(({ step }) => step("a", work), { store })(),
      /"checkpoint" method/,
    );
  });
});

describe("a step's id", () => {
  const respondWithStepId = async (_, { step }) => new Response(await step("a", ({ id }) => id));

  test("differs with the key", async () => {
    using app = startTestServer(respondWithStepId);
    assert.notEqual(await readText(app.post()), await readText(app.post({ key: "other" })));
  });

  test("differs with the payload of a forgotten key", async () => {
    using app = startTestServer(respondWithStepId);
    const firstId = await readText(app.post());
    await app.store.forget(app.runs[0].id);
    assert.notEqual(await readText(app.post({ body: "1" })), firstId);
  });

  test("is the same if a forgotten key is used with the same payload", async () => {
    using app = startTestServer(respondWithStepId);
    const firstId = await readText(app.post());
    await app.store.forget(app.runs[0].id);
    assert.equal(await readText(app.post()), firstId);
  });
});

describe("a step's value", () => {
  test("is decoded in the first attempt too, so a driver's rows become a plain array", async () => {
    class Rows extends Array {
      count = 1;
    }
    const call = createJob(({ step }) => step("rows", () => Rows.of({ id: 1 })));
    assert.deepEqual(await call(), [{ id: 1 }]);
  });

  const UNSERIALIZABLE_VALUES = {
    "contains a Response": {
      value: { charge: { client: new Response() } },
      message: /"pay": its value\.charge\.client cannot/,
    },
    "is too large": {
      value: "x".repeat(9 * 1024 * 1024),
      message: /"pay": its value is too large/,
    },
  };

  for (const [defect, { value, message }] of Object.entries(UNSERIALIZABLE_VALUES)) {
    test(`that ${defect} is a TypeError in every attempt, and the step runs once`, async () => {
      let runCount = 0;
      function pay() {
        runCount++;
        return value;
      }
      const call = createJob(async ({ step, attempt }) => {
        if (attempt > 1) return await step("pay", pay);
        await assert.rejects(step("pay", pay), message);
        await rejectAsDown();
      });
      await assert.rejects(call(), { message: "down" });
      await assert.rejects(call(), { name: "TypeError", message });
      await assert.rejects(call(), { code: "outcome_unknown" });
      assert.equal(runCount, 1);
    });
  }
});

describe("an operation with steps", () => {
  test("records a 402", async () => {
    using app = startTestServer(async (_, { step }) => {
      await step("charge", () => "declined");
      return new Response(null, { status: 402 });
    });
    await assertStatus(app.post(), 402);
    await assertStatus(app.post(), 402);
    assert.equal(app.runs.length, 1);
  });

  for (const [cause, status] of [["a 429", 429], ["release()", 200]]) {
    test(`keeps its journal and its payload after ${cause}`, async () => {
      let chargeCount = 0;
      using app = startTestServer(async (_, { step, release }) => {
        await step("charge", () => chargeCount++);
        if (status === 200) release();
        return new Response(null, { status });
      });
      await assertStatus(app.post(), status);
      await assertProblem(app.post({ body: "1" }), 422, "payload_mismatch");
      await assertStatus(app.post(), status);
      assert.equal(app.runs.length, 2);
      assert.equal(chargeCount, 1);
    });
  }

  test("keeps its lease until a step that outlives the handler has ended", async () => {
    const gate = Promise.withResolvers();
    let runCount = 0;
    function runSlowly() {
      runCount++;
      return gate.promise;
    }
    using app = startTestServer(async (_, { step, attempt }) => {
      const slowStep = step("slow", runSlowly);
      if (attempt === 1) await step("quick", rejectAsDown);
      return new Response(await slowStep);
    });
    const first = app.post();
    await waitUntil(() => runCount > 0);
    await assertProblem(app.post(), 409, "in_progress");

    gate.resolve("stored");
    assert.equal(await readThrownMessage(first), "down");
    assert.equal(await readText(app.post()), "stored");
    assert.equal(runCount, 1);
  });

  test('in once, throws and then records the outcome_unknown of a "refuse" step', async () => {
    const call = createJob(({ step }) => step("send", rejectAsDown, AT_MOST_ONCE));
    await assert.rejects(call(), /down/);
    await assert.rejects(call(), { code: "outcome_unknown" });
    await assert.rejects(call(), { code: "outcome_unknown" });
  });

  test("behind Hono's onError, resumes after a throw and records a step's outcome_unknown", async () => {
    const app = new Hono();
    app.onError((error, context) => context.text(error.message, 500));
    app.use(idempotency({ store: new MemoryStore(), scope: () => "ada" }));
    app.post("/", async (context) => {
      return context.json(await operationOf(context.req).step("send", rejectAsDown, AT_MOST_ONCE));
    });
    const post = () => app.request("/", createRequestInit());

    assert.equal(await (await post()).text(), "down");
    assert.match(await (await post()).text(), /may have taken effect/);
    await assertProblem(post(), 500, "outcome_unknown");
  });
});
