import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { createRunningRecord, startTenantServer } from "../admin/fixtures.ts";
import { readText, REPLAYED } from "../support/http.ts";
import { createFileNamespace, createNamespace, redis } from "../support/stores.ts";
import { executeSql } from "./execute_sql.ts";
import { assertCliError, getStoreFlags, runCli, runCliJson } from "./run_cli.ts";

const setRedisValue = (value) => ({ options }, id) => redis(["SET", options.prefix + id, value]);
const updateSqlite = (change) => (namespace, id) =>
  executeSql(namespace, `update oncekey_records_v1 set ${change} where id = '${id}'`);
const updatePostgres = (change) => (namespace, id) => {
  const table = `${namespace.options.schema}.oncekey_records`;
  return executeSql(namespace, `update ${table} set ${change} where id = '\\x${id}'`);
};

const CORRUPTIONS = {
  redis: {
    "unrelated text": setRedisValue("somebody's notes"),
    "a later version": setRedisValue("9:d:o:1"),
    "a truncated value": setRedisValue("2:d:o:1:0:5:60000:f::99:abc"),
    "malformed flags": setRedisValue("2:f:o:1:0x:5:60000:f:::"),
    "a padded number": setRedisValue("2:d:o:01:0:5:60000:f:::1u"),
    "a key of another type": async ({ options }, id) => {
      await redis(["DEL", options.prefix + id]);
      await redis(["HSET", options.prefix + id, "a", "b"]);
    },
  },
  sqlite: {
    "a truncated result": updateSqlite("result = '1h[200'"),
    "malformed flags": updateSqlite("state = 'running', marks = '?'"),
  },
  postgres: {
    "a truncated result": updatePostgres("result = '1h[200'"),
    "malformed flags": updatePostgres("state = 'running', marks = '?'"),
  },
  mysql: {},
};

for (const [kind, corruptions] of Object.entries(CORRUPTIONS)) {
  const namespace = createFileNamespace(kind);
  const store = await namespace.open();
  const flags = getStoreFlags(namespace);

  describe(`forget on ${kind}`, () => {
    test("lets the selected key run again, and no other", async () => {
      using server = startTenantServer(store);
      await server.postForStatus("selected");
      await server.postForStatus("other");
      const recordFlags = ["--scope", server.tenant, "--path", "/orders", "--key", "selected"];
      const report = await runCliJson(["forget", ...recordFlags, ...flags]);
      const id = await server.getRecordId("selected");
      assert.deepEqual(report, { code: 0, id, outcome: "forgotten" });
      await readText(server.post({ key: "selected" }));
      await readText(server.post({ key: "other" }), REPLAYED);
      assert.deepEqual(server.runs.map(({ key }) => key), ["selected", "other", "selected"]);
    });

    test("leaves a running record unchanged without --force", async () => {
      const lease = await createRunningRecord(store);
      const { code, stdout } = await runCli(["forget", lease.id, ...flags]);
      assert.equal(code, 1);
      assert.match(stdout, /is running.*--force/);
      assert.equal(await store.renew(lease), true);
    });

    test("frees a running record with --force", async () => {
      const lease = await createRunningRecord(store);
      assert.equal((await runCli(["forget", lease.id, "--force", ...flags])).code, 0);
      assert.equal((await store.inspect(lease.id)).state, "free");
      assert.equal(await store.renew(lease), false);
    });

    test("exits with 1 for an absent record", async () => {
      const id = "0".repeat(64);
      const report = await runCliJson(["forget", id, ...flags]);
      assert.deepEqual(report, { code: 1, id, outcome: "absent" });
    });

    for (const [name, corruptRecord] of Object.entries(corruptions)) {
      test(`clears ${name} with --force`, async () => {
        using server = startTenantServer(store);
        await server.postForStatus();
        const id = await server.getRecordId();
        await corruptRecord(namespace, id);
        assert.equal(await server.postForStatus(), 503);

        const report = await runCliJson(["forget", id, "--force", ...flags]);
        assert.deepEqual(report, { code: 0, id, outcome: "forgotten" });
        await readText(server.post(), { replayed: false });
      });
    }
  });
}

test("without --force, a corrupt record is unchanged, and the error suggests the flag", async () => {
  await using namespace = createNamespace("redis");
  const id = "c".repeat(64);
  await setRedisValue("notes")(namespace, id);
  assertCliError(await runCli(["forget", id, ...getStoreFlags(namespace)]), /corrupt.*add --force/);
  assert.equal(await redis(["GET", namespace.options.prefix + id]), "notes");
});
