import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { erase, list } from "../../admin/mod.ts";
import { MemoryStore } from "../../mod.ts";
import { PostgresStore } from "../../stores/postgres/mod.ts";
import { POSTGRES_DRIVERS } from "../stores/drivers/list.ts";
import { assertProblem, interceptStore, readText, REPLAYED, waitUntil } from "../support/http.ts";
import { createNamespace } from "../support/stores.ts";
import {
  createAbandonedRecord,
  createMinimalStore,
  interceptAmend,
  openAllStores,
  startTenantServer,
  throwError,
} from "./fixtures.ts";

const PRIVATE = "private";

async function assertErased(store, server, key = "k") {
  const { result, progress, labels } = await store.inspect(await server.getRecordId(key));
  assert.deepEqual({ result, progress, labels }, { result: "", progress: "", labels: "" });
  const runCount = server.runs.length;
  await assertProblem(server.post({ key }), 410, "response_unavailable");
  await assertProblem(server.post({ key, body: "[]" }), 410, "response_unavailable");
  assert.equal(server.runs.length, runCount);
}

/** Erases the server's only record. A handler may call it to erase its own. */
async function eraseTenant(store, server) {
  const { erased, failed } = await erase(store, { labels: server.labels });
  assert.deepEqual([erased, failed], [1, 0]);
  await assertNoPrivateData(store, server);
}

async function assertNoPrivateData(store, server) {
  const text = JSON.stringify(await store.inspect(await server.getRecordId()));
  assert.doesNotMatch(text, RegExp(`${PRIVATE}|${server.tenant}`));
}

for (const [name, store] of await openAllStores()) {
  describe(`on ${name}`, () => {
    test("one customer's data is deleted, and their used keys stay used", async () => {
      const handlers = {
        response: () => new Response(PRIVATE),
        unknown: throwError,
        waiting: (operation) => operation.step("order", () => PRIVATE).then(throwError),
        free: ({ attempt }) => new Response("ran", { status: attempt === 1 ? 429 : 200 }),
      };
      using server = startTenantServer(store, (_, operation) => handlers[operation.key](operation));
      using other = startTenantServer(store);
      const { labels } = server;
      for (const key of Object.keys(handlers)) await server.postForStatus(key);
      const otherBody = await readText(other.post());

      assert.equal((await erase(store, { labels, dryRun: true })).erased, 4);
      assert.equal(await readText(server.post({ key: "response" }), REPLAYED), PRIVATE);
      const { erased, failed } = await erase(store, { labels });
      assert.deepEqual([erased, failed], [4, 0]);
      assert.deepEqual(await Array.fromAsync(list(store, { labels })), []);
      assert.equal((await erase(store, { labels })).erased, 0);

      for (const key of ["response", "unknown", "waiting"]) {
        await assertErased(store, server, key);
        assert.equal((await store.inspect(await server.getRecordId(key))).fingerprint, "");
      }
      assert.equal(await readText(server.post({ key: "free" })), "ran");
      assert.equal(await readText(other.post(), REPLAYED), otherBody);
    });

    test("a running handler continues, and its result is not stored", async () => {
      using server = startTenantServer(store, async () => {
        await eraseTenant(store, server);
        await assertProblem(server.post(), 409, "in_progress");
        return new Response(PRIVATE);
      });
      assert.equal(await readText(server.post()), PRIVATE);
      await assertErased(store, server);
    });

    for (const [verb, finish] of [["returns", () => new Response()], ["throws", throwError]]) {
      test(`a running handler stores no more steps, and then ${verb}`, async () => {
        let lastValue;
        using server = startTenantServer(store, async (_, { step }) => {
          await step("before", () => PRIVATE);
          await step("during", () => eraseTenant(store, server).then(() => PRIVATE));
          const value = await step("after", () => PRIVATE, { onAbandoned: "refuse" });
          await assertNoPrivateData(store, server);
          lastValue = value;
          return finish();
        });
        await server.postForStatus();
        assert.equal(lastValue, PRIVATE);
        await assertErased(store, server);
      });
    }

    test("an abandoned record is not taken over, and a late write of its owner stores nothing", async () => {
      const lease = await createAbandonedRecord(store, { labels: { tenant: PRIVATE } });
      assert.equal((await erase(store, { id: lease.id })).erased, 1);
      const record = await store.reserve({ ...lease, owner: "new", takeover: true });
      assert.deepEqual([record.owner, record.lapsed, record.labels], ["old", true, ""]);
      assert.equal(await store.complete(lease, PRIVATE), true);
      assert.equal((await store.inspect(lease.id)).result, "");
    });

    test("a record that changes after it was read is read again", async () => {
      const completion = Promise.withResolvers();
      using server = startTenantServer(store, () => completion.promise);
      const firstRequest = server.postForStatus();
      await waitUntil(() => server.runs.length);
      const racingStore = interceptAmend(store, () => {
        completion.resolve(new Response(PRIVATE));
        return firstRequest;
      });
      assert.equal((await erase(racingStore, { labels: server.labels })).erased, 1);
      await assertErased(store, server);
    });

    test("it can be interrupted between its two writes, and run again", async () => {
      const labels = { tenant: "stopped" };
      const leases = await Promise.all(
        [1, 2, 3].map(() => createAbandonedRecord(store, { labels })),
      );
      const failingStore = interceptAmend(
        store,
        (_id, _seen, { labels }) => labels === "" && throwError(),
      );
      await assert.rejects(erase(failingStore, { labels }), /boom/);
      assert.equal((await erase(store, { labels })).erased, 3);
      for (const { id } of leases) assert.equal((await store.inspect(id)).labels, "");
    });

    test("expired records are deleted, whatever their labels", async () => {
      const lease = await createAbandonedRecord(store);
      await store.complete({ ...lease, retentionMs: 1 }, PRIVATE);
      await waitUntil(async () => !await store.inspect(lease.id));
      await erase(store, { labels: { tenant: "nobody" } });
      assert.equal(await store.purge(), 0);
    });

    test("a record with malformed labels is reported, and can be erased by id", async () => {
      const lease = await createAbandonedRecord(store);
      await store.amend(lease.id, await store.inspect(lease.id), { labels: "{" });
      const { failed, failures } = await erase(store, { labels: { tenant: "nobody" } });
      assert.deepEqual([failed, failures], [1, [{ id: lease.id, reason: "unreadable" }]]);
      assert.equal((await erase(store, { id: lease.id })).erased, 1);
    });
  });
}

async function openPostgres(driver, stack) {
  const namespace = stack.use(createNamespace("postgres"));
  const connection = stack.use(await driver.connect(namespace.url));
  const store = new PostgresStore(connection.query, { schema: namespace.options.schema });
  const runTransaction = (work) =>
    connection.transaction("read committed", (query) => work(store.within(query)));
  return { store, runTransaction };
}

for (const driver of POSTGRES_DRIVERS.filter(({ name }) => name !== "pg client")) {
  const { name } = driver;
  describe(`with the transactions of ${name}`, () => {
    test("a running handler completes its steps and atomically, and stores nothing", async () => {
      await using stack = new AsyncDisposableStack();
      const { store, runTransaction } = await openPostgres(driver, stack);
      using server = startTenantServer(store, async (_, { step, atomically }) => {
        await runTransaction((tx) => step("before", tx, () => PRIVATE));
        await eraseTenant(store, server);
        await runTransaction((tx) => step("after", tx, () => PRIVATE));
        await assertNoPrivateData(store, server);
        await step("plain", () => PRIVATE);
        return await runTransaction((tx) => atomically(tx, () => new Response(PRIVATE)));
      });
      assert.equal(await readText(server.post()), PRIVATE);
      await assertErased(store, server);
    });

    test("a running handler completes atomically without steps, and stores nothing", async () => {
      await using stack = new AsyncDisposableStack();
      const { store, runTransaction } = await openPostgres(driver, stack);
      using server = startTenantServer(store, async (_, { atomically }) => {
        await eraseTenant(store, server);
        return await runTransaction((tx) => atomically(tx, () => new Response(PRIVATE)));
      });
      assert.equal(await readText(server.post()), PRIVATE);
      await assertErased(store, server);
    });

    test("a step that commits just before the erasure's write counts as committed", async () => {
      await using stack = new AsyncDisposableStack();
      const { store, runTransaction } = await openPostgres(driver, stack);
      using server = startTenantServer(store, async (_, { step }) => {
        await step("first", () => PRIVATE);
        let commit;
        const racingStore = interceptAmend(store, (_id, _seen, { progress }) => {
          if (progress) commit ??= runTransaction((tx) => step("second", tx, () => PRIVATE));
          return commit;
        });
        await eraseTenant(racingStore, server);
        assert.equal(await commit, PRIVATE);
        return new Response(await step("third", () => "done"));
      });
      assert.equal(await readText(server.post()), "done");
      await assertErased(store, server);
    });

    test("a record that a transaction has locked is reported, and erased by the next call", async () => {
      await using stack = new AsyncDisposableStack();
      const { store, runTransaction } = await openPostgres(driver, stack);
      using server = startTenantServer(
        store,
        (_, { atomically, id }) =>
          runTransaction((tx) =>
            atomically(tx, async () => {
              const { erased, failures } = await erase(store, { labels: server.labels });
              assert.deepEqual([erased, failures], [0, [{ id, reason: "locked" }]]);
              return new Response(PRIVATE);
            })
          ),
      );
      assert.equal(await readText(server.post()), PRIVATE);
      await eraseTenant(store, server);
      await assertErased(store, server);
    });
  });
}

test("exactly one of labels and id is required", async () => {
  const both = { id: "a".repeat(64), labels: { tenant: "acme" } };
  for (const options of [undefined, {}, { labels: {} }, { id: undefined }, both]) {
    await assert.rejects(erase(new MemoryStore(), options), /TypeError.*requires either/);
  }
});

test("an undefined label is rejected", async () => {
  const labels = { tenant: undefined, route: "/" };
  await assert.rejects(erase(new MemoryStore(), { labels }), /of strings/);
});

test("an unknown option is rejected", async () => {
  const options = { labels: { tenant: "acme" }, dryrun: true };
  await assert.rejects(erase(new MemoryStore(), options), /"dryrun" is not an option/);
});

test("a store without the list or amend method is rejected", async () => {
  const labels = { tenant: "acme" };
  await assert.rejects(erase(createMinimalStore(), { labels }), /method "list"/);
  const storeWithList = interceptStore(new MemoryStore(), { list() {} });
  await assert.rejects(erase(storeWithList, { labels }), /method "amend"/);
});
