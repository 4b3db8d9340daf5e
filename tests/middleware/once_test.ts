import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";
import { once } from "../../middleware/once.ts";
import { IdempotencyError, idOf, MemoryStore } from "../../mod.ts";
import { interceptStore, waitUntil, watchCalls } from "../support/http.ts";
import { createGate } from "./fixtures.ts";

/** Protects `work`, whose first argument is the key. The result has each run's operation in `runs`. */
function createJob(work, options) {
  const runs = [];
  const store = options?.store ?? new MemoryStore();
  const job = once((operation, ...args) => {
    runs.push(operation);
    return work(...args);
  }, { store, name: "job", key: (key) => key, onEvent() {}, ...options });
  return Object.assign(job, { runs, store });
}

const hasCode = (code) => (error) => error instanceof IdempotencyError && error.code === code;
const throwRangeError = () => Promise.reject(new RangeError("failed"));

test("a view of a shared buffer is stored without the rest of that buffer", async () => {
  const shared = Buffer.from("secret-one|mine|secret-two");
  const job = createJob(() => [
    shared.subarray(11, 15),
    new DataView(shared.buffer, shared.byteOffset + 11, 4),
  ]);
  await job("k");
  const replayed = await job("k");
  assert.deepEqual(replayed.map((view) => new TextDecoder().decode(view.buffer)), ["mine", "mine"]);
});

const UNRECORDABLE_VALUES = {
  "a function": () => {},
  "a Response": new Response(),
  "a symbol": Symbol(),
  "a nested promise": { later: Promise.resolve() },
  "a value over maxResponseBytes": "x".repeat(200),
};

for (const [name, value] of Object.entries(UNRECORDABLE_VALUES)) {
  test(`${name} is returned to the first caller, and a duplicate gets an error`, async () => {
    const job = createJob(() => value, { maxResponseBytes: 100 });
    assert.equal(await job("k"), value);
    await assert.rejects(job("k"), hasCode("response_unavailable"));
    assert.equal(job.runs.length, 1);
  });
}

test("a copy of the operation keeps its functions", async () => {
  const options = { store: new MemoryStore(), name: "copy", key: () => "k" };
  const charge = once((operation) => ({ ...operation }).step("charge", () => "paid"), options);
  assert.equal(await charge(), "paid");
});

test("a thrown error releases the key", async () => {
  const job = createJob(throwRangeError);
  await assert.rejects(job("k"), RangeError);
  await assert.rejects(job("k"), RangeError);
  assert.deepEqual(job.runs.map(({ attempt }) => attempt), [1, 2]);
});

test("after a thrown error that is not retryable, the outcome is unknown", async () => {
  const job = createJob(throwRangeError, { retryable: () => false });
  await assert.rejects(job("k"), RangeError);
  await assert.rejects(job("k"), hasCode("outcome_unknown"));
});

test("a returned error does not release the key", async () => {
  const job = createJob(() => new Error("a value"));
  await job("k");
  await job("k").catch(() => {});
  assert.equal(job.runs.length, 1);
});

test("if retryable returns undefined, the default applies", async () => {
  const work = (key) => key === "throws" ? throwRangeError() : 1;
  const job = createJob(work, { retryable: () => undefined });
  for (const key of ["throws", "throws", "returns", "returns"]) await job(key).catch(() => {});
  assert.deepEqual(job.runs.map(({ key }) => key), ["throws", "throws", "returns"]);
});

test("a nested call's rejection is wrapped, so that it differs from the outer call's", async () => {
  const innerJob = createJob(() => Symbol());
  await innerJob("k");
  await assert.rejects(
    createJob(innerJob)("k"),
    (error) => !error.code && hasCode("response_unavailable")(error.cause),
  );
});

test("a duplicate of a running call is rejected with in_progress", async () => {
  const gate = createGate();
  const job = createJob(gate.wait);
  const first = job("k");
  await gate.reached;
  await assert.rejects(job("k"), hasCode("in_progress"));
  gate.open(7);
  assert.equal(await first, 7);
});

test("with waitMs, a duplicate of a running call gets its result", async () => {
  const gate = createGate();
  const job = createJob(gate.wait);
  const first = job("k");
  await gate.reached;
  const store = interceptStore(job.store);
  const reserveCalls = watchCalls(store, "reserve");
  const duplicate = createJob(assert.fail, { store, waitMs: 20_000 })("k");
  await waitUntil(() => reserveCalls[0]);
  gate.open(7);
  assert.deepEqual([await first, await duplicate], [7, 7]);
});

test("without fingerprint, the arguments are not compared", async () => {
  const job = createJob((_key, body) => body);
  assert.deepEqual([await job("k", "a"), await job("k", "b")], ["a", "a"]);
});

test("a call with a different fingerprint is rejected", async () => {
  const job = createJob(() => {}, { fingerprint: (_key, body) => body });
  await job("k", "a");
  await assert.rejects(job("k", "b"), hasCode("payload_mismatch"));
});

const getTenant = (_key, tenant) => tenant;

test("calls with different names or scopes have separate records", async () => {
  const job = createJob(Math.random, { scope: getTenant });
  const otherJob = createJob(Math.random, { scope: getTenant, store: job.store, name: "other" });
  const first = await job("k", "x");
  assert.equal(new Set([first, await job("k", "y"), await otherJob("k", "x")]).size, 3);
  assert.equal(await job("k", "x"), first);
});

test("idOf returns the id of a call", async () => {
  const job = createJob(() => {}, { scope: getTenant });
  await job("k", "x");
  assert.equal(await idOf({ scope: "x", name: "job", key: "k" }), job.runs[0].id);
});

test("a call without a scope is rejected", async () => {
  await assert.rejects(createJob(assert.fail, { scope: getTenant })("k"), hasCode("scope_missing"));
});

test("a call with an invalid key is rejected", async () => {
  const job = createJob(assert.fail);
  for (const key of [undefined, "", 7, "k".repeat(256)]) {
    await assert.rejects(job(key), hasCode("key_invalid"));
  }
});

test("a call is rejected with the store's error as its cause", async () => {
  const store = interceptStore(new MemoryStore(), {
    reserve: () => Promise.reject(new Error("unreachable")),
  });
  await assert.rejects(
    createJob(assert.fail, { store })("k"),
    (error) => hasCode("store_unavailable")(error) && error.cause.message === "unreachable",
  );
});

test("an invalid option throws an error that names it", () => {
  const options = { name: "", key: "id", scope: "a", fingerprint: 1, retryable: true, methods: [] };
  for (const [name, value] of Object.entries(options)) {
    assert.throws(() => createJob(assert.fail, { [name]: value }), new RegExp(`"${name}"`));
  }
});
