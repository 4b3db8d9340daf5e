// The records of release 0.1 have no flags, and Redis stores them in a different format.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { erase, list, settle } from "../../admin/mod.ts";
import { createClaim } from "../stores/helpers.ts";
import { createFileNamespace, redis, sql } from "../support/stores.ts";
import { throwError } from "./fixtures.ts";

const FINGERPRINT = "A".repeat(43);
const LONG_TEXT = "x".repeat(5000);

/** Each writes a version 1 record whose lease has expired. */
const RECORD_WRITERS = {
  redis: ({ prefix }, id, state, result) => {
    const value = `1:${state === "running" ? "r" : "d"}:old:1:5:600000:${FINGERPRINT}:${result}`;
    return redis(["SET", prefix + id, value, "PX", "599000"]);
  },
  postgres: ({ schema }, id, state, result) =>
    sql(
      `insert into ${schema}.oncekey_records
      values (now(), now(), now() + interval '10 min', 1, decode($1, 'hex'), $2, $3, 'old', $4)`,
      [id, state, FINGERPRINT, result],
    ),
};

for (const [kind, writeRecord] of Object.entries(RECORD_WRITERS)) {
  const namespace = createFileNamespace(kind);
  const store = await namespace.open();
  const createRecord = async (state, result = "") => {
    const { id } = createClaim();
    await writeRecord(namespace.options, id, state, result);
    return id;
  };
  const getListedOutcome = async (id) =>
    (await Array.fromAsync(list(store))).find((record) => record.id === id).outcome;

  const assertErasable = async (id) => {
    assert.equal((await erase(store, { id })).erased, 1);
    const { result, fingerprint } = await store.inspect(id);
    assert.deepEqual([await getListedOutcome(id), result, fingerprint], ["erased", "", ""]);
  };

  describe(`on ${kind}, a record of release 0.1`, () => {
    test("with an unknown outcome is settled under its fingerprint, and then erased", async () => {
      const id = await createRecord("finished", "1u");
      assert.equal(await getListedOutcome(id), "unknown");
      await settle(store, id, new Response(LONG_TEXT));
      assert.equal(await getListedOutcome(id), "response");
      assert.equal((await store.inspect(id)).fingerprint, FINGERPRINT);
      await assertErasable(id);
    });

    test("with a long value is listed and erased", async () => {
      const id = await createRecord("finished", `1v"${LONG_TEXT}"`);
      assert.equal(await getListedOutcome(id), "value");
      await assertErasable(id);
    });

    test("that is abandoned is erased", async () => {
      await assertErasable(await createRecord("running"));
    });

    test("gets a grace period of 15 s from settle, since it has no lease duration", async () => {
      const id = await createRecord("running");
      const gracePeriods = [];
      function onNotice(ms) {
        gracePeriods.push(ms);
        throwError();
      }
      await assert.rejects(settle(store, id, 1, { onNotice }), /boom/);
      const { marks, lapsed } = await store.inspect(id);
      assert.deepEqual([gracePeriods, marks[0], lapsed], [[15_000], "-", false]);
    });
  });
}
