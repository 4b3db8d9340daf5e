// The output and exit codes of list, settle and erase. ../admin/ tests their effects on records.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { once } from "../../middleware/once.ts";
import {
  createAbandonedRecord,
  createEncryptionKey,
  startTenantServer,
  throwError,
} from "../admin/fixtures.ts";
import { readText, REPLAYED } from "../support/http.ts";
import { createFileNamespace, createNamespace, redis } from "../support/stores.ts";
import { assertCliError, getStoreFlags, runCli, runCliJson } from "./run_cli.ts";

const namespace = createFileNamespace("postgres");
const store = await namespace.open();
const flags = getStoreFlags(namespace);

describe("list", () => {
  /** Creates two waiting records whose label and step name have control characters. */
  async function createWaitingRecords(suffix) {
    const tenant = `a b=\x1b[2J\n\u202e%s${suffix}`;
    const handler = (_, { step }) => step("or\x07der", () => 1).then(throwError);
    using server = startTenantServer(store, handler, { labels: () => ({ tenant }) });
    await Promise.all([server.postForStatus("a"), server.postForStatus("b")]);
    const args = ["list", "--outcome", "unknown,waiting", "--label", `tenant=${tenant}`, ...flags];
    return { tenant, args };
  }

  test("escapes labels and step names in its table", async () => {
    const { stdout, stderr } = await runCli((await createWaitingRecords("1")).args);
    assert.match(stdout, /^[ -~\n]+$/);
    assert.match(stderr, /^2 of \d+ records match in postgres/m);
    const [header, ...rows] = stdout.trimEnd().split("\n");
    assert.match(header, /^ID +OUTCOME +STATUS +CREATED +LABELS +STEPS$/);
    assert.equal(rows.length, 2);
    assert.match(rows[0], /waiting .* tenant="a b=\\u001b\[2J\\n\\u\{202e\}%s1" +"or\\u0007der"$/);
  });

  test("prints one line of JSON per record, with the fields of inspect", async () => {
    const { tenant, args } = await createWaitingRecords("2");
    const { stdout } = await runCli([...args, "--json"]);
    assert.match(stdout, /^[ -~\n]+$/);
    const records = stdout.trimEnd().split("\n").map((line) => JSON.parse(line));
    assert.equal(records.length, 2);
    assert.deepEqual([records[0].labels, records[0].steps], [{ tenant }, ["or\x07der"]]);

    const { code, state, meaning, ...fields } = await runCliJson([
      "inspect",
      records[0].id,
      ...flags,
    ]);
    assert.deepEqual([code, state, fields], [0, "free", records[0]]);
    assert.match(meaning, /resumes it/);
  });
});

describe("settle", () => {
  const settleValue = (id) => runCli(["settle", id, "--value", '{"sent":true}', ...flags]);

  test("reports the grace period on stderr", async () => {
    const { code, stderr } = await settleValue((await createAbandonedRecord(store)).id);
    assert.equal(code, 0);
    assert.equal(stderr, "Waiting for a grace period of 0.03 s: the owner may be alive\n");
  });

  test("exits with 1 for a record that has a result", async () => {
    const { id } = await createAbandonedRecord(store);
    await settleValue(id);
    const { code, stdout } = await settleValue(id);
    assert.equal(code, 1);
    assert.match(stdout, /is "value".*is unchanged/);
  });

  test("takes --value, and not --status, for a once function", async () => {
    const call = once(throwError, { store, name: "job", key: () => "m1", retryable: () => false });
    await assert.rejects(call(), /boom/);
    const args = ["settle", "--name", "job", "--key", "m1", ...flags];
    const { code, outcome, reason } = await runCliJson([...args, "--status", "200"]);
    assert.deepEqual([code, outcome, reason], [1, "refused", "wrong_kind"]);
    await runCliJson([...args, "--value", "[null]"]);
    assert.deepEqual(await call(), [null]);
  });
});

describe("on an encrypted record", () => {
  const [key, wrongKey] = [createEncryptionKey(), createEncryptionKey()];
  const createEnv = (...keys) => ({ ONCEKEY_ENCRYPTION_KEYS: keys.join(",") });

  async function startEncryptingServer(handler) {
    const server = startTenantServer(store, handler, { encryption: { keys: [key] } });
    await server.postForStatus();
    return { ...server, id: await server.getRecordId() };
  }
  const respond = () => new Response("private", { status: 201 });

  test("settle needs valid keys in ONCEKEY_ENCRYPTION_KEYS", async () => {
    using server = await startEncryptingServer(throwError);
    const args = ["settle", server.id, "--status", "201", "--body", "private", ...flags];
    assert.match((await runCli(args)).stdout, /is encrypted.*ONCEKEY_ENCRYPTION_KEYS/);
    assertCliError(await runCli(args, createEnv(key, "hunter2")), /ENCRYPTION_KEYS: Key 2/);
    assert.equal((await runCliJson(args, createEnv(key))).outcome, "settled");
    const replay = await server.post();
    assert.match(replay.headers.get("content-type"), /^text\/plain/);
    assert.equal(await readText(replay, REPLAYED), "private");
  });

  test("inspect needs no key", async () => {
    using server = await startEncryptingServer(respond);
    const { outcome, sealed } = await runCliJson(["inspect", server.id, ...flags]);
    assert.deepEqual({ outcome, sealed }, { outcome: "response", sealed: true });
  });

  test("inspect --result decrypts with any of the keys", async () => {
    using server = await startEncryptingServer(respond);
    const args = ["inspect", server.id, "--result", ...flags];
    const { status, result } = await runCliJson(args, createEnv(wrongKey, key));
    assert.deepEqual([status, result.body], [201, "private"]);
  });

  test("inspect --result fails with a wrong key, and does not print it", async () => {
    using server = await startEncryptingServer(respond);
    const result = await runCli(["inspect", server.id, "--result", ...flags], createEnv(wrongKey));
    assertCliError(result, /no key in ONCEKEY_ENCRYPTION_KEYS decrypts it/);
    assert.ok(!result.stderr.includes(wrongKey));
  });
});

describe("erase", () => {
  test("erases one record, which inspect then reports", async () => {
    using server = startTenantServer(store);
    await server.postForStatus();
    const args = ["--scope", server.tenant, "--path", "/orders", "--key", "k", ...flags];
    assert.match((await runCli(["erase", ...args])).stdout, /^Erased 1 of 1 records/);
    assert.equal((await runCliJson(["inspect", ...args])).outcome, "erased");
  });

  test("exits with 1 for an absent record", async () => {
    const { code, outcome } = await runCliJson(["erase", "0".repeat(64), ...flags]);
    assert.deepEqual({ code, outcome }, { code: 1, outcome: "absent" });
  });

  test("continues past a corrupt record, names it, and exits with 1", async () => {
    await using redisNamespace = createNamespace("redis");
    const redisFlags = getStoreFlags(redisNamespace);
    using server = startTenantServer(await redisNamespace.open());
    await server.postForStatus();
    const corruptId = "c".repeat(64);
    await redis(["SET", redisNamespace.options.prefix + corruptId, "notes"]);

    const args = ["erase", "--label", `tenant=${server.tenant}`, ...redisFlags];
    const { code, stdout } = await runCli(args);
    assert.equal(code, 1);
    assert.match(stdout, RegExp(`^Erased 1 of 2 .*\nRecord ${corruptId} is corrupt`));
    assert.equal((await runCliJson(["list", "--outcome", "corrupt", ...redisFlags])).id, corruptId);
  });
});
