// Records that release 0.1's own code has written, and stores and wrappers written to its manual.

import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { describe, test } from "node:test";
import * as current from "../../mod.ts";
import { once } from "../../middleware/once.ts";
import { storeContract } from "../../testing/mod.ts";
import {
  assertProblem,
  createRequestInit,
  interceptStore,
  readText,
  REPLAYED,
  retryUntilFinal,
  waitUntil,
} from "../support/http.ts";
import { loadRelease } from "../support/release.ts";
import { createNamespace } from "../support/stores.ts";

const old = await loadRelease();
const createForm = (body) => ({
  body,
  headers: { "content-type": "application/x-www-form-urlencoded" },
});

const REQUESTS = [
  { path: "/orders", body: '{"b":1.50,"a":"é"}' },
  { path: "/pay/a%40b" },
  { path: "/%63heckout/caf%c3%a9/a%2fb|c" },
  { path: "/query?b=2&a=x+y" },
  { path: "/form/a%40b?z=%41", ...createForm("b=x%20y&a=1") },
  { path: "/text", body: "hello", headers: { "content-type": "text/plain" } },
];
const changeBody = (request) => ({ ...request, body: "1" });

/** An application on `release`. It returns the result of `respond`, or by default its operation. */
function createApp(release, store, { respond, ...options } = {}) {
  const runs = [];
  const wrapped = release.withIdempotency((request) => {
    const { id, attempt, key } = release.operationOf(request);
    runs.push({ id, attempt, key });
    return respond?.() ?? Response.json({ id, attempt });
  }, { store, scope: () => "zoë", onEvent() {}, ...options });
  const post = ({ path = "/", ...rest } = {}) =>
    wrapped(new Request(`http://localhost${path}`, createRequestInit(rest)));
  return { runs, post, store };
}

/** Release 0.1's store on `namespace`. SQLite rejects 0.1 once this release has migrated the file. */
async function openOldStore(namespace, stack) {
  return stack.use(await old.openStore(namespace.url, namespace.options));
}

/** Drops renewals and completions, as if each owner died after acquiring its key. */
function simulateDeadOwners(store) {
  const acknowledge = () => Promise.resolve(true);
  return interceptStore(store, { renew: acknowledge, complete: acknowledge });
}

for (const kind of ["sqlite", "redis", "postgres"]) {
  describe(`the records of 0.1 on ${kind}`, () => {
    test("finished records replay, and reject another payload", async () => {
      await using stack = new AsyncDisposableStack();
      const namespace = stack.use(createNamespace(kind));
      const store = await openOldStore(namespace, stack);
      const custom = { fingerprint: (_, body) => body };
      const job = { name: "job", key: () => "m1", fingerprint: (text) => text };
      const firstBodies = [];
      for (const request of REQUESTS) {
        firstBodies.push(await readText(createApp(old, store).post(request)));
      }
      await readText(createApp(old, store, custom).post());
      await old.once(() => new Date(7), { store, ...job })("text");

      const app = createApp(current, await namespace.open());
      for (const request of REQUESTS) {
        assert.equal(await readText(app.post(request), REPLAYED), firstBodies.shift());
        await assertProblem(app.post(changeBody(request)), 422, "payload_mismatch");
      }
      await readText(createApp(current, app.store, custom).post(), REPLAYED);
      const call = once(assert.fail, { store: app.store, ...job });
      assert.deepEqual(await call("text"), new Date(7));
      await assert.rejects(call("other"), { code: "payload_mismatch" });
      assert.deepEqual(app.runs, []);
    });

    test("a running record holds its key, and a free one accepts any payload", async () => {
      await using stack = new AsyncDisposableStack();
      const namespace = stack.use(createNamespace(kind));
      const store = await openOldStore(namespace, stack);
      const limited = createApp(old, store, { respond: () => new Response(null, { status: 429 }) });
      for (const request of REQUESTS) {
        await readText(createApp(old, simulateDeadOwners(store)).post(request));
        await limited.post({ ...request, key: "free" });
      }

      const app = createApp(current, await namespace.open());
      for (const request of REQUESTS) {
        await assertProblem(app.post(request), 409, "in_progress");
        await assertProblem(app.post(changeBody(request)), 422, "payload_mismatch");
        await readText(app.post({ ...changeBody(request), key: "free" }));
      }
    });

    test("a dead owner's record is taken over under its own id and fingerprint", async () => {
      await using stack = new AsyncDisposableStack();
      const namespace = stack.use(createNamespace(kind));
      const dead = createApp(old, simulateDeadOwners(await openOldStore(namespace, stack)), {
        leaseMs: 200,
      });
      for (const request of REQUESTS) await readText(retryUntilFinal(() => dead.post(request)));

      const store = await namespace.open();
      await Promise.all(REQUESTS.map(async (request, index) => {
        const { id } = dead.runs[index];
        const { fingerprint } = await store.inspect(id);
        const responses = [new Response(null, { status: 429 })];
        const app = createApp(current, store, { leaseMs: 600, respond: () => responses.shift() });
        assert.equal((await retryUntilFinal(() => app.post(request))).status, 429);
        await assertProblem(app.post(changeBody(request)), 422, "payload_mismatch");
        await readText(retryUntilFinal(() => app.post(request)));
        await readText(app.post(request), REPLAYED);
        assert.deepEqual(app.runs.map((run) => run.id), [id, id]);
        assert.equal((await store.inspect(id)).fingerprint, fingerprint);
      }));
    });
  });
}

test("a duplicate that waits under the id of 0.1 follows the key to its own id", async () => {
  const memory = new current.MemoryStore();
  const request = { path: "/pay/a%40b" };
  const dead = createApp(old, simulateDeadOwners(memory));
  await readText(dead.post(request));
  const { id } = dead.runs[0];

  const reserveCalled = Promise.withResolvers();
  const reserveAllowed = Promise.withResolvers();
  async function reserve(claim) {
    reserveCalled.resolve();
    await reserveAllowed.promise;
    return await memory.reserve(claim);
  }
  const waiting = createApp(current, interceptStore(memory, { reserve })).post(request);
  await reserveCalled.promise;
  await memory.release({ ...await memory.inspect(id), id, leaseMs: 1, retentionMs: 1 });
  await waitUntil(async () => !await memory.inspect(id));
  const first = await readText(createApp(current, memory).post(request));
  reserveAllowed.resolve();
  assert.equal(await readText(waiting, REPLAYED), first);
});

const { SqlStore } = await old.load("examples/custom_store.ts");

function toVersion1Claim({ id, fingerprint, owner, leaseMs, retentionMs, takeover }) {
  return { id, fingerprint, owner, leaseMs, retentionMs, takeover };
}

const CUSTOM_STORES = {
  "a SwapStore": () => new SqlStore(new DatabaseSync(":memory:")),
  "a complete Store": () => new old.MemoryStore(),
  "a wrapper": () => interceptStore(new current.MemoryStore()),
  "a wrapper that rebuilds claims": () => {
    const inner = new current.MemoryStore();
    return interceptStore(inner, { reserve: (claim) => inner.reserve(toVersion1Claim(claim)) });
  },
};

for (const [name, createStore] of Object.entries(CUSTOM_STORES)) {
  test(`${name} written to 0.1's manual meets the contract, replays and takes over`, async () => {
    const store = createStore();
    await Promise.all(storeContract(store).map(({ run }) => run()));
    const app = createApp(current, store);
    for (const request of REQUESTS) {
      assert.equal(await readText(app.post(request)), await readText(app.post(request), REPLAYED));
    }
    await readText(
      retryUntilFinal(() => createApp(current, simulateDeadOwners(store), { leaseMs: 100 }).post()),
    );
    await assertProblem(
      retryUntilFinal(createApp(current, store, { onAbandoned: "refuse" }).post),
      500,
      "outcome_unknown",
    );
    assert.match(await readText(retryUntilFinal(app.post)), /"attempt":2/);
    const runStep = once(({ step }) => step("a", assert.fail), {
      store,
      name: "job",
      key: () => "k",
    });
    await assert.rejects(runStep(), /"checkpoint" method/);
  });
}
