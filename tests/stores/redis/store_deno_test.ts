// RedisStore's commands and values. Its behaviour with each driver is tested in ../drivers/.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { createClient } from "redis";
import { openStore } from "../../../stores/open.ts";
import { fromNodeRedis, RedisStore } from "../../../stores/redis/mod.ts";
import {
  assertProblem,
  readText,
  REPLAYED,
  startTestServer,
  waitUntil,
} from "../../support/http.ts";
import { startRedis } from "../../support/servers/mod.ts";
import { createUniqueName } from "../../support/stores.ts";
import { acquireLease, checkContract, createClaim, roundTrip } from "../helpers.ts";
import { createUser, overrideConfig } from "./servers.ts";

const server = await startRedis();
const client = await createClient({ url: server.url }).connect();
const command = fromNodeRedis(client);
after(async () => {
  client.destroy();
  await server.stop();
});

const createStore = (send = command) => new RedisStore(send, { prefix: createUniqueName() });

test("a reservation, a completion and a replay take one command each", async () => {
  const commandNames = [];
  const store = createStore((name, args, key) => {
    commandNames.push(name);
    return command(name, args, key);
  });
  using app = startTestServer(undefined, { store });
  await readText(app.post({ key: "warm-up" }));
  commandNames.length = 0;
  await readText(app.post());
  await readText(app.post(), REPLAYED);
  assert.deepEqual(commandNames, ["SET", "EVALSHA", "SET"]);
});

test("a finished record's key has a TTL of retentionMs", async () => {
  const id = await roundTrip(new RedisStore(command), createClaim({ retentionMs: 60_000 }));
  const ttl = await client.pTTL(`idem:${id}`);
  assert.ok(ttl > 0 && ttl <= 60_000);
});

describe("a value has the documented format", () => {
  const store = new RedisStore(command, { prefix: "format:" });
  const times = { leaseMs: 30_000, retentionMs: 90_000 };
  const readValue = async ({ id }) =>
    (await client.get(`format:${id}`)).replace(/:\d{13}:/, ":CREATED:");

  test("without labels or a journal", async () => {
    const lease = await acquireLease(store, { owner: "o", ...times });
    assert.equal(await readValue(lease), "2:r:o:1:30000:-120000:90000:same:::");
    await store.complete(lease, "done");
    assert.equal(await readValue(lease), "2:d:o:1:0:CREATED:90000:same:::done");
  });

  test("with labels and a journal", async () => {
    const lease = await acquireLease(store, { owner: "o", labels: "a:1", ...times });
    await store.checkpoint(lease, "", "2:b;");
    assert.equal(await readValue(lease), "2:r:o:1:30000b:CREATED:90000:same:3:4:a:12:b;");
    await store.complete({ ...lease, bound: true, keepsProgress: true }, "1u");
    assert.equal(await readValue(lease), "2:d:o:1:0:CREATED:90000:same:3:4:a:12:b;1u");
  });
});

test("a renewal or a checkpoint does not transfer the 1 MiB journal that is already stored", async () => {
  const byteCounts = [];
  const store = createStore(async (...call) => {
    const reply = await command(...call);
    byteCounts.push(JSON.stringify([call, reply]).length);
    return reply;
  });
  const lease = await acquireLease(store);
  const journal = await store.checkpoint(lease, "", "x".repeat(1 << 20));

  byteCounts.length = 0;
  const boundLease = { ...lease, bound: true };
  assert.equal(await store.renew(boundLease), true);
  // On failure, assert.equal would print both journals.
  assert.ok(await store.checkpoint(boundLease, journal, "second") === `${journal}second`);
  assert.deepEqual(byteCounts.map((bytes) => bytes < 1000), [true, true]);
  assert.ok((await store.inspect(lease.id)).progress === `${journal}second`);
});

describe("if the driver sends every command twice", () => {
  async function sendTwice(...call) {
    await command(...call);
    return await command(...call);
  }

  test("a request runs once, as attempt 1", async () => {
    using app = startTestServer(undefined, { store: createStore(sendTwice) });
    assert.equal(await readText(app.post()), await readText(app.post(), REPLAYED));
    const outcomes = app.events.map(({ outcome, attempt }) => `${outcome} ${attempt}`);
    assert.deepEqual(outcomes, ["recorded 1", "replayed 1"]);
  });

  test("checkpoints with a stale journal neither drop nor repeat an entry", async () => {
    const store = createStore(sendTwice);
    const lease = { ...await acquireLease(store), bound: true };
    await store.renew(lease);
    assert.equal(await store.checkpoint(lease, "", "a;"), "a;");
    assert.equal(await store.checkpoint(lease, "", "b;"), "a;b;");
    assert.equal(await store.checkpoint(lease, "", "a;"), "a;b;");
    assert.equal((await store.inspect(lease.id)).progress, "a;b;");
  });
});

test("a key without a TTL still replays, and forget gives it one", async () => {
  const store = new RedisStore(command);
  const id = await roundTrip(store);
  await client.persist(`idem:${id}`);
  assert.equal((await store.reserve(createClaim({ id }))).result, "done");
  assert.equal(await store.forget(id), "forgotten");
  assert.ok(await client.pTTL(`idem:${id}`) > 0);
});

test("a response is stored after SCRIPT FLUSH during its handler", async () => {
  const handler = async () => new Response(await client.scriptFlush());
  using app = startTestServer(handler, { store: createStore() });
  assert.equal(await readText(app.post()), await readText(app.post(), REPLAYED));
});

test("a record that expires between a rejected SET and the following read is granted", async () => {
  const store = createStore(async (name, args, key) => {
    const reply = await command(name, args, key);
    if (name === "SET" && reply) await client.del(key);
    return reply;
  });
  const { id } = await acquireLease(store);
  const { owner } = await acquireLease(store, { id });
  const record = await store.inspect(id);
  assert.deepEqual([record.state, record.owner], ["running", owner]);
});

test("a claim does not share or wait for the delayed reply to an earlier claim", async () => {
  const replyReceived = Promise.withResolvers();
  const replyReleased = Promise.withResolvers();
  const firstClaim = createClaim();
  const store = createStore(async (name, args, key) => {
    const reply = await command(name, args, key);
    if (name === "SET" && args[1].includes(firstClaim.owner)) {
      replyReceived.resolve();
      await replyReleased.promise;
    }
    return reply;
  });
  const firstReserve = store.reserve(firstClaim);
  await replyReceived.promise;
  await store.complete({ ...firstClaim, attempt: 1 }, "done");
  assert.equal((await store.reserve(createClaim({ id: firstClaim.id }))).result, "done");
  replyReleased.resolve();
  assert.equal((await firstReserve).state, "running");
});

test("a full server stores running requests' responses, replays them, and rejects new keys", async () => {
  await using _restoresMaxmemory = await overrideConfig(server, { maxmemory: "0" });
  const handler = async () => new Response(await client.configSet("maxmemory", "1"));
  using app = startTestServer(handler, { store: createStore() });
  assert.equal(await readText(app.post()), await readText(app.post(), REPLAYED));
  await assertProblem(app.post({ key: "new" }), 503, "store_unavailable");
  assert.equal(app.events.at(-2).error.code, "full");
  assert.equal(app.runs.length, 1);
});

test("a response that Redis rejects for its size is sent, and its retry gets 410", async () => {
  await using _config = await overrideConfig(server, { "proto-max-bulk-len": "1mb" });
  await using store = await openStore(server.url, { prefix: createUniqueName() });
  using app = startTestServer(() => new Response("x".repeat(2_000_000)), { store });
  assert.equal((await readText(app.post())).length, 2_000_000);
  await waitUntil(() => app.events.some(({ outcome }) => outcome === "recorded"));
  await assertProblem(app.post(), 410, "response_unavailable");
});

test("the contract holds with the documented privileges and a database number", async () => {
  const rules = "~idem:* +set +get +pttl +pexpiretime +eval +evalsha +info +asking +select";
  const url = await createUser(server, "app@1", rules);
  await client.flushAll();
  await using store = await openStore(`${url}/3`);
  await checkContract(store);
  assert.match(await client.info("keyspace"), /Keyspace\s+db3:/);
});
