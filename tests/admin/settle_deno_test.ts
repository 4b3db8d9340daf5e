import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { erase, settle } from "../../admin/mod.ts";
import { once } from "../../middleware/once.ts";
import { idOf, MemoryStore } from "../../mod.ts";
import { readText, REPLAYED, retryUntilFinal, waitUntil } from "../support/http.ts";
import { createUniqueName } from "../support/stores.ts";
import {
  createAbandonedRecord,
  createEncryptionKey,
  createMinimalStore,
  createRunningRecord,
  interceptAmend,
  openAllStores,
  startTenantServer,
  throwError,
} from "./fixtures.ts";

const createResponse = () => new Response("settled", { status: 201 });
const respondWith = (status) => () => new Response("recorded", { status });
const createEncryption = () => ({ keys: [createEncryptionKey()] });

/** A handler whose first attempt finishes a step and throws. */
async function failAfterStep(_, operation) {
  await operation.step("order", () => "private");
  return operation.attempt === 1 ? throwError() : new Response("resumed");
}

for (const [name, store] of await openAllStores()) {
  describe(`on ${name}`, () => {
    test("an unknown outcome is replaced by the response, which is recorded as a handler's is", async () => {
      using server = startTenantServer(store, throwError);
      await server.postForStatus();
      const id = await server.getRecordId();
      const headers = { "set-cookie": "session=1", location: "/orders/7" };
      await settle(store, id, new Response("é", { status: 201, headers }));
      const replay = await server.post();
      assert.deepEqual([replay.status, await readText(replay, REPLAYED)], [201, "é"]);
      assert.equal(replay.headers.get("location"), "/orders/7");
      assert.match(replay.headers.get("content-type"), /^text\/plain/);
      const record = await store.inspect(id);
      assert.doesNotMatch(record.result, /session/);
      assert.deepEqual(JSON.parse(record.labels), server.labels);
      assert.equal((await server.post({ body: "[]" })).status, 422);
      await assert.rejects(settle(store, id, createResponse()), { code: "not_open" });
      assert.equal(server.runs.length, 1);
    });

    test("a once function takes a serializable value, and no response", async () => {
      const key = createUniqueName();
      const call = once(throwError, { store, name: "job", key: () => key, retryable: () => false });
      await assert.rejects(call(), /boom/);
      const id = await idOf({ name: "job", key });
      await assert.rejects(settle(store, id, createResponse()), { code: "wrong_kind" });
      await assert.rejects(settle(store, id, throwError), /TypeError.*cannot be kept/);
      await settle(store, id, new Map([["total", 5n]]));
      assert.deepEqual(await call(), new Map([["total", 5n]]));
    });

    test("a request takes no value", async () => {
      using server = startTenantServer(store, throwError);
      await server.postForStatus();
      await assert.rejects(settle(store, await server.getRecordId(), {}), { code: "wrong_kind" });
    });

    test("a running record is rejected", async () => {
      const { id } = await createRunningRecord(store);
      await assert.rejects(settle(store, id, 1), { name: "SettleError", code: "running" });
    });

    test("a free record is rejected", async () => {
      const lease = await createRunningRecord(store);
      await store.release(lease);
      await assert.rejects(settle(store, lease.id, 1), { code: "not_open", message: /"free"/ });
    });

    test("an erased record is rejected", async () => {
      const { id } = await createAbandonedRecord(store);
      await erase(store, { id });
      await assert.rejects(settle(store, id, 1), { code: "not_open", message: /"erased"/ });
    });

    test("an absent record is rejected", async () => {
      await assert.rejects(settle(store, "0".repeat(64), 1), { code: "absent" });
    });

    test("an abandoned record is settled after a grace period, and its owner is fenced", async () => {
      const lease = await createAbandonedRecord(store);
      const gracePeriods = [];
      let lastSeen;
      const spyStore = interceptAmend(store, (_, seen) => lastSeen = seen);
      await settle(spyStore, lease.id, "settled", { onNotice: (ms) => gracePeriods.push(ms) });
      assert.deepEqual([gracePeriods, lastSeen.lapsed], [[lease.leaseMs / 2], true]);
      const { result } = await store.inspect(lease.id);
      assert.match(result, /settled/);

      assert.equal(await store.renew(lease), false);
      assert.equal(await store.checkpoint(lease, "", "late\n"), undefined);
      assert.equal(await store.complete(lease, "late"), false);
      assert.equal(await store.release(lease), "lost");
      assert.equal((await store.inspect(lease.id)).result, result);
    });

    test("an owner that renews during the grace period keeps its key", async () => {
      const lease = { ...await createAbandonedRecord(store), leaseMs: 600_000 };
      const renewingStore = interceptAmend(
        store,
        (_id, _seen, { state }) => state && store.renew(lease),
      );
      await assert.rejects(settle(renewingStore, lease.id, 1), { code: "running" });
      assert.equal(await store.complete(lease, "own"), true);
    });

    test("a retry that resumes first keeps its outcome", async () => {
      using server = startTenantServer(store, failAfterStep);
      await server.postForStatus();
      const racingStore = interceptAmend(store, () => server.postForStatus());
      await assert.rejects(settle(racingStore, await server.getRecordId(), createResponse()), {
        code: "not_open",
      });
      assert.equal(await readText(server.post(), REPLAYED), "resumed");
    });

    test("settle and a retry that race agree on one result", async () => {
      using server = startTenantServer(store, failAfterStep);
      await Promise.all(Array.from({ length: 20 }, async (_, index) => {
        const key = `${index}`;
        const id = await server.getRecordId(key);
        await server.postForStatus(key);
        const retry = retryUntilFinal(() => server.post({ key })).then((response) =>
          response.text()
        );
        if (index % 2) await store.inspect(id);
        const outcome = await settle(store, id, createResponse()).then(() => "settled", (error) => {
          assert.match(error.code, /^(running|not_open)$/);
          return "resumed";
        });
        assert.equal(await retry, outcome);
        assert.equal(await readText(server.post({ key }), REPLAYED), outcome);
        const runs = server.runs.filter((run) => run.key === key);
        assert.equal(runs.length, outcome === "settled" ? 1 : 2);
        assert.equal((await store.inspect(id)).progress, "");
      }));
    });

    test("an encrypted record needs a key that decrypts its steps, and stays encrypted", async () => {
      const [key, wrongKey] = [createEncryptionKey(), createEncryptionKey()];
      using server = startTenantServer(store, failAfterStep, { encryption: { keys: [key] } });
      await server.postForStatus();
      const id = await server.getRecordId();
      await waitUntil(async () => (await store.inspect(id)).state === "free");
      for (const encryption of [undefined, { keys: [wrongKey] }]) {
        const error = await settle(store, id, createResponse(), { encryption }).catch((error) =>
          error
        );
        assert.equal(error.code, "sealed");
        assert.ok(!error.stack.includes(wrongKey));
      }
      await settle(store, id, createResponse(), { encryption: { keys: [key] } });
      assert.match((await store.inspect(id)).result, /^2h/);
      assert.equal(await readText(server.post(), REPLAYED), "settled");
    });

    test("a recorded 5xx is replaced", async () => {
      using server = startTenantServer(store, respondWith(500));
      await server.postForStatus();
      await settle(store, await server.getRecordId(), createResponse());
      assert.equal(await readText(server.post(), REPLAYED), "settled");
    });

    test("a record that was settled with a wrong key is settled again", async () => {
      const encryption = createEncryption();
      using server = startTenantServer(store, throwError, { encryption });
      await server.postForStatus();
      const id = await server.getRecordId();
      await settle(store, id, createResponse(), { encryption: createEncryption() });
      assert.equal(await server.postForStatus(), 503);
      await settle(store, id, createResponse(), { encryption });
      assert.equal(await readText(server.post(), REPLAYED), "settled");
      assert.equal(server.runs.length, 1);
    });
  });
}

/** Sends one request to `handler` on a new store, and returns a function that settles its record. */
async function recordRequest(handler, encryption) {
  const store = new MemoryStore();
  const server = startTenantServer(store, handler, { encryption });
  await server.postForStatus();
  const id = await server.getRecordId();
  await waitUntil(async () => (await store.inspect(id)).state !== "running");
  const settleWith = (encryption) => settle(store, id, createResponse(), { encryption });
  return { ...server, settleWith };
}

for (const encryption of [undefined, createEncryption()]) {
  const adjective = encryption ? "an encrypted" : "a plaintext";

  test(`${adjective} 502 is replaced`, async () => {
    using request = await recordRequest(respondWith(502), encryption);
    await request.settleWith(encryption);
    assert.equal(await readText(request.post(), REPLAYED), "settled");
  });

  for (const status of [201, 402]) {
    test(`${adjective} ${status} is not replaced`, async () => {
      using request = await recordRequest(respondWith(status), encryption);
      await assert.rejects(request.settleWith(encryption), { code: "not_open" });
    });
  }

  test(`${adjective} outcome that was settled correctly is not replaced`, async () => {
    using request = await recordRequest(throwError, encryption);
    await request.settleWith(encryption);
    await assert.rejects(request.settleWith(encryption), { code: "not_open" });
  });
}

for (const status of [201, 500]) {
  test(`a handler's encrypted ${status} is not replaced with a wrong key, or with none`, async () => {
    using request = await recordRequest(respondWith(status), createEncryption());
    await assert.rejects(request.settleWith(createEncryption()), { code: "sealed" });
    await assert.rejects(request.settleWith(undefined), { code: "sealed" });
    assert.equal(await request.postForStatus(), status);
  });
}

for (const [evidence, handler] of [["steps", failAfterStep], ["500", respondWith(500)]]) {
  test(`an outcome whose key decrypted the record's ${evidence} is not replaced`, async () => {
    const encryption = createEncryption();
    using request = await recordRequest(handler, encryption);
    await request.settleWith(encryption);
    await assert.rejects(request.settleWith(createEncryption()), { code: "sealed" });
  });
}

test("a wrong first key is corrected although the second decrypted the steps", async () => {
  const encryption = createEncryption();
  using request = await recordRequest(failAfterStep, encryption);
  await request.settleWith({ keys: [createEncryptionKey(), ...encryption.keys] });
  await request.settleWith(encryption);
  assert.equal(await readText(request.post(), REPLAYED), "settled");
});

test("a key that was given for an application without encryption is corrected", async () => {
  using request = await recordRequest(throwError, undefined);
  await request.settleWith(createEncryption());
  await request.settleWith(undefined);
  assert.equal(await readText(request.post(), REPLAYED), "settled");
});

test("the wrong kind of outcome is corrected on a record that does not show its kind", async () => {
  const store = new MemoryStore();
  const { id } = await createAbandonedRecord(store, { fingerprint: "A".repeat(43) });
  await settle(store, id, "a value");
  await settle(store, id, createResponse());
  assert.match((await store.inspect(id)).result, /^1h\[201/);
});

test("a write that a driver resends succeeds, although the second copy fails", async () => {
  const store = new MemoryStore();
  using server = startTenantServer(store, throwError);
  await server.postForStatus();
  const resendingStore = interceptAmend(store, (...args) => store.amend(...args));
  await settle(
    resendingStore,
    await server.getRecordId(),
    new Response(new Blob(["streamed"]).stream()),
  );
  assert.equal(await readText(server.post(), REPLAYED), "streamed");
});

const ID = "a".repeat(64);

test("a store without the amend method is rejected", async () => {
  await assert.rejects(settle(createMinimalStore(), ID, 1), /TypeError.*method "amend"/);
});

test("the error for an invalid id or encryption key omits the value", async () => {
  const store = new MemoryStore();
  await assert.rejects(settle(store, "hunter2", 1), /^(?!.*hunter2).*64 hex digits/);
  const encryption = { keys: ["hunter2"] };
  await assert.rejects(settle(store, ID, 1, { encryption }), /^(?!.*hunter2).*32 bytes/);
});

test("a response that cannot be replayed is rejected", async () => {
  await assert.rejects(settle(new MemoryStore(), ID, Response.error()), /could not be replayed/);
});
