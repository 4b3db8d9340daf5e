// The check that a server can keep records. The behaviour that hosted and compatible servers document is
// reproduced on a real Redis.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { inspect } from "node:util";
import { createClient } from "redis";
import { openStore } from "../../../stores/open.ts";
import { fromNodeRedis, RedisStore } from "../../../stores/redis/mod.ts";
import { connect } from "../../../stores/schemes.ts";
import { assertCliError, runCli, runCliJson } from "../../cli/run_cli.ts";
import { redis } from "../../support/clients.ts";
import {
  assertProblem,
  readText,
  REPLAYED,
  startTestServer,
  waitUntil,
} from "../../support/http.ts";
import { startRedis } from "../../support/servers/mod.ts";
import { awaitAll, createClaim, roundTrip } from "../helpers.ts";
import { createUser, overrideConfig, startEditingProxy, startReplica } from "./servers.ts";

const WITHOUT_PERSISTENCE = { args: ["--appendonly", "no", "--save", "3600 1"] };
const EVICTING = { maxmemory: "100mb", "maxmemory-policy": "volatile-lru" };

const [server, volatileServer] = await Promise.all([startRedis(), startRedis(WITHOUT_PERSISTENCE)]);
after(() => Promise.all([server.stop(), volatileServer.stop()]));

/** Creates a store on the application's own client, which is closed with the store. */
async function createStoreOnClient(url, options?) {
  const client = await createClient({ url, RESP: 2 }).connect();
  const store = new RedisStore(fromNodeRedis(client), options);
  return Object.assign(store, { [Symbol.dispose]: () => client.destroy() });
}

/** Returns the verdict of each of doctor's checks, by name. */
async function readVerdicts(url) {
  const backend = await connect(url, {});
  const findings = await backend.createMaintenance().diagnose().finally(() => backend.close());
  return Object.fromEntries(findings.map(({ check, verdict }) => [check, verdict]));
}

/** Asserts that no handler runs on the application's own client, and that openStore and doctor fail. */
async function assertRejected(url, check, message) {
  using store = await createStoreOnClient(url);
  using app = startTestServer(undefined, { store });
  await assertProblem(app.post(), 503, "store_unavailable");
  assert.equal(app.runs.length, 0);
  assert.match(app.events[0].error.message, message);
  await assert.rejects(openStore(url), { code: "misconfigured", message });
  assert.equal((await readVerdicts(url))[check], "fail");
}

async function assertAccepted(url, options?) {
  await using store = await openStore(url, options);
  await roundTrip(store);
}

describe("a server with neither an append-only file nor a replica", () => {
  const { url } = volatileServer;

  test("is rejected, with the setting and the opt-out in the error", () =>
    assertRejected(url, "persistence", /appendonly yes.*allowDataLoss: true/));

  test("is accepted with allowDataLoss", () => assertAccepted(url, { allowDataLoss: true }));

  test("is accepted if the user may not call INFO", async () => {
    await assertAccepted(await createUser(volatileServer, "app", "~* +@all -info"));
  });

  test("is opened by the CLI's inspect command", async () => {
    using store = await createStoreOnClient(url, { allowDataLoss: true });
    const id = await roundTrip(store);
    assert.equal((await runCliJson(["inspect", id, "--store", url])).state, "finished");
  });

  test("fails the CLI's migrate command, unless that has --allow-data-loss", async () => {
    assertCliError(await runCli(["migrate", "--store", url]), /appendonly yes/);
    assert.equal((await runCli(["migrate", "--store", url, "--allow-data-loss"])).code, 0);
  });
});

test("a server that was accepted for its replica stays in use while the replica is down", async () => {
  await using primary = await startRedis(WITHOUT_PERSISTENCE);
  await using replica = await startReplica(primary);
  await using store = await openStore(primary.url);
  await replica.kill();
  await waitUntil(async () => /connected_slaves:0/.test(await redis(["INFO"], primary.url)));
  await store.ready();
  await roundTrip(store);
});

test("200 finished keys replay after a server with an append-only file is killed", async () => {
  await using store = await openStore(server.url);
  const ids = await Promise.all(Array.from({ length: 200 }, () => roundTrip(store)));
  await server.kill();
  await server.start();
  await awaitAll(ids.map(async (id) => {
    assert.equal((await store.reserve(createClaim({ id }))).result, "done");
  }));
});

describe("a server that may evict records", () => {
  test("is rejected, with the setting and the opt-out in the error", async () => {
    await using _config = await overrideConfig(server, EVICTING);
    await assertRejected(server.url, "eviction", /volatile-lru.*noeviction.*allowEviction/);
  });

  test("is accepted with allowEviction", async () => {
    await using _config = await overrideConfig(server, EVICTING);
    await assertAccepted(server.url, { allowEviction: true });
  });

  test("is accepted by the same store once it has no memory limit", async () => {
    await using _config = await overrideConfig(server, EVICTING);
    using store = await createStoreOnClient(server.url);
    await assert.rejects(roundTrip(store), { code: "misconfigured" });
    await redis(["CONFIG", "SET", "maxmemory", "0"], server.url);
    await roundTrip(store);
  });
});

test("a replica is rejected", async () => {
  await using replica = await startRedis({ args: ["--replicaof", "127.0.0.1", `${server.port}`] });
  await assert.rejects(openStore(replica.url), /is a replica/);
});

test("a server that hides INFO and CONFIG is accepted", async () => {
  await assertAccepted(await createUser(server, "no-info", "~* +@all -info -@admin"));
});

test("the error of a server that does not know AUTH omits the password that it quotes", async () => {
  await using withoutAuth = await startRedis({
    args: ["--rename-command", "AUTH", "", "--rename-command", "HELLO", ""],
  });
  const url = Object.assign(new URL(withoutAuth.url), { password: "s3cret" }).href;
  await assert.rejects(openStore(url), (error) => {
    assert.match(error.message, /unknown command .AUTH/);
    assert.doesNotMatch(inspect(error), /s3cret/);
    return true;
  });
});

test("an invalid allowDataLoss or minReplicas is rejected by name", () => {
  const createStore = (options) => new RedisStore(() => assert.fail("no command is sent"), options);
  assert.throws(() => createStore({ allowDataLoss: "false" }), /"allowDataLoss" must be a boolean/);
  for (const minReplicas of [-1, 1.5, "1"]) {
    assert.throws(() => createStore({ minReplicas }), /"minReplicas" must be/);
  }
});

describe("Redis Cloud and Redis Software", () => {
  // The server has INFO under another name, and the proxy renames only a plain command.
  const INFO_HIDDEN_FROM_SCRIPTS = { args: ["--rename-command", "INFO", "OFNI"] };
  const editRequest = (text) => text.replaceAll("\r\nINFO\r\n", "\r\nOFNI\r\n");
  const hideMaxmemory = (text) => text.replaceAll("\nmaxmemory:", "\nunrelated:");

  test("an evicting server is rejected, although scripts may not call INFO", async () => {
    await using hosted = await startRedis(INFO_HIDDEN_FROM_SCRIPTS);
    await using _config = await overrideConfig(hosted, EVICTING);
    await using proxy = await startEditingProxy(hosted, { editRequest });
    await assertRejected(proxy.url, "eviction", /volatile-lru/);
  });

  test("a server that reports an eviction policy and no maxmemory is rejected", async () => {
    await using _config = await overrideConfig(server, EVICTING);
    await using proxy = await startEditingProxy(server, { editReply: hideMaxmemory });
    await assertRejected(proxy.url, "eviction", /volatile-lru/);
  });

  test("a server with noeviction is accepted, and passes doctor", async () => {
    await using hosted = await startRedis(INFO_HIDDEN_FROM_SCRIPTS);
    await using proxy = await startEditingProxy(hosted, { editRequest, editReply: hideMaxmemory });
    await assertAccepted(proxy.url);
    const { writes, eviction, scripts } = await readVerdicts(proxy.url);
    assert.deepEqual([writes, eviction, scripts], ["ok", "ok", "ok"]);
  });

  test("doctor warns of a server that reports no eviction policy", async () => {
    const editReply = (text) => text.replaceAll("maxmemory_policy:", "something_hidden:");
    await using proxy = await startEditingProxy(server, { editReply });
    assert.equal((await readVerdicts(proxy.url)).eviction, "warn");
  });
});

describe("a server that does not run the store's scripts is rejected", () => {
  test("Dragonfly, to which #!lua is a syntax error", async () => {
    await redis(["SCRIPT", "FLUSH"], server.url);
    const editRequest = (text) => text.replaceAll("#!lua", "#?lua");
    await using proxy = await startEditingProxy(server, { editRequest });
    await assertRejected(proxy.url, "scripts", /does not run the store's scripts.*compiling/);
  });

  for (const name of ["get", "pttl", "pexpiretime"]) {
    test(`a user who may not call ${name}`, async () => {
      const url = await createUser(server, `no-${name}`, `~* +@all -${name}`);
      await assertRejected(url, "scripts", /does not run the store's scripts/);
    });
  }
});

test("doctor's ping fails for a user who may not call GET", async () => {
  const backend = await connect(await createUser(server, "no-ping", "~* +@all -get"), {});
  await assert.rejects(backend.createMaintenance().ping().finally(() => backend.close()), /NOPERM/);
});

test("Upstash over its quota rejects new keys as full, and replays, also to a new store", async () => {
  await using upstash = await startRedis();
  await using proxy = await startEditingProxy(upstash, {
    // Upstash rejects the writes of scripts too.
    editRequest: (text) => text.replaceAll("flags=allow-oom", "               "),
    editReply: (text) => text.replace(/-OOM .*\r\n/g, "-ERR DB capacity quota exceeded\r\n"),
  });
  await using earlierStore = await openStore(proxy.url);
  using earlierApp = startTestServer(undefined, { store: earlierStore });
  const body = await readText(earlierApp.post());

  await redis(["CONFIG", "SET", "maxmemory", "1"], upstash.url);
  await using store = await openStore(proxy.url);
  using app = startTestServer(undefined, { store });
  assert.equal(await readText(app.post(), REPLAYED), body);
  await assertProblem(app.post({ key: "new" }), 503, "store_unavailable");
  assert.equal(app.events.find(({ error }) => error).error.code, "full");
  assert.equal(app.runs.length, 0);
});
