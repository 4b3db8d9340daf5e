// A resumed attempt takes the same path: the order of results, and which failures are final.

import assert from "node:assert/strict";
import { describe, mock, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { IdempotencyError, MemoryStore, StoreError } from "../../mod.ts";
import { SimulatedCrash, TestStore } from "../../testing/mod.ts";
import { interceptStore } from "../support/http.ts";
import {
  AT_MOST_ONCE,
  captureConsoleErrors,
  createJob,
  ENCRYPTION,
  rejectAsDown,
  runConcurrently,
} from "./fixtures.ts";

const DOWN = { message: "down" };
const UNKNOWN = { code: "outcome_unknown" };

/**
 * `handler` gets the operation and `run(name, options)`, a step that adds its name to `effects`, or
 * throws while `failureCounts[name]` lasts.
 */
function createScenario(handler, failureCounts = {}, options = {}) {
  const store = new TestStore();
  const effects = [];
  const call = createJob((operation) => {
    function run(name, stepOptions) {
      return operation.step(name, () => {
        if (failureCounts[name]-- > 0) return rejectAsDown();
        effects.push(name);
        return name;
      }, stepOptions);
    }
    return handler({ step: operation.step, attempt: operation.attempt, run });
  }, { store, ...options });
  return { call, store, effects };
}

function failFirstAttempt(attempt) {
  if (attempt === 1) throw new Error("late");
}

describe("the order of results", () => {
  test("a race has the same winner in the retry", async () => {
    const { call, effects } = createScenario(async ({ step, run, attempt }) => {
      const fast = Promise.withResolvers();
      const winner = await Promise.race([
        step("slow", () => fast.promise.then(() => "slow")),
        step("fast", () => "fast").finally(fast.resolve),
      ]);
      await run(`book-${winner}`);
      failFirstAttempt(attempt);
    });
    await assert.rejects(call(), /late/);
    await call();
    assert.deepEqual(effects, ["book-fast"]);
  });

  test("steps that are stored in one write are delivered in separate macrotasks", async () => {
    const winners = [];
    const { call } = createScenario(async ({ run, attempt }) => {
      winners.push(await Promise.race([run("first").then().then().then(), run("second")]));
      failFirstAttempt(attempt);
    });
    await assert.rejects(call(), /late/);
    await call();
    assert.deepEqual(winners, ["first", "first"]);
  });

  test("all stored results precede a new one", async () => {
    const { call } = createScenario(async ({ run, attempt }) => {
      const runStored = async () => [await run("a"), await run("b"), await run("c")].join("");
      if (attempt === 1) await runStored().then(rejectAsDown);
      return await Promise.race([run("new"), runStored()]);
    });
    await assert.rejects(call(), DOWN);
    assert.equal(await call(), "abc");
  });

  test("a stored step that is not called blocks no other", async () => {
    const { call } = createScenario(async ({ run, attempt }) => {
      if (attempt === 1) await run("removed");
      await run("kept");
      failFirstAttempt(attempt);
      return await run("new");
    });
    await assert.rejects(call(), /late/);
    assert.equal(await call(), "new");
  });

  test("a failure that is stored after a later value keeps its position", async () => {
    const orders = [];
    const { call } = createScenario(
      async ({ step, run, attempt }) => {
        const order = [];
        const failed = run("a").catch(() => order.push("a"));
        // "b" is running, so the failure is delivered only after a lease.
        await Promise.all([failed, step("b", () => failed).then(() => order.push("b"))]);
        await run("c");
        orders.push(order.join(""));
        failFirstAttempt(attempt);
      },
      { a: 1 },
      { leaseMs: 200 },
    );
    await assert.rejects(call(), /late/);
    await call();
    assert.deepEqual(orders, ["ab", "ab"]);
  });

  test("steps run and resume while an application's test has mocked the timers", async () => {
    const { call, effects } = createScenario(async ({ run, attempt }) => {
      await run("ship").catch(() => run("refund"));
      failFirstAttempt(attempt);
    }, { ship: 1 });
    mock.timers.enable();
    try {
      await assert.rejects(call(), /late/);
      await call();
    } finally {
      mock.timers.reset();
    }
    assert.deepEqual(effects, ["refund"]);
  });
});

describe("a failure after which another step begins", () => {
  async function shipOrRefund({ run }) {
    try {
      await run("ship");
    } catch (error) {
      await run("refund");
      await run("notify");
      return error.message;
    }
  }

  for (const [description, options] of [["", {}], [", if encrypted", { encryption: ENCRYPTION }]]) {
    test(`keeps the retry in the catch block${description}`, async () => {
      const { call, store, effects } = createScenario(shipOrRefund, { ship: 1 }, options);
      store.crashAt("notify", "before");
      await assert.rejects(call(), SimulatedCrash);
      assert.equal(await call(), "down");
      assert.deepEqual(effects, ["refund", "notify"]);
    });
  }

  test("is stored before that step's work", async () => {
    const { call, store, effects } = createScenario(shipOrRefund, { ship: 1 });
    store.crashAt("refund", "before");
    await assert.rejects(call(), SimulatedCrash);
    await call();
    assert.deepEqual(effects, ["refund", "notify"]);
  });

  test("is not readable in an encrypted journal", async () => {
    const store = new MemoryStore();
    const journal = await createJob(async ({ step, id }) => {
      await step("ship", () => Promise.reject(new Error("card 4242 4242"))).catch(() => {});
      await step("refund", () => {});
      return (await store.inspect(id)).progress;
    }, { store, encryption: ENCRYPTION })();
    assert.match(journal, /"failure","ship"/);
    assert.doesNotMatch(journal, /4242 4242/);
  });

  test("is stored once for each call of a retry loop", async () => {
    const { call, effects } = createScenario(async ({ run, attempt }) => {
      await run("ship").catch(() => run("ship")).catch(() => run("refund"));
      failFirstAttempt(attempt);
    }, { ship: 2 });
    await assert.rejects(call(), /late/);
    await call();
    assert.deepEqual(effects, ["refund"]);
  });

  test("is followed by the value of a later call under the same name", async () => {
    const { call, effects } = createScenario(async ({ run, attempt }) => {
      const result = await run("ship").catch(async () => [await run("alert"), await run("ship")]);
      failFirstAttempt(attempt);
      return result;
    }, { ship: 1 });
    await assert.rejects(call(), /late/);
    assert.deepEqual(await call(), ["alert", "ship"]);
    assert.deepEqual(effects, ["alert", "ship"]);
  });

  test("replaces the outcome_unknown of an at-most-once step", async () => {
    const { call } = createScenario(async ({ run, attempt }) => {
      const message = await run("mail", AT_MOST_ONCE).catch((error) => error.message);
      await run("log");
      failFirstAttempt(attempt);
      return message;
    }, { mail: 1 });
    await assert.rejects(call(), /late/);
    assert.equal(await call(), "down");
  });

  test("makes the outcome unknown and is logged, if the handler rethrows it", async () => {
    using errors = captureConsoleErrors();
    const handler = ({ run }) => run("ship").finally(() => run("unlock"));
    const { call } = createScenario(handler, { ship: 1 }, { onEvent: undefined });
    await assert.rejects(call(), DOWN);
    await assert.rejects(call(), UNKNOWN);
    assert.equal(errors.lines.length, 1);
    assert.match(errors.lines[0], /is unknown after step "ship" failed: "down"/);
  });

  test("makes the outcome unknown, if a later attempt throws it as a cause", async () => {
    const { call } = createScenario(async ({ run, attempt }) => {
      const cause = await run("ship").catch((error) => error);
      await run("refund");
      failFirstAttempt(attempt);
      throw new Error("wrapped", { cause });
    }, { ship: 1 });
    await assert.rejects(call(), /late/);
    await assert.rejects(call(), /wrapped/);
    await assert.rejects(call(), UNKNOWN);
  });
});

describe("a failure is not final", () => {
  const PAYOUTS = ["a", "b", "c", "d", "e", "f"];

  /** As p-limit: a task starts as soon as another has returned or thrown. */
  function createLimiter(concurrency) {
    const slots = Array.from({ length: concurrency }, () => Promise.resolve());
    let taskCount = 0;
    return (task) => {
      const index = taskCount++ % concurrency;
      slots[index] = slots[index].then(task, task);
      return slots[index];
    };
  }

  const BATCHES = {
    "a pool of loops"({ run }) {
      const remaining = [...PAYOUTS];
      return runConcurrently(3, async () => {
        while (remaining.length > 0) await run(remaining.shift());
      });
    },
    "a limiter of 1": ({ run }) => runLimited(run, createLimiter(1)),
    "a limiter of 3": ({ run }) => runLimited(run, createLimiter(3)),
  };

  function runLimited(run, limit) {
    return Promise.all(PAYOUTS.map((name) => limit(() => run(name))));
  }

  for (const [description, handler] of Object.entries(BATCHES)) {
    for (const failing of [["b"], ["a", "b", "c"]]) {
      test(`if ${failing.join(", ")} of a batch in ${description} is not caught`, async () => {
        const failureCounts = Object.fromEntries(failing.map((name) => [name, 1]));
        const { call, effects } = createScenario(handler, failureCounts);
        await assert.rejects(call(), DOWN);
        await call().catch(() => call()).catch(() => call());
        assert.deepEqual(effects.toSorted(), PAYOUTS);
      });
    }
  }

  test("if the handler catches it and begins no other step", async () => {
    const { call } = createScenario(async ({ run, attempt }) => {
      const result = await run("ship").catch(() => "failed");
      failFirstAttempt(attempt);
      return result;
    }, { ship: 1 });
    await assert.rejects(call(), /late/);
    assert.equal(await call(), "ship");
  });

  test("if the next call of the same step succeeds, with the same id", async () => {
    const ids = [];
    const { call } = createScenario(async ({ step, run, attempt }) => {
      const ship = () => step("ship", ({ id }) => ids.push(id) === 1 ? rejectAsDown() : "shipped");
      const result = await (attempt === 1 ? ship().catch(ship) : ship());
      await run("confirm");
      failFirstAttempt(attempt);
      return result;
    });
    await assert.rejects(call(), /late/);
    assert.equal(await call(), "shipped");
    assert.deepEqual(ids, [ids[0], ids[0]]);
  });

  test("but an at-most-once step may not be called again", async () => {
    const handler = ({ run }) => run("mail", AT_MOST_ONCE).catch(() => run("mail", AT_MOST_ONCE));
    await assert.rejects(createScenario(handler, { mail: 1 }).call(), /"mail" is used twice/);
  });

  test("if isTransient accepts it: a step in finally throws it instead of running", async () => {
    const isTransient = (error) => error.message === "down";
    const handler = ({ run }) => run("ship", { isTransient }).finally(() => run("unlock"));
    const { call, effects } = createScenario(handler, { ship: 1 });
    await assert.rejects(call(), DOWN);
    assert.deepEqual(effects, []);
    await call();
    assert.deepEqual(effects, ["ship", "unlock"]);
  });

  test("if isTransient accepts it: later steps run once its own retry has succeeded", async () => {
    const { call } = createScenario(async ({ run }) => {
      const ship = () => run("ship", { isTransient: () => true });
      await ship().catch(ship);
      return await run("confirm");
    }, { ship: 1 });
    assert.equal(await call(), "confirm");
  });

  test("if isTransient throws", async () => {
    using errors = captureConsoleErrors();
    const options = { isTransient: (error) => error.response.status === 503 };
    const handler = ({ run }) => run("ship", options).catch(() => run("refund"));
    const { call } = createScenario(handler, { ship: 1 });
    await assert.rejects(call(), DOWN);
    assert.equal(await call(), "ship");
    assert.match(errors.lines[0], /"isTransient" failed/);
  });

  test("if it is store_unavailable, after which no step begins", async () => {
    const memory = new MemoryStore();
    let isFull = false;
    const checkpoint = (...args) =>
      isFull ? Promise.reject(new StoreError("full", "out of memory")) : memory.checkpoint(...args);
    const call = createJob(
      ({ step, attempt }) =>
        step("ship", () => isFull = attempt === 1).catch(() => {
          isFull = false;
          return step("refund", assert.fail);
        }),
      { store: interceptStore(memory, { checkpoint }), leaseMs: 200, storeTimeoutMs: 200 },
    );
    await assert.rejects(call(), { code: "store_unavailable" });
    assert.equal(await call(), true);
  });
});

test("a failure is delivered only once no other step is running", async () => {
  const order = [];
  const { call } = createScenario(({ step, run }) =>
    Promise.all([
      run("fails").catch(() => order.push("fails")),
      step("slow", () => sleep(20)).then(() => order.push("slow")),
    ]), { fails: 1 });
  await call();
  assert.deepEqual(order, ["slow", "fails"]);
});

describe("a stored failure", () => {
  class ProviderError extends Error {
    name = "ProviderError";
    code = "declined";
    response = { status: 402 };
  }
  class CardError extends ProviderError {}

  /** What the retry's step throws, after that of the first attempt has thrown `thrown`. */
  async function restore(thrown, options) {
    let restored;
    const call = createJob(async ({ step, attempt }) => {
      await step("a", () => Promise.reject(thrown), options).catch((error) => restored = error);
      await step("b", () => {});
      failFirstAttempt(attempt);
    });
    await assert.rejects(call(), /late/);
    await call();
    return restored;
  }

  test("keeps its name, message and primitive members, but not an unlisted class", async () => {
    const error = await restore(Object.assign(new CardError("no"), { amount: 5n }));
    assert.equal(Object.getPrototypeOf(error), Error.prototype);
    assert.equal(error.message, "no");
    assert.deepEqual({ ...error }, { name: "ProviderError", code: "declined", amount: 5n });
  });

  test("gets the most specific of its classes in errorClasses", async () => {
    const both = { errorClasses: [ProviderError, CardError] };
    assert.ok(await restore(new CardError(), both) instanceof CardError);
    const base = { errorClasses: [ProviderError] };
    assert.ok(await restore(new CardError(), base) instanceof ProviderError);
  });

  const BUILT_IN_ERRORS = [
    new RangeError("too far"),
    new AggregateError([], "all failed"),
    new DOMException("too slow", "TimeoutError"),
    new IdempotencyError("in_progress"),
  ];
  for (const thrown of BUILT_IN_ERRORS) {
    test(`keeps the class ${thrown.constructor.name}`, async () => {
      const describeError = (
        { constructor, name, message, code },
      ) => [constructor, name, message, code];
      const restored = await restore(thrown);
      assert.notEqual(restored, thrown);
      assert.deepEqual(describeError(restored), describeError(thrown));
    });
  }

  test("may be a value that is not an Error", async () => {
    for (const thrown of ["no", undefined, null, { status: 402 }]) {
      assert.deepEqual(await restore(thrown), thrown);
    }
  });
});
