// Events: their fields, their labels, their errors and their async context.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, test } from "node:test";
import { Hono } from "hono";
import { decodeLabels } from "../../formats/labels.ts";
import { idempotency } from "../../middleware/hono.ts";
import { MemoryStore } from "../../mod.ts";
import { logFailureEvent } from "../../protocol/events.ts";
import { TestStore } from "../../testing/mod.ts";
import {
  assertProblem,
  createRequestInit,
  interceptStore,
  readText,
  scope,
  startTestServer,
} from "../support/http.ts";
import { assertStatus, captureConsoleErrors, createJob, waitForever } from "./fixtures.ts";

/** A test server's events, without the fields that every event has. */
function listEventDetails(app) {
  return app.events.map(({ id: _id, attempt: _attempt, storeMs: _storeMs, ...details }) => details);
}

describe("events", () => {
  test("a recorded response and its replay have the status", async () => {
    using app = startTestServer(() => new Response(null, { status: 402 }));
    await assertStatus(app.post(), 402);
    await assertStatus(app.post(), 402);
    assert.deepEqual(listEventDetails(app), [
      { outcome: "recorded", result: "response", status: 402 },
      { outcome: "replayed", result: "response", status: 402 },
    ]);
  });

  test('a throw is recorded as "unknown", and its retry is rejected', async () => {
    using app = startTestServer(() => assert.fail("declined"));
    await assertStatus(app.post(), 599);
    await assertStatus(app.post(), 500);
    assert.deepEqual(listEventDetails(app), [
      { outcome: "recorded", result: "unknown" },
      { outcome: "refused", code: "outcome_unknown", status: 500 },
    ]);
  });

  test('a response above maxResponseBytes is recorded as "unavailable"', async () => {
    using app = startTestServer(() => new Response("x".repeat(11)), { maxResponseBytes: 10 });
    await readText(app.post());
    assert.deepEqual(listEventDetails(app), [{ outcome: "recorded", result: "unavailable" }]);
  });

  test('a retryable response is "released", with its status', async () => {
    using app = startTestServer(() => new Response(null, { status: 429 }));
    await assertStatus(app.post(), 429);
    assert.deepEqual(listEventDetails(app), [{ outcome: "released", status: 429 }]);
  });

  test('a request without a key is "unprotected"', async () => {
    using app = startTestServer(undefined, { required: false });
    await readText(app.post({ key: null }));
    assert.deepEqual(listEventDetails(app), [{ outcome: "unprotected" }]);
  });

  test("an operation with steps has an event for each step and each attempt", async () => {
    const store = new TestStore();
    using app = startTestServer(async (_, { step, atomically, attempt }) => {
      await store.transaction((transaction) => step("order", transaction, () => "secret"));
      if (attempt === 1) return new Response(null, { status: 502 });
      await step("charge", () => "secret");
      return await store.transaction((transaction) =>
        atomically(transaction, () => new Response())
      );
    }, { store });
    await assertStatus(app.post(), 502);
    await assertStatus(app.post(), 200);
    const events = listEventDetails(app).map(({ step, ...event }) =>
      step ? { ...event, step: { name: step.name, resumed: step.resumed } } : event
    );
    assert.deepEqual(events, [
      { outcome: "step", step: { name: "order", resumed: false } },
      { outcome: "suspended", status: 502 },
      { outcome: "step", step: { name: "order", resumed: true } },
      { outcome: "step", step: { name: "charge", resumed: false } },
      { outcome: "recorded", result: "response", status: 200 },
    ]);
  });
});

describe("labels", () => {
  const tenant = `Zoë's "shop"\n\0`;

  /** Each function makes one call whose `labels` option reads the user from its arguments. */
  const ENTRY_POINTS = {
    async withIdempotency(options) {
      const labels = (request) => ({ user: scope(request), tenant, omitted: null });
      using app = startTestServer(undefined, { ...options, labels });
      await readText(app.post());
    },
    async Hono(options) {
      const app = new Hono();
      app.use((context, next) => {
        context.set("user", "ada");
        return next();
      });
      const labels = (context) => Promise.resolve({ user: context.get("user"), tenant });
      app.use(idempotency({ ...options, scope: () => "ada", labels }));
      app.post("/", (context) => context.text("ok"));
      await readText(app.request("/", createRequestInit()));
    },
    async once(options) {
      await createJob(() => 1, { ...options, labels: (user) => ({ user, tenant }) })("ada");
    },
  };

  for (const [name, callOnce] of Object.entries(ENTRY_POINTS)) {
    test(`${name}: the record and its event have the labels`, async () => {
      const store = new MemoryStore();
      const events = [];
      await callOnce({ store, onEvent: (event) => events.push(event) });

      assert.equal(events.length, 1);
      const [{ id, labels }] = events;
      assert.deepEqual(labels, { user: "ada", tenant });
      assert.deepEqual(decodeLabels((await store.inspect(id)).labels), labels);
    });
  }

  test("invalid labels are rejected before the handler runs", async () => {
    const nineLabels = Object.fromEntries([..."abcdefghi"].map((name) => [name, ""]));
    const invalidLabels = [
      undefined,
      "acme",
      ["acme"],
      new Map(),
      { id: 7 },
      { "a=b": "" },
      { a: "x".repeat(256) },
      nineLabels,
    ];
    for (const labels of invalidLabels) {
      await assert.rejects(createJob(assert.fail, { labels: () => labels })(), /"labels"/);
    }
  });

  test("the option must be a function", () => {
    const options = { labels: { tenant: "acme" } };
    assert.throws(() => createJob(assert.fail, options), /"labels" must be a function/);
  });

  test('the option needs a store with a "list" method', () => {
    const options = { labels: () => ({}), store: interceptStore(new MemoryStore()) };
    assert.throws(() => createJob(assert.fail, options), /"list" method/);
  });
});

describe("the error of a store_failed event", () => {
  async function getStoreError(reserve) {
    const store = interceptStore(new MemoryStore(), { reserve });
    using app = startTestServer(undefined, { store });
    await assertProblem(app.post(), 503, "store_unavailable");
    return app.events[0].error;
  }

  function reserveWithBug(claim) {
    return claim.missing.member;
  }

  test("omits the query and the parameters that a driver attached", async () => {
    const cause = Object.assign(new Error("broken pipe"), { args: ["secret"] });
    const driverError = new Error("Failed query, params: secret", { cause });
    const error = await getStoreError(() => Promise.reject(driverError));
    assert.equal(error.message, "broken pipe");
    assert.equal(error.cause, undefined);
    assert.equal(error.args, undefined);
  });

  test("keeps the stack of a bug in a custom store", async () => {
    const error = await getStoreError(reserveWithBug);
    assert.match(error.stack, /^TypeError: .*reserveWithBug/s);
  });

  test("is printed with that stack by the default logger", async () => {
    const error = await getStoreError(reserveWithBug);
    using output = captureConsoleErrors();
    logFailureEvent({ outcome: "store_failed", id: "id", attempt: 0, storeMs: 0, error });
    assert.match(output.lines[0], /the store failed on record id: .*reserveWithBug/s);
  });
});

/** The store methods and the options that cause each event from a timer that all requests share. */
const TIMER_EVENTS = {
  timed_out: { methods: {}, options: { maxRunMs: 30 } },
  lease_lost: { methods: { renew: () => Promise.resolve(false) }, options: { leaseMs: 400 } },
  store_failed: { methods: { renew: waitForever }, options: { leaseMs: 400, storeTimeoutMs: 100 } },
};

for (const [outcome, { methods, options }] of Object.entries(TIMER_EVENTS)) {
  test(`${outcome}: onEvent and abort listeners run in their own request's async context`, async () => {
    const storage = new AsyncLocalStorage();
    const keys = ["a", "b", "c"];
    const keysById = new Map();
    const callbacks = [];
    const noteCallback = (type, key) => callbacks.push({ type, key, context: storage.getStore() });
    function waitForAbort({ id, key, signal }) {
      keysById.set(id, key);
      return new Promise((resolve) => {
        signal.addEventListener("abort", () => resolve(noteCallback("abort", key)));
      });
    }
    const call = createJob(waitForAbort, {
      store: interceptStore(new MemoryStore(), methods),
      onEvent: (event) => noteCallback(event.outcome, keysById.get(event.id)),
      ...options,
    });
    await Promise.allSettled(keys.map((key) => storage.run(key, () => call(key))));

    for (const expectedType of [outcome, "abort"]) {
      const ofType = callbacks.filter(({ type }) => type === expectedType);
      assert.deepEqual(new Set(ofType.map(({ key }) => key)), new Set(keys));
    }
    assert.deepEqual(callbacks.filter(({ key, context }) => key !== context), []);
  });
}
