// The records that handlers and steps leave, on every store.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { decodeJournal } from "../../formats/journal.ts";
import { drain } from "../../mod.ts";
import { assertProblem, readText, REPLAYED, startTestServer, watchCalls } from "../support/http.ts";
import { createFileNamespace, createNamespace, KINDS, redis, sql } from "../support/stores.ts";
import { VALUES } from "../support/values.ts";
import {
  assertStatus,
  AT_MOST_ONCE,
  createJob,
  listAttempts,
  readThrownMessage,
  rejectAsDown,
  runConcurrently,
  startReplacedOwner,
} from "./fixtures.ts";

const UUID_V8 = /^[\da-f]{8}-[\da-f]{4}-8[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/;

KINDS.forEach(describeRecords);

function describeRecords(kind) {
  const sharedNamespace = createFileNamespace(kind);
  let sharedStore;

  /** The store that the tests share, with a scope that separates one test's keys from the others'. */
  async function createScopedOptions() {
    sharedStore ??= await sharedNamespace.open();
    const scope = crypto.randomUUID();
    return { store: sharedStore, scope: () => scope };
  }

  describe(`outcomes on ${kind}`, () => {
    test("a handler that throws is not run again, and its message is not stored or replayed", async () => {
      using app = startTestServer(() => assert.fail("card 4242"), await createScopedOptions());
      assert.equal(await readThrownMessage(app.post()), "card 4242");

      const retry = await app.post();
      await assertProblem(retry.clone(), 500, "outcome_unknown");
      assert.doesNotMatch(await retry.text(), /4242/);
      assert.doesNotMatch((await app.store.inspect(app.runs[0].id)).result, /4242/);
      assert.equal(app.runs.length, 1);
    });

    for (const status of [402, 500]) {
      test(`a ${status} is recorded`, async () => {
        const handler = () => new Response(null, { status });
        using app = startTestServer(handler, await createScopedOptions());
        await assertStatus(app.post(), status);
        await assertStatus(app.post(), status);
        assert.deepEqual(listAttempts(app), [1]);
      });
    }

    for (const status of [401, 403, 425, 429]) {
      test(`a ${status} frees the key`, async () => {
        const handler = () => new Response(null, { status });
        using app = startTestServer(handler, await createScopedOptions());
        await assertStatus(app.post(), status);
        await assertStatus(app.post(), status);
        assert.deepEqual(listAttempts(app), [1, 2]);
      });
    }

    test("release() frees the key of a 200", async () => {
      using app = startTestServer((_, { release }) => {
        release();
        return new Response();
      }, await createScopedOptions());
      await assertStatus(app.post(), 200);
      await assertStatus(app.post(), 200);
      assert.deepEqual(listAttempts(app), [1, 2]);
    });

    test("50 concurrent retries to an escaped path all replay, and write nothing", async () => {
      await using namespace = createNamespace(kind);
      const store = await namespace.open();
      using app = startTestServer(undefined, { store });
      const request = { path: "/users/a%40b.com/pay" };
      const firstBody = await readText(app.post(request));
      const releases = watchCalls(store, "release");

      const bodies = await runConcurrently(50, () => readText(app.post(request), REPLAYED));
      assert.deepEqual(bodies, Array(50).fill(firstBody));
      assert.equal(releases.length, 0);
      assert.equal((await Array.fromAsync(store.list())).flat().length, 1);
    });
  });

  describe(`a replaced owner on ${kind}`, () => {
    test("sends the outcome that its successor recorded", async () => {
      const options = await createScopedOptions();
      using replaced = await startReplacedOwner(options);
      using successor = startTestServer(() => new Response("second", { status: 201 }), options);
      await readText(successor.post());

      replaced.respond(new Response("first", { status: 201 }));
      assert.equal(await readText(replaced.response, REPLAYED), "second");
    });

    test("sends 409 while nothing is recorded", async () => {
      using replaced = await startReplacedOwner(await createScopedOptions());
      replaced.respond(new Response("first", { status: 201 }));
      await assertProblem(replaced.response, 409, "in_progress");
    });
  });

  describe(`steps on ${kind}`, () => {
    test("after a throw or a 5xx, a retry with the same payload resumes", async () => {
      const stepNames = [];
      using app = startTestServer(async (_, { step, attempt }) => {
        if (attempt === 2) throw new Error("before any step");
        const order = await step("order", () => stepNames.push("order"));
        await step("charge", () => {
          stepNames.push("charge");
          if (attempt === 1) throw new Error("provider down");
        });
        return Response.json({ order }, { status: attempt === 3 ? 502 : 201 });
      }, await createScopedOptions());

      assert.equal(await readThrownMessage(app.post()), "provider down");
      await assertProblem(app.post({ body: "1" }), 422, "payload_mismatch");
      assert.equal(await readThrownMessage(app.post()), "before any step");
      await assertStatus(app.post(), 502);
      assert.equal(await readText(app.post()), '{"order":1}');
      await readText(app.post(), REPLAYED);
      assert.deepEqual(stepNames, ["order", "charge", "charge"]);
    });

    test("each step has a UUID of its own, which is the same in every attempt", async () => {
      const chargeIds = [];
      const call = createJob(async ({ step, attempt }) => {
        const orderId = await step("order", ({ id }) => id);
        await step("charge", async ({ id }) => {
          chargeIds.push(id);
          if (attempt === 1) await rejectAsDown();
        });
        return orderId;
      }, await createScopedOptions());
      await assert.rejects(call(), /down/);
      const orderId = await call();

      assert.match(orderId, UUID_V8);
      assert.deepEqual(chargeIds, [chargeIds[0], chargeIds[0]]);
      assert.notEqual(orderId, chargeIds[0]);
    });

    test("recording the outcome deletes the journal", async () => {
      const handler = async (_, { step }) => new Response(await step("order", () => "ordered"));
      using app = startTestServer(handler, await createScopedOptions());
      await readText(app.post());
      assert.equal((await app.store.inspect(app.runs[0].id)).progress, "");
    });

    test("every attempt gets equal values from over 100 concurrent steps, one of 1 MiB", async () => {
      const values = { ...VALUES, large: "é".repeat(512 * 1024) };
      for (let index = 0; index < 100; index++) values[`step "${index}"\n`] = index;
      const names = Object.keys(values);
      let runCount = 0;
      function getValue(name) {
        runCount++;
        return values[name];
      }
      const call = createJob(async ({ step, attempt }) => {
        const actual = await Promise.all(names.map((name) => step(name, () => getValue(name))));
        assert.deepEqual(actual, Object.values(values));
        if (attempt === 1) await rejectAsDown();
      }, await createScopedOptions());

      await assert.rejects(call(), { message: "down" });
      await call();
      assert.equal(runCount, names.length);
    });

    test('a failed "refuse" step does not run again, and throws outcome_unknown', async () => {
      let runCount = 0;
      function sendReceipt() {
        runCount++;
        return rejectAsDown();
      }
      using app = startTestServer(async (_, { step }) => {
        const error = await step("receipt", sendReceipt, AT_MOST_ONCE).catch((error) => error);
        if (!error.code) throw error;
        return new Response(error.code);
      }, await createScopedOptions());

      assert.equal(await readThrownMessage(app.post()), "down");
      assert.equal(await readText(app.post()), "outcome_unknown");
      assert.equal(runCount, 1);
    });

    test("a step's uncaught outcome_unknown is recorded, and the journal is kept", async () => {
      let runCount = 0;
      function sendReceipt() {
        runCount++;
        return rejectAsDown();
      }
      using app = startTestServer(async (_, { step }) => {
        await step("order", () => 7);
        await step("receipt", sendReceipt, AT_MOST_ONCE);
      }, await createScopedOptions());

      assert.equal(await readThrownMessage(app.post()), "down");
      assert.match(await readThrownMessage(app.post()), /may have taken effect/);
      await assertProblem(app.post(), 500, "outcome_unknown");
      assert.equal(runCount, 1);
      const { progress } = await app.store.inspect(app.runs[0].id);
      assert.deepEqual(decodeJournal(progress).map(({ name }) => name), [
        "order",
        "order",
        "receipt",
      ]);
    });
  });
}

/** Reads and overwrites the stored text of a namespace's only record, bypassing the store. */
const RAW_ACCESS = {
  redis: ({ prefix }, id) => ({
    readStoredText: () => redis(["GET", prefix + id]),
    writeStoredText: (text) => redis(["SET", prefix + id, text, "KEEPTTL"]),
  }),
  postgres: ({ schema }) => ({
    async readStoredText() {
      const [row] = await sql(`select result from ${schema}.oncekey_records`);
      return row.result;
    },
    writeStoredText: (text) => sql(`update ${schema}.oncekey_records set result = $1`, [text]),
  }),
};

for (const [kind, createRawAccess] of Object.entries(RAW_ACCESS)) {
  test(`a corrupt record on ${kind} gets 503, runs nothing and is not changed`, async () => {
    await using namespace = createNamespace(kind);
    using app = startTestServer(() => new Response("a complete body"), {
      store: await namespace.open(),
    });
    await readText(app.post());
    const { id } = app.runs[0];
    const { readStoredText, writeStoredText } = createRawAccess(namespace.options, id);
    const validText = await readStoredText();
    const corruptTexts = [
      "",
      "garbage",
      validText.slice(0, -3),
      validText.replace("1h", "9h"),
      validText.replace("[200", "[999"),
      `9${validText.slice(1)}`,
    ];

    for (const corruptText of corruptTexts) {
      await writeStoredText(corruptText);
      await assertProblem(app.post(), 503, "store_unavailable");
      assert.match(app.events.at(-2).error.message, new RegExp(`${id} is corrupt`));
      await drain(app.store);
      assert.equal(await readStoredText(), corruptText);
    }
    assert.equal(app.runs.length, 1);
  });
}
