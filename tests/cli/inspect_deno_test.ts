import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { once } from "../../middleware/once.ts";
import { idOf, withIdempotency } from "../../mod.ts";
import { createAbandonedRecord, createRunningRecord } from "../admin/fixtures.ts";
import { createRequestInit, waitUntil } from "../support/http.ts";
import { loadRelease } from "../support/release.ts";
import { createFileNamespace, createNamespace, createUniqueName } from "../support/stores.ts";
import { executeSql } from "./execute_sql.ts";
import { getStoreFlags, runCli, runCliJson } from "./run_cli.ts";

/** Records `response` under a new key, and returns the record's id and the flags that select it. */
async function recordResponse(store, response) {
  const key = createUniqueName();
  const handler = withIdempotency(() => response, { store, scope: () => "user-7" });
  await handler(new Request("http://localhost/café", createRequestInit({ key })));
  return {
    id: await idOf({ scope: "user-7", method: "POST", path: "/café", key }),
    recordFlags: ["--scope", "user-7", "--path", "/café", "--key", key],
  };
}

for (const kind of ["sqlite", "redis", "postgres", "mysql"]) {
  const namespace = createFileNamespace(kind);
  const store = await namespace.open();
  const flags = getStoreFlags(namespace);
  const recordPrivateResponse = () =>
    recordResponse(store, new Response("private", { status: 201, headers: { "x-a": "private" } }));

  describe(`inspect on ${kind}`, () => {
    test("finds a request, and prints its status but not its body or headers", async () => {
      const { id, recordFlags } = await recordPrivateResponse();
      const { code, stdout, stderr } = await runCli(["inspect", ...recordFlags, ...flags]);
      assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
      assert.match(stdout, RegExp(`^The handler ran, and its response.*${id}.*status +201`, "s"));
      assert.doesNotMatch(stdout, /private/);
    });

    test("prints the status and times in JSON, but not the body or headers", async () => {
      const { id } = await recordPrivateResponse();
      const report = await runCliJson(["inspect", id, ...flags]);
      assert.deepEqual([report.outcome, report.status, report.attempt], ["response", 201, 1]);
      const retentionMs = Date.parse(report.expiresAt) - Date.parse(report.endedAt);
      assert.equal(Math.round(retentionMs / 1000), 86_400);
      assert.doesNotMatch(JSON.stringify(report), /private/);
    });

    test("reports a running record", async () => {
      const { id } = await createRunningRecord(store);
      assert.equal((await runCliJson(["inspect", id, ...flags])).outcome, "running");
    });

    test("exits with 1 for an absent record", async () => {
      const id = "0".repeat(64);
      const report = await runCliJson(["inspect", id, ...flags]);
      assert.deepEqual(report, { code: 1, id, outcome: "absent" });
    });
  });
}

const namespace = createFileNamespace("sqlite");
const store = await namespace.open();
const flags = getStoreFlags(namespace);

async function createFinishedRecord(result) {
  const lease = await createRunningRecord(store);
  await store.complete(lease, result);
  return lease;
}

const RECORD_FACTORIES = {
  abandoned: () => createAbandonedRecord(store),
  free: () => recordResponse(store, new Response(null, { status: 429 })),
  unknown: () => createFinishedRecord("1u"),
  unavailable: () => createFinishedRecord("1x"),
  corrupt: () => createFinishedRecord("1h[200"),
};

for (const [expectedOutcome, createRecord] of Object.entries(RECORD_FACTORIES)) {
  test(`the outcome "${expectedOutcome}" is reported`, async () => {
    const { id } = await createRecord();
    const { code, outcome } = await runCliJson(["inspect", id, ...flags]);
    assert.deepEqual({ code, outcome }, { code: 0, outcome: expectedOutcome });
  });
}

/** Returns the id of an abandoned record in which a retry has started a grace period. */
async function startGracePeriod(leaseMs) {
  const lease = await createAbandonedRecord(store, { leaseMs: 1 });
  assert.equal((await runCliJson(["inspect", lease.id, ...flags])).notice, false);
  // Without flags, the grace period's duration comes from the retry's `leaseMs`.
  await executeSql(namespace, `update oncekey_records_v1 set marks = '' where id = '${lease.id}'`);
  await store.reserve({ ...lease, owner: "retry", leaseMs, givesNotice: true });
  return lease.id;
}

test("a record in its grace period is running", async () => {
  const report = await runCliJson(["inspect", await startGracePeriod(600_000), ...flags]);
  assert.deepEqual([report.outcome, report.notice], ["running", true]);
  assert.match(report.meaning, /has started a grace period/);
});

test("a grace period that has ended is reported", async () => {
  const id = await startGracePeriod(1);
  await waitUntil(async () => (await store.inspect(id)).lapsed);
  const { stdout } = await runCli(["inspect", id, ...flags]);
  assert.match(stdout, /grace period has ended.*^grace period +started$/ms);
});

test("a free key is reported as bound until it is forgotten", async () => {
  const lease = await createRunningRecord(store);
  await store.release({ ...lease, bound: true });
  const args = ["inspect", lease.id, ...flags];
  const report = await runCliJson(args);
  assert.deepEqual([report.outcome, report.bound], ["free", true]);
  assert.match((await runCli(args)).stdout, /any other is rejected.*^bound +to its payload$/ms);
  await runCliJson(["forget", lease.id, ...flags]);
  assert.equal((await runCliJson(args)).bound, false);
});

test("--result prints the value of a once function", async () => {
  await once(() => new Map([["total", 5n]]), { store, name: "job", key: () => "m1" })();
  const { stdout } = await runCli([
    "inspect",
    "--name",
    "job",
    "--key",
    "m1",
    "--result",
    ...flags,
  ]);
  assert.match(stdout, /return value is recorded.*total.* => 5n/s);
});

test("--result escapes control characters as text, and preserves them in JSON", async () => {
  const body = "\ufeffa\x1b[2J\rb\x9b\u202e%c\x7f\nstate  forged";
  const { id } = await recordResponse(store, new Response(body, { headers: { "x-a": "1\x9b2" } }));
  const args = ["inspect", id, "--result", ...flags];
  const { stdout: text } = await runCli(args);
  const { stdout: json } = await runCli([...args, "--json"]);
  assert.match(text + json, /^[ -~\n]+$/);
  assert.ok(text.includes("  x-a: 1\\u{9b}2\n"));
  assert.ok(text.endsWith("a\\u{1b}[2J\\u{d}b\\u{9b}\\u{202e}%c\\u{7f}\n  state  forged\n"));
  assert.equal(JSON.parse(json).result.body, body);
});

const release01 = await loadRelease("0.1");

for (const kind of ["sqlite", "redis", "postgres"]) {
  test(`${kind}: an escaped path selects its 0.1 record until a retry replaces that`, async () => {
    const identity = { scope: "ada", method: "POST", path: "/pay/a%40b", key: "k" };
    const [oldId, newId] = [await release01.idOf(identity), await idOf(identity)];
    assert.notEqual(oldId, newId);
    await using namespace = createNamespace(kind);

    function post(protect, store, status) {
      const handler = protect(() => new Response(null, { status }), { store, scope: () => "ada" });
      return handler(new Request(`http://localhost${identity.path}`, createRequestInit()));
    }
    async function runOnRecord(command) {
      const args = [command, "--scope", "ada", "--path", identity.path, "--key", "k"];
      const { id, outcome, status } = await runCliJson([...args, ...getStoreFlags(namespace)]);
      return [id, status ?? outcome];
    }

    {
      await using oldStore = await release01.openStore(namespace.url, namespace.options);
      await post(release01.withIdempotency, oldStore, 201);
    }
    const store = await namespace.open();
    assert.deepEqual(await runOnRecord("inspect"), [oldId, 201]);
    assert.deepEqual(await runOnRecord("forget"), [oldId, "forgotten"]);
    assert.deepEqual(await runOnRecord("inspect"), [oldId, "free"]);
    assert.equal((await post(withIdempotency, store, 202)).status, 202);
    assert.deepEqual(await runOnRecord("inspect"), [newId, 202]);
  });
}
