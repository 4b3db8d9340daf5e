// Encrypted records on real stores.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";
import { inspect } from "node:util";
import { drain } from "../../mod.ts";
import { PostgresStore } from "../../stores/postgres/mod.ts";
import { POSTGRES_DRIVERS } from "../stores/drivers/list.ts";
import { assertProblem, readText, REPLAYED, startTestServer } from "../support/http.ts";
import { createNamespace, KINDS, redis, sql } from "../support/stores.ts";
import {
  assertStatus,
  createJob,
  ENCRYPTION as encryption,
  respondWithSecret,
  SECRET,
} from "./fixtures.ts";

const OTHER_KEY = btoa("o".repeat(32));
const PLAINTEXT_RESULT = '1h[200,"",[["content-type","text/plain"]],"text",6]\nforged';
/** The secret as plaintext, and in base64 at each of the three alignments. */
const SECRET_ENCODINGS = [
  SECRET,
  ...[0, 1, 2].map((offset) => btoa(SECRET.slice(offset)).slice(0, 24)),
];

/** Each function returns all stored data of a namespace as text. */
const DUMPERS = {
  memory: async (_, store) => JSON.stringify(await Array.fromAsync(store.list())),
  sqlite({ url }) {
    const directory = dirname(url.slice("sqlite:".length));
    const paths = readdirSync(directory).map((name) => join(directory, name));
    return paths.map((path) => readFileSync(path, "latin1")).join();
  },
  async redis({ options: { prefix } }) {
    const keys = await redis(["KEYS", `${prefix}*`]);
    return (await redis(["MGET", ...keys])).join();
  },
  postgres: async ({ options: { schema } }) =>
    JSON.stringify(await sql(`select * from ${schema}.oncekey_records`)),
};

function containsSecret(dump) {
  return SECRET_ENCODINGS.some((encoding) => dump.includes(encoding));
}

/** Stores the secret in responses, a `once` result and a journal, and returns the store's dump. */
async function storeSecretAndDump(kind, options) {
  await using namespace = createNamespace(kind);
  const store = await namespace.open();
  using app = startTestServer(respondWithSecret, { store, ...options });
  for (const key of ["text", "bytes"]) {
    assert.equal(await readText(app.post({ key })), await readText(app.post({ key }), REPLAYED));
  }
  const call = createJob(() => [SECRET], { store, ...options });
  assert.deepEqual(await call(), [SECRET]);
  assert.deepEqual(await call(), [SECRET]);
  await assertStatus(app.post({ key: "suspended" }), 599);

  const dump = await DUMPERS[kind](namespace, store);
  assert.equal(await readText(app.post({ key: "suspended" })), SECRET);
  return dump;
}

for (const kind of Object.keys(DUMPERS)) {
  describe(`a dump of ${kind}`, () => {
    test("contains no response, result or step value with encryption", async () => {
      assert.equal(containsSecret(await storeSecretAndDump(kind, { encryption })), false);
    });

    test("contains them without encryption", async () => {
      assert.equal(containsSecret(await storeSecretAndDump(kind, {})), true);
    });
  });
}

for (const kind of KINDS) {
  describe(`encryption on ${kind}`, () => {
    test("without its key, a finished or suspended record gets 503 and is not changed", async () => {
      await using namespace = createNamespace(kind);
      const store = await namespace.open();
      using app = startTestServer(respondWithSecret, { store, encryption });
      await assertStatus(app.post({ key: "text" }), 200);
      await assertStatus(app.post({ key: "suspended" }), 599);
      const readRecords = () => Promise.all(app.runs.map(({ id }) => store.inspect(id)));
      const recordsBefore = await readRecords();

      for (const options of [{ encryption: { keys: [OTHER_KEY] } }, {}]) {
        using other = startTestServer(respondWithSecret, { store, ...options });
        await assertProblem(other.post({ key: "text" }), 503, "store_unavailable");
        await assertProblem(other.post({ key: "suspended" }), 503, "store_unavailable");
        assert.equal(other.runs.length, 0);
        assert.match(other.events[0].error.message, /is encrypted, and .*"encryption"/);
        const eventText = inspect(other.events, { depth: null });
        for (const key of [...encryption.keys, OTHER_KEY]) assert.ok(!eventText.includes(key));
      }
      await drain(store);
      assert.deepEqual(await readRecords(), recordsBefore);
    });

    test("a plaintext result in a record that was created with encryption is corrupt", async () => {
      await using namespace = createNamespace(kind);
      const store = await namespace.open();
      using app = startTestServer(undefined, { store, encryption });
      await readText(app.post());
      const { id } = app.runs[0];
      assert.ok(await store.amend(id, await store.inspect(id), { result: PLAINTEXT_RESULT }));

      await assertProblem(app.post(), 503, "store_unavailable");
      assert.equal(app.events.find(({ error }) => error).error.code, "corrupt");
    });

    test("a record from before encryption was enabled replays", async () => {
      await using namespace = createNamespace(kind);
      const store = await namespace.open();
      using before = startTestServer(undefined, { store });
      using after = startTestServer(undefined, { store, encryption });
      assert.equal(await readText(before.post()), await readText(after.post(), REPLAYED));
    });
  });
}

test("a step value and a result that a transaction writes are encrypted", async () => {
  await using namespace = createNamespace("postgres");
  await using connection = await POSTGRES_DRIVERS[0].connect(namespace.url);
  const store = new PostgresStore(connection.query, { schema: namespace.options.schema });
  const transact = (work) =>
    connection.transaction("read committed", (query) => work(store.within(query)));
  let dumpAfterStep;
  using app = startTestServer(async (_, { step, atomically }) => {
    const token = await transact((transaction) => step("token", transaction, () => SECRET));
    dumpAfterStep = await DUMPERS.postgres(namespace);
    return await transact((transaction) => atomically(transaction, () => new Response(token)));
  }, { store, encryption });
  assert.equal(await readText(app.post()), await readText(app.post(), REPLAYED));
  const finalDump = await DUMPERS.postgres(namespace);

  assert.match(dumpAfterStep, /token/);
  assert.match(finalDump, /"2h/);
  assert.equal(containsSecret(dumpAfterStep + finalDump), false);
});
