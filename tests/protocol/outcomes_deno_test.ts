// Which results are recorded or released, and what a record holds and replays.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { describe, test } from "node:test";
import { MemoryStore } from "../../mod.ts";
import { execute } from "../../protocol/execute.ts";
import { createContext } from "../../protocol/options.ts";
import { TestStore } from "../../testing/mod.ts";
import {
  assertProblem,
  interceptStore,
  readText,
  retryUntilFinal,
  startTestServer,
  waitUntil,
} from "../support/http.ts";
import {
  assertStatus,
  captureConsoleErrors,
  createJob,
  ENCRYPTION,
  rejectAsDown,
  runConcurrently,
  startReplacedOwner,
} from "./fixtures.ts";

describe("a released key", () => {
  test("stays in progress after release() until the handler has thrown", async () => {
    const gate = Promise.withResolvers();
    using app = startTestServer((_, { attempt, release }) => {
      if (attempt > 1) return new Response();
      release();
      return gate.promise;
    });
    const first = app.post();
    await waitUntil(() => app.runs.length > 0);
    await assertProblem(app.post(), 409, "in_progress");

    gate.reject(new Error("no effect"));
    await assertStatus(first, 599);
    await readText(app.post({ body: '"corrected"' }));
  });

  for (const path of ["/orders", "/a%40b"]) {
    test(`does not fill the store, under the path ${path}`, async () => {
      using app = startTestServer(() => new Response(null, { status: 429 }), {
        store: new MemoryStore({ maxBytes: 10_000 }),
        leaseMs: 100,
      });
      for (let key = 0; key < 40; key++) {
        await assertStatus(retryUntilFinal(() => app.post({ path, key })), 429);
      }
    });
  }
});

describe("the retryable option", () => {
  test("frees the key of an error for which it returns true", async () => {
    using app = startTestServer(() => Promise.reject(new RangeError("invalid amount")), {
      retryable: (error) => error instanceof RangeError,
    });
    await assertStatus(app.post(), 599);
    await assertStatus(app.post(), 599);
    assert.equal(app.runs.length, 2);
  });

  const INVALID_CALLBACKS = {
    "is async": () => Promise.resolve(false),
    "throws": () => assert.fail("a bug"),
  };
  for (const [defect, retryable] of Object.entries(INVALID_CALLBACKS)) {
    test(`frees nothing and is logged if it ${defect}`, async () => {
      using output = captureConsoleErrors();
      using app = startTestServer(rejectAsDown, { retryable });
      await assertStatus(app.post(), 599);
      await assertProblem(app.post(), 500, "outcome_unknown");
      assert.equal(app.runs.length, 1);
      assert.equal(output.lines.filter((line) => line.includes('"retryable"')).length, 1);
    });
  }

  async function countRetryableCalls(handler, store) {
    let callCount = 0;
    function retryable() {
      callCount++;
    }
    using app = startTestServer(handler, { store, retryable });
    await readText(app.post());
    return callCount;
  }

  test("is called once for the response of a handler with steps", async () => {
    const handler = async (_, { step }) => new Response(await step("charge", () => "paid"));
    assert.equal(await countRetryableCalls(handler, new MemoryStore()), 1);
  });

  test("is called once for the response of atomically", async () => {
    const store = new TestStore();
    const handler = (_, { atomically }) =>
      store.transaction((transaction) => atomically(transaction, () => new Response("paid")));
    assert.equal(await countRetryableCalls(handler, store), 1);
  });
});

describe("a replaced owner", () => {
  test("does not send its successor's response to another payload", async () => {
    const store = new MemoryStore();
    using replaced = await startReplacedOwner({ store });
    using successor = startTestServer(undefined, { store });
    await readText(successor.post({ body: '{"other":true}' }));

    replaced.respond(new Response("first"));
    await assertProblem(replaced.response, 422, "payload_mismatch");
  });

  test("of a once call returns the recorded value", async () => {
    const store = new MemoryStore();
    const runSuccessor = createJob(() => "second", { store });
    const runReplacedOwner = createJob(async ({ id }) => {
      await store.forget(id, { force: true });
      await runSuccessor();
      return "first";
    }, { store: interceptStore(store, {}) });

    assert.equal(await runReplacedOwner(), "second");
  });
});

test("a fingerprint is salted: one payload has a different one for each scope, path and key", async () => {
  const card = "4242424242424242 123";
  const store = new MemoryStore();
  const ids = [];
  for (const [path, fingerprint] of [["/default", undefined], ["/custom", () => card]]) {
    using app = startTestServer(undefined, { store, fingerprint });
    for (const identity of [{}, { user: "bob" }, { key: "other" }]) {
      await readText(app.post({ path, body: card, ...identity }));
    }
    ids.push(...app.runs.map(({ id }) => id));
  }
  const call = createJob(({ id }) => id, { store, fingerprint: () => card });
  ids.push(await call("a"), await call("b"));

  const records = await Promise.all(ids.map((id) => store.inspect(id)));
  const prefixes = new Set(records.map(({ fingerprint }) => fingerprint.slice(0, 20)));
  assert.equal(prefixes.size, 8);
  const unsaltedDigest = createHash("sha256").update(card).digest("base64url");
  assert.ok(!prefixes.has(unsaltedDigest.slice(0, 20)));
});

for (const [form, encryption] of Object.entries({ plaintext: undefined, encrypted: ENCRYPTION })) {
  test(`concurrent replays of a large ${form} record share one body`, async () => {
    const context = createContext({ store: new MemoryStore(), encryption });
    const head = { status: 200, statusText: "", headers: [] };
    const adapter = {
      capture: (body, recorder) => recorder.record({ kind: "response", head, body }),
      replay: ({ body }) => body,
      getStatusClass: () => "success",
      isRetryable: () => false,
    };
    const handle = () => "0123456789".repeat(100_000);
    const job = { key: "k", id: crypto.randomUUID(), fingerprint: "-", handle };
    await execute(context, adapter, job);

    const bodies = await runConcurrently(3, () => execute(context, adapter, job));
    assert.equal(new Set(bodies).size, 1);
    assert.ok(bodies[0] instanceof Uint8Array);
  });
}
