// `doctor`, and how every command connects.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { openStore } from "../../stores/open.ts";
import { roundTrip } from "../stores/helpers.ts";
import { startProxy } from "../support/proxy.ts";
import { startPostgres, startRedis } from "../support/servers/mod.ts";
import { createNamespace, redis, sql } from "../support/stores.ts";
import { assertCliError, getStoreFlags, runCli, runCliJson } from "./run_cli.ts";

const ID = "a".repeat(64);
const REMOTE_KINDS = ["redis", "postgres"];

/** Asserts the exit code, and that the findings other than "ok" match `expected` and have advice. */
async function assertFindings(flags, expectedCode, ...expected) {
  const { code, healthy, findings } = await runCliJson(["doctor", ...flags]);
  assert.doesNotMatch(JSON.stringify(findings), /hunter2/);
  // On a busy machine any server can be slow.
  const problems = findings
    .filter(({ verdict, check }) => verdict !== "ok" && check !== "latency")
    .map(({ verdict, check, detail, advice }) =>
      `${verdict} ${check}: ${detail} -> ${advice.trim()}`
    );
  assert.equal(problems.length, expected.length, problems.join("\n"));
  expected.forEach((pattern, index) => assert.match(problems[index], pattern));
  assert.deepEqual({ code, healthy }, { code: expectedCode, healthy: expectedCode === 0 });
}

async function runWithProxy(kind, run) {
  await using namespace = createNamespace(kind);
  await using proxy = await startProxy(namespace.url);
  return await run(proxy, [...getStoreFlags(namespace), "--store", proxy.url]);
}

// Each of these waits for a connection timeout, so they run while the other tests do.
const blackholeResults = REMOTE_KINDS.map((kind) =>
  runWithProxy(kind, (proxy, flags) => {
    proxy.blackhole();
    return runCli(["inspect", ID, ...flags]);
  })
);

test("SQLite has no findings", async () => {
  await using namespace = createNamespace("sqlite");
  await namespace.open();
  await assertFindings(getStoreFlags(namespace), 0);
});

test("MySQL is healthy", async () => {
  await using namespace = createNamespace("mysql");
  await namespace.open();
  assert.equal((await runCliJson(["doctor", ...getStoreFlags(namespace)])).healthy, true);
});

describe("Redis", () => {
  const startDurableRedis = (...args) =>
    startRedis({ args: ["--appendonly", "yes", "--appendfsync", "always", ...args] });

  test("fails without persistence, and only warns with --allow-data-loss", async () => {
    await using server = await startRedis({ args: ["--appendonly", "no"] });
    const flags = ["--store", server.url];
    await assertFindings(flags, 1, /^fail persistence: .*neither.*appendonly yes/);
    await assertFindings([...flags, "--allow-data-loss"], 0, /^warn persistence: .*neither/);
  });

  test("warns unless appendfsync is always", async () => {
    await using server = await startDurableRedis();
    await assertFindings(["--store", server.url], 0);
    await redis(["CONFIG", "SET", "appendfsync", "everysec"], server.url);
    await assertFindings(["--store", server.url], 0, /^warn persistence: appendfsync is everysec/);
  });

  test("fails if it may evict, which does not stop inspect", async () => {
    const args = ["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"];
    await using server = await startDurableRedis(...args);
    const flags = ["--store", server.url];
    await assertFindings(flags, 1, /^fail eviction: .*allkeys-lru.*noeviction/);
    await assertFindings([...flags, "--allow-eviction"], 0, /^warn eviction/);
    assert.equal((await runCliJson(["inspect", ID, ...flags])).outcome, "absent");
  });

  test("fails if it is full", async () => {
    await using server = await startDurableRedis("--maxmemory", "1");
    await assertFindings(["--store", server.url], 1, /^fail writes: .*maxmemory/);
  });

  test("fails if min-replicas-to-write is not met", async () => {
    await using server = await startDurableRedis("--min-replicas-to-write", "1");
    await assertFindings(["--store", server.url], 1, /^fail writes: .*NOREPLICAS/);
  });

  test("warns if it hides CONFIG or INFO", async () => {
    await using server = await startDurableRedis();
    await redis(["ACL", "SETUSER", "default", "-config"], server.url);
    await assertFindings(["--store", server.url], 0, /^warn persistence: .*hides appendfsync/);
    await redis(["ACL", "SETUSER", "default", "-info"], server.url);
    await assertFindings(["--store", server.url], 0, /^warn settings: .*hides INFO/);
  });

  test("fails on a replica", async () => {
    await using primary = await startRedis();
    const args = ["--replicaof", "127.0.0.1", `${primary.port}`];
    await using replica = await startRedis({ args });
    await assertFindings(["--store", replica.url], 1, /^fail writes: .*replica/, /persistence/);
  });

  test("needs --ca for a private CA", async () => {
    await using server = await startRedis({ tls: true, password: "hunter2" });
    await assertFindings(["--store", server.url], 1, /^fail reachability/);
    await assertFindings(["--store", server.url, "--ca", server.caFile], 0, /^warn persistence/);
  });

  test("reports a wrong password without printing it", async () => {
    await using server = await startRedis({ password: "hunter2" });
    const wrongUrl = server.url.replace("hunter2", "hunter22");
    assertCliError(await runCli(["inspect", ID, "--store", wrongUrl]), /WRONGPASS/);
  });

  test("runs every command for a user with exactly the documented privileges", async () => {
    await using server = await startDurableRedis();
    const acl = "~idem:* +set +get +pttl +pexpiretime +eval +evalsha +info +asking +select +scan";
    await redis(["ACL", "SETUSER", "app", "on", ">hunter2", ...acl.split(" ")], server.url);
    const url = `${server.url.replace("//", "//app:hunter2@")}/3`;
    await using store = await openStore(url);
    const id = await roundTrip(store);
    const corruptId = "c".repeat(64);
    await redis(["SET", `idem:${corruptId}`, "notes"], `${server.url}/3`);

    const commands = [
      ["doctor"],
      ["purge"],
      ["migrate"],
      ["inspect", id],
      ["erase", id],
      ["forget", id],
      ["forget", corruptId, "--force"],
      ["erase", "--label", "tenant=acme"],
    ];
    for (const command of commands) {
      const report = await runCliJson([...command, "--store", url]);
      assert.equal(report.code, 0, JSON.stringify(report));
    }
  });
});

// The subtests share one server, and each makes its configuration worse.
test("Postgres", async (context) => {
  await using server = await startPostgres({ password: "hunter2" });
  const flags = ["--store", server.url];
  const appFlags = ["--store", server.url.replace("//postgres", "//app")];
  const runSql = (text) => sql(text, [], server.url);
  await runCliJson(["migrate", ...flags]);

  await context.test("has no findings after migrate", () => assertFindings(flags, 0));

  await context.test("reports a wrong password without printing it", async () => {
    const wrongUrl = server.url.replace("hunter2", "hunter22");
    assertCliError(await runCli(["purge", "--store", wrongUrl]), /password authentication failed/);
  });

  await context.test("fails for a role that lacks privileges", async () => {
    await runSql("create role app login password 'hunter2'");
    await runSql("grant select, insert on oncekey_records to app");
    await assertFindings(appFlags, 1, /^fail writes: .*grant update, delete on/);
  });

  await context.test("fails for a read-only role", async () => {
    await runSql("alter role app set default_transaction_read_only = on");
    await assertFindings(appFlags, 1, /^fail writes: .*read-only/);
  });

  await context.test("warns if synchronous_commit is off", async () => {
    await runSql("drop owned by app; alter role postgres set synchronous_commit = off");
    await assertFindings(flags, 0, /^warn persistence: synchronous_commit is off/);
  });

  await context.test("reports a missing function, an unlogged table and fsync together", async () => {
    await runSql("alter system set fsync = off");
    await runSql(`select pg_reload_conf();
      alter table oncekey_records set unlogged; drop function oncekey_records_schema_version`);
    await assertFindings(
      flags,
      1,
      /^fail schema: .*not been migrated/,
      /^fail persistence: .*unlogged.*set logged/,
      /^fail persistence: fsync is off/,
      /^warn persistence/,
    );
  });
});

for (const [index, kind] of REMOTE_KINDS.entries()) {
  test(`${kind}: an empty --ca is rejected`, async () => {
    await using namespace = createNamespace(kind);
    const result = await runCli(["migrate", ...getStoreFlags(namespace), "--ca", "/dev/null"]);
    assertCliError(result, /certificate in PEM/);
  });

  test(`${kind}: a round trip of 30 ms gets a warning`, () =>
    runWithProxy(kind, async (proxy, flags) => {
      proxy.delay(15);
      assert.match((await runCli(["doctor", ...flags])).stdout, /^warn +latency.*\n +-> /m);
    }));

  test(`${kind}: a server that is down fails doctor, and is named by other commands`, () =>
    runWithProxy(kind, async (proxy, flags) => {
      proxy.refuse();
      await assertFindings(flags, 1, /^fail reachability/);
      assertCliError(await runCli(["purge", ...flags]), RegExp(`127.0.0.1:${proxy.port}`));
    }));

  test(`${kind}: a server that does not respond times out`, async () => {
    assertCliError(
      await blackholeResults[index],
      /no (reply|response)|timeout|timed out|terminated/i,
    );
  });
}
