import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryStore } from "../../mod.ts";
import { assertProblem, readText, REPLAYED, startTestServer } from "../support/http.ts";

/** Sends new keys until one is rejected, and returns the number that were accepted. */
async function fillStore(app, prefix = "") {
  for (let key = 0; key < 1000; key++) {
    const response = await app.post({ key: prefix + key });
    if (response.status === 503) return key;
    await response.text();
  }
  assert.fail("The store accepted 1000 keys");
}

test("a full store rejects new keys, still replays, and evicts nothing", async () => {
  using app = startTestServer(undefined, { store: new MemoryStore({ maxBytes: 20_000 }) });
  const count = await fillStore(app);
  assert.ok(count > 10);
  assert.equal(app.events.at(-2).error.code, "full");
  for (let key = 0; key < count; key++) await readText(app.post({ key }), REPLAYED);
  assert.equal(app.runs.length, count);
});

test("expired records free their capacity", async (t) => {
  const retentionMs = 3_600_000;
  using app = startTestServer(undefined, {
    store: new MemoryStore({ maxBytes: 10_000 }),
    retentionMs,
  });
  const count = await fillStore(app);
  const now = performance.now.bind(performance);
  performance.now = () => now() + retentionMs;
  t.after(() => performance.now = now);
  assert.equal(await fillStore(app, "later"), count);
});

test("a response that does not fit is sent, and its retry gets 410", async () => {
  using app = startTestServer(() => new Response("x".repeat(50_000)), {
    store: new MemoryStore({ maxBytes: 20_000 }),
  });
  assert.equal((await readText(app.post())).length, 50_000);
  await assertProblem(app.post(), 410, "response_unavailable");
});

test("an invalid option is rejected by name", () => {
  assert.throws(() => new MemoryStore({ maxBytes: "1mb" }), /"maxBytes"/);
  assert.throws(() => new MemoryStore({ max: 1 }), /"max" is not an option/);
});
