import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { type OpenStore, openStore } from "../../../stores/open.ts";
import { RedisStore } from "../../../stores/redis/mod.ts";
import { findSlot, listSlotProbes } from "../../../stores/redis/slots.ts";
import type { Store } from "../../../stores/types.ts";
import { type Server, startRedisCluster } from "../../support/servers/mod.ts";
import { createUniqueName, redis } from "../../support/stores.ts";
import { REDIS_DRIVERS } from "../drivers/list.ts";
import {
  checkContract,
  createClaim,
  createRecords,
  listIds,
  retryUntilSuccess,
  roundTrip,
  runConcurrentRoundTrips,
} from "../helpers.ts";
import { createUser, freezeServer, overrideConfig } from "./servers.ts";
import { checkSlotMove, ONE_SLOT } from "./slot_move.ts";

const [cluster, replicated] = await Promise.all([
  startRedisCluster(),
  startRedisCluster({
    password: "p@ss/word",
    replicas: true,
    args: ["--masterauth", "p@ss/word"],
  }),
]);
after(() => Promise.all([cluster.stop(), replicated.stop()]));

/** Prefixes whose keys are all on the first, the second and the third node. */
const [ON_FIRST, ON_SECOND, ON_THIRD] = ["{f}:", "{c}:", "{a}:"];

/** Waits until the replica of `primary` is online, and returns it. */
function findReplica(primary: Server): Promise<Server> {
  return retryUntilSuccess(async () => {
    const info = String(await redis(["INFO", "replication"], primary.url));
    const port = Number(/port=(\d+),state=online/.exec(info)![1]);
    return replicated.nodes.find((node) => node.port === port)!;
  });
}

describe("a Redis Cluster", () => {
  test("the contract holds through openStore, from any node and with a password", async () => {
    await using viaPrimary = await openStore(replicated.nodes[1].url);
    await using viaReplica = await openStore(replicated.nodes[4].url);
    await checkContract(viaPrimary, viaReplica);
  });

  test("findSlot agrees with CLUSTER KEYSLOT", async () => {
    for (const key of ["", "idem:0f", "é😀", "a{b}c{d}", "a{}{b}", "{{a}}", "{a", "}a{b}"]) {
      assert.equal(findSlot(key), await redis(["CLUSTER", "KEYSLOT", key], cluster.url), key);
    }
  });

  test("the slot probes hash to every slot, after any prefix", () => {
    for (const prefix of ["", "idem:", "app:é{"]) {
      assert.equal(new Set(listSlotProbes().map((probe) => findSlot(prefix + probe))).size, 16384);
    }
  });

  test("list yields the records of a prefix with a hash tag", async () => {
    await using store = await openStore(cluster.url, { prefix: ON_THIRD + createUniqueName() });
    const ids = await createRecords(store, 20);
    assert.deepEqual(await listIds(store), ids);
  });

  test("list fails if a slot is moving, or has moved since it started", async () => {
    await using store = await openStore(cluster.url, { prefix: createUniqueName() });
    const [source, target, third] = cluster.nodes;
    const sendCluster = ({ url }, ...args) => redis(["CLUSTER", ...args.map(String)], url);
    const sourceId = await sendCluster(source, "MYID");
    const targetId = await sendCluster(target, "MYID");
    let slot = 0;
    while (await sendCluster(source, "COUNTKEYSINSLOT", slot)) slot++;

    const earlierListing = store.list()[Symbol.asyncIterator]();
    await earlierListing.next();
    await sendCluster(target, "SETSLOT", slot, "IMPORTING", sourceId);
    await sendCluster(source, "SETSLOT", slot, "MIGRATING", targetId);
    await assert.rejects(listIds(store), /slot of the cluster is moving.*Try again/);
    for (const node of [target, source, third]) {
      await sendCluster(node, "SETSLOT", slot, "NODE", targetId);
    }
    await assert.rejects(Array.fromAsync(earlierListing), /slot of the cluster has moved/);
    assert.deepEqual(await listIds(store), []);
  });

  test("openStore is not redirected once it knows a slot's node", async () => {
    await using store = await openStore(cluster.url, { prefix: ON_THIRD });
    for (const { url } of cluster.nodes) await redis(["CONFIG", "RESETSTAT"], url);
    await runConcurrentRoundTrips(store);
    for (const { url } of cluster.nodes) {
      assert.doesNotMatch(String(await redis(["INFO", "errorstats"], url)), /MOVED/);
    }
  });

  test("no request fails and no record is lost while a slot moves", async () => {
    await using stack = new AsyncDisposableStack();
    const stores: Store[] = [stack.use(await openStore(cluster.url, { prefix: ONE_SLOT }))];
    for (const { connect } of REDIS_DRIVERS.filter(({ cluster }) => cluster)) {
      const { command } = stack.use(await connect(cluster.url));
      stores.push(new RedisStore(command, { prefix: ONE_SLOT }));
    }
    await checkSlotMove(cluster, stores);
  });

  test("it is rejected if one node may evict, unless allowEviction is set", async () => {
    const settings = { maxmemory: "1gb", "maxmemory-policy": "allkeys-lru" };
    await using _config = await overrideConfig(cluster.nodes[2], settings);
    await assert.rejects(openStore(cluster.url), { code: "misconfigured", message: /allkeys-lru/ });
    await using store = await openStore(cluster.url, { allowEviction: true });
    await runConcurrentRoundTrips(store);
  });

  test("the other nodes serve while the URL's node is down, and it serves after a restart", async () => {
    await using onAllNodes = await openStore(cluster.url);
    await using onFirst = await openStore(cluster.url, { prefix: ON_FIRST });
    await using onSecond = await openStore(cluster.url, { prefix: ON_SECOND });
    await cluster.nodes[0].kill();
    await assert.rejects(roundTrip(onFirst));
    await runConcurrentRoundTrips(onSecond);
    await cluster.nodes[0].start();
    await retryUntilSuccess(() => runConcurrentRoundTrips(onAllNodes));
    await retryUntilSuccess(() => runConcurrentRoundTrips(onFirst));
  });

  test("minReplicas waits for the replica of the key's own primary", async () => {
    const replica = await findReplica(replicated.nodes[2]);
    const options = { minReplicas: 1 };
    await using onSecond = await openStore(replicated.url, { ...options, prefix: ON_SECOND });
    await using onThird = await openStore(replicated.url, { ...options, prefix: ON_THIRD });
    await using onAllNodes = await openStore(replicated.url, options);
    await retryUntilSuccess(() => runConcurrentRoundTrips(onAllNodes));
    using _frozen = freezeServer(replica);
    await assert.rejects(onThird.reserve(createClaim()), /0 of 1 replicas/);
    await retryUntilSuccess(() => roundTrip(onSecond));
  });

  describe("after the URL's node fails and its replica is promoted, openStore finds the replica", () => {
    let untagged: OpenStore;
    let tagged: OpenStore;
    let withoutClusterPrivilege: OpenStore;
    let withoutInfoPrivilege: OpenStore;

    async function openAsUser(username: string, privileges: string): Promise<OpenStore> {
      const rules = `~${ON_FIRST}* +set +get +pttl +pexpiretime +eval +evalsha ${privileges}`;
      const urls = await Promise.all(
        replicated.nodes.map((node) => createUser(node, username, rules)),
      );
      return await openStore(urls[0], { prefix: ON_FIRST });
    }

    before(async () => {
      const [primary] = replicated.nodes;
      const replica = await findReplica(primary);
      untagged = await openStore(replicated.url);
      tagged = await openStore(replicated.url, { prefix: ON_FIRST });
      withoutClusterPrivilege = await openAsUser("info", "+info");
      withoutInfoPrivilege = await openAsUser("cluster", "+cluster|slots");
      await primary.kill();
      await redis(["CLUSTER", "FAILOVER", "TAKEOVER"], replica.url);
    });
    after(() => {
      const stores = [untagged, tagged, withoutClusterPrivilege, withoutInfoPrivilege];
      return Promise.all(stores.map((store) => store.close()));
    });

    test("with the default prefix", () =>
      retryUntilSuccess(() => runConcurrentRoundTrips(untagged)));
    test("with a {tag} prefix", () => retryUntilSuccess(() => runConcurrentRoundTrips(tagged)));
    test("with a {tag} prefix, as a user who may not call CLUSTER", () =>
      retryUntilSuccess(() => runConcurrentRoundTrips(withoutClusterPrivilege)));
    test("with a {tag} prefix, as a user who may not call INFO", () =>
      retryUntilSuccess(() => runConcurrentRoundTrips(withoutInfoPrivilege)));
  });
});
