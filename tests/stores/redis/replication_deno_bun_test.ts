// The store's `minReplicas` option, the server's `min-replicas-to-write` setting, and failovers.

import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { Cluster } from "ioredis";
import { createClientPool, createCluster, createSentinel } from "redis";
import { openStore } from "../../../stores/open.ts";
import { fromIoRedis, fromNodeRedis, RedisStore } from "../../../stores/redis/mod.ts";
import { redis } from "../../support/clients.ts";
import {
  assertProblem,
  readText,
  REPLAYED,
  startTestServer,
  waitUntil,
} from "../../support/http.ts";
import { startRedis } from "../../support/servers/mod.ts";
import { startSentinel } from "../../support/servers/sentinel.ts";
import { createUniqueName } from "../../support/stores.ts";
import {
  acquireLease,
  awaitAll,
  checkContract,
  createClaim,
  retryUntilSuccess,
  roundTrip,
} from "../helpers.ts";
import {
  createUser,
  freezeServer,
  overrideConfig,
  startEditingProxy,
  startReplica,
} from "./servers.ts";

const NOT_ACKNOWLEDGED = { code: "unavailable", message: /0 of 1 replicas \(minReplicas\)/ };

const primary = await startRedis();
const replica = await startReplica(primary);
after(() => Promise.all([primary.stop(), replica.stop()]));

const openReplicatedStore = () =>
  openStore(primary.url, { minReplicas: 1, prefix: createUniqueName() });

describe("with minReplicas", () => {
  test("the contract holds", async () => {
    await using store = await openReplicatedStore();
    await checkContract(store);
  });

  test("a record is on the replica when its write resolves", async () => {
    await using store = await openStore(primary.url, { minReplicas: 1 });
    const id = await roundTrip(store);
    assert.match(await redis(["GET", `idem:${id}`], replica.url), /^2:d:.*done$/);
  });

  test("no handler runs until the replica acknowledges its reservation", async () => {
    await using store = await openReplicatedStore();
    using app = startTestServer(undefined, { store });
    {
      using _frozen = freezeServer(replica);
      await assertProblem(app.post(), 503, "store_unavailable");
      assert.equal(app.runs.length, 0);
    }
    await retryUntilSuccess(() => readText(app.post()));
  });

  test("an unacknowledged completion fails, also when it is repeated", async () => {
    await using store = await openReplicatedStore();
    const lease = await acquireLease(store);
    {
      using _frozen = freezeServer(replica);
      await assert.rejects(store.complete(lease, "done"), NOT_ACKNOWLEDGED);
      await assert.rejects(store.complete(lease, "done"), NOT_ACKNOWLEDGED);
    }
    assert.equal(await store.complete(lease, "done"), true);
  });

  test("an unacknowledged journal entry fails", async () => {
    await using store = await openReplicatedStore();
    const lease = await acquireLease(store);
    using _frozen = freezeServer(replica);
    await assert.rejects(store.checkpoint(lease, "", "entry"), NOT_ACKNOWLEDGED);
  });

  test("replays and renewals need no replica", async () => {
    await using store = await openReplicatedStore();
    const id = await roundTrip(store);
    const lease = await acquireLease(store);
    using _frozen = freezeServer(replica);
    assert.equal((await store.reserve(createClaim({ id }))).result, "done");
    assert.equal(await store.renew(lease), true);
  });

  test("concurrent writes share their WAIT commands, which block the connection", async () => {
    await using store = await openReplicatedStore();
    await redis(["CONFIG", "RESETSTAT"], primary.url);
    using _frozen = freezeServer(replica);
    const writes = Array.from({ length: 50 }, () => store.reserve(createClaim()));
    await awaitAll(writes.map((write) => assert.rejects(write, NOT_ACKNOWLEDGED)));
    const stats = await redis(["INFO", "commandstats"], primary.url);
    assert.ok(Number(/cmdstat_wait:calls=(\d+)/.exec(stats)[1]) <= 5, stats);
  });

  test("a client that may send WAIT on another connection than the write is rejected", () => {
    const { url } = primary;
    const commands = [
      fromNodeRedis(createClientPool({ url })),
      fromNodeRedis(createCluster({ rootNodes: [{ url }] })),
      fromIoRedis(new Cluster([url], { lazyConnect: true })),
    ];
    for (const command of commands) {
      assert.throws(() => new RedisStore(command, { minReplicas: 1 }), /minReplicas.*openStore/);
    }
  });

  test("a user who may not call WAIT is rejected at start-up", async () => {
    const url = await createUser(primary, "app", "~* +@all -wait");
    await assert.rejects(openStore(url, { minReplicas: 1 }), {
      code: "misconfigured",
      message: /minReplicas.*NOPERM/,
    });
  });
});

describe("while min-replicas-to-write is not met", () => {
  const requireTwoReplicas = () => overrideConfig(primary, { "min-replicas-to-write": "2" });

  test("a finished key replays, also in a process that starts meanwhile", async () => {
    const options = { prefix: createUniqueName() };
    await using store = await openStore(primary.url, options);
    using app = startTestServer(undefined, { store });
    const body = await readText(app.post());
    await using _setting = await requireTwoReplicas();
    assert.equal(await readText(app.post(), REPLAYED), body);

    await using laterStore = await openStore(primary.url, options);
    using laterApp = startTestServer(undefined, { store: laterStore });
    assert.equal(await readText(laterApp.post(), REPLAYED), body);
  });

  test("a new key is rejected with the server's error", async () => {
    await using store = await openStore(primary.url);
    await using _setting = await requireTwoReplicas();
    await assert.rejects(store.reserve(createClaim()), /NOREPLICAS/);
  });
});

test("a finished key replays while the server rejects writes after a failed snapshot", async () => {
  await using server = await startRedis({ args: ["--save", "3600 1"] });
  await using store = await openStore(server.url);
  const id = await roundTrip(store);
  const [, directory] = await redis(["CONFIG", "GET", "dir"], server.url);
  // The snapshot cannot be renamed over a directory.
  mkdirSync(join(directory, "dump.rdb"));
  await redis(["BGSAVE"], server.url);
  await waitUntil(async () => /rdb_last_bgsave_status:err/.test(await redis(["INFO"], server.url)));
  await assert.rejects(store.reserve(createClaim()), /MISCONF/);
  await using laterStore = await openStore(server.url);
  assert.equal((await laterStore.reserve(createClaim({ id }))).result, "done");
});

test("openStore reconnects after a write to a server that has become a replica", async () => {
  await using demoted = await startRedis();
  await using promoted = await startRedis();
  await using proxy = await startEditingProxy(demoted);
  await using reservingStore = await openStore(proxy.url);
  await using completingStore = await openStore(proxy.url);
  const lease = await acquireLease(reservingStore);
  await redis(["REPLICAOF", "127.0.0.1", String(promoted.port)], demoted.url);
  proxy.setTarget(promoted);
  await assert.rejects(roundTrip(reservingStore), /READONLY/);
  await assert.rejects(completingStore.complete(lease, "done"), /READONLY|readonly/);
  await roundTrip(reservingStore);
  assert.equal(await completingStore.complete(lease, "done"), true);
});

// The failover is last, since it makes `primary` a replica.
describe("fromNodeRedis with a Sentinel client", () => {
  let sentinel;
  let client;
  before(async () => {
    sentinel = await startSentinel("records", primary);
    const sentinelRootNodes = [{ host: "127.0.0.1", port: sentinel.port }];
    client = createSentinel({ name: "records", sentinelRootNodes, replicaPoolSize: 1 });
    await client.on("error", () => {}).connect();
  });
  after(async () => {
    await client.destroy();
    await sentinel.stop();
  });

  test("the contract holds", async () => {
    await checkContract(new RedisStore(fromNodeRedis(client), { prefix: createUniqueName() }));
  });

  test("a client that it has leased works too", async () => {
    await client.use((leased) => roundTrip(new RedisStore(fromNodeRedis(leased))));
  });

  test("a record replays from the new primary after a failover", async () => {
    const id = await roundTrip(new RedisStore(fromNodeRedis(client), { minReplicas: 1 }));
    await retryUntilSuccess(() => redis(["SENTINEL", "FAILOVER", "records"], sentinel.url));
    await waitUntil(() => client.getMasterNode()?.port === replica.port);
    await primary.kill();
    const store = new RedisStore(fromNodeRedis(client));
    const record = await retryUntilSuccess(() => store.reserve(createClaim({ id })));
    assert.equal(record.result, "done");
  });
});
