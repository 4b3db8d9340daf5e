// Concurrent writes share a script on a single node, and nowhere else.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { createClient } from "redis";
import { fromNodeRedis, RedisStore } from "../../../stores/redis/mod.ts";
import { startRedis } from "../../support/servers/mod.ts";
import { createUniqueName } from "../../support/stores.ts";
import { createClaim, roundTrip } from "../helpers.ts";
import { createUser, overrideConfig } from "./servers.ts";

const servers = await Promise.all([startRedis(), startRedis()]);
const clients = await Promise.all(servers.map(({ url }) => createClient({ url }).connect()));
const [command, otherCommand] = clients.map(fromNodeRedis);
after(async () => {
  for (const client of clients) client.destroy();
  await Promise.all(servers.map((server) => server.stop()));
});

/** `keyCounts` has the number of keys of each command since the store became ready. */
async function createObservedStore(send = command, { isAdapter = true } = {}) {
  const prefix = createUniqueName();
  const keyCounts = [];
  function sendAndCount(name, args, key) {
    // The first use of a script is repeated as EVAL.
    if (name !== "EVAL") keyCounts.push(name === "EVALSHA" ? Number(args[1]) : 1);
    return send(name, args, key);
  }
  const adapter = isAdapter ? Object.assign(sendAndCount, command) : sendAndCount;
  const store = new RedisStore(adapter, { prefix });
  await store.ready();
  keyCounts.length = 0;
  return { store, prefix, keyCounts };
}

const createClaims = (count) => Array.from({ length: count }, () => createClaim());
const reserveAll = (store, claims) => Promise.all(claims.map((claim) => store.reserve(claim)));
const completeAll = (store, claims, getResult) =>
  Promise.all(claims.map((claim) => store.complete({ ...claim, attempt: 1 }, getResult(claim))));

test("20 reservations, completions or replays take two commands, and each gets its own reply", async () => {
  const { store, keyCounts } = await createObservedStore();
  const claims = createClaims(20);
  const getResult = ({ id }) => `1 2 ${id}\n%d:`;
  const granted = await reserveAll(store, claims);
  assert.deepEqual(granted.map(({ owner }) => owner), claims.map(({ owner }) => owner));
  assert.deepEqual(await completeAll(store, claims, getResult), claims.map(() => true));
  const replays = await reserveAll(store, claims.map(({ id }) => createClaim({ id })));
  assert.deepEqual(replays.map(({ result }) => result), claims.map(getResult));
  assert.deepEqual(keyCounts, [1, 19, 1, 19, 1, 19]);
});

test("in a batch, only the owner whose record is absent or replaced is affected", async () => {
  const { store, prefix } = await createObservedStore();
  const claims = createClaims(5);
  await reserveAll(store, claims);
  await clients[0].del([prefix + claims[1].id, prefix + claims[3].id]);
  await store.reserve(createClaim({ id: claims[3].id }));
  assert.deepEqual(await completeAll(store, claims, () => "done"), [true, true, true, false, true]);
});

for (const [kind, write] of Object.entries({ "another type": "lPush", "invalid text": "set" })) {
  test(`in a batch, a key with ${kind} fails alone`, async () => {
    const { store, prefix } = await createObservedStore();
    const claims = createClaims(5);
    await clients[0][write](prefix + claims[2].id, "x");
    const results = await Promise.allSettled(claims.map((claim) => roundTrip(store, claim)));
    const codes = results.map(({ reason }) => reason?.code);
    assert.deepEqual(codes, [undefined, undefined, "corrupt", undefined, undefined]);
  });
}

test("a full server completes and replays a batch, and rejects its new keys", async () => {
  const { store } = await createObservedStore();
  const claims = createClaims(5);
  await reserveAll(store, claims);
  await using _config = await overrideConfig(servers[0], { maxmemory: "1" });
  assert.deepEqual(await completeAll(store, claims, () => "done"), claims.map(() => true));

  const mixed = [...claims.map(({ id }) => createClaim({ id })), createClaim()];
  const results = await Promise.allSettled(mixed.map((claim) => store.reserve(claim)));
  const outcomes = results.map(({ value, reason }) => value?.result ?? reason.code);
  assert.deepEqual(outcomes, [...claims.map(() => "done"), "full"]);
});

test("a client that sends a sixteenth of the keys to another server gets one key at a time", async () => {
  const { store, keyCounts } = await createObservedStore((name, args, key) =>
    (key.endsWith("0") ? otherCommand : command)(name, args, key)
  );
  await Promise.all(createClaims(20).map((claim) => roundTrip(store, claim)));
  assert.deepEqual(new Set(keyCounts), new Set([1]));
});

test("an application's own command function gets one key at a time", async () => {
  const { store, keyCounts } = await createObservedStore(command, { isAdapter: false });
  await Promise.all(createClaims(20).map((claim) => roundTrip(store, claim)));
  assert.deepEqual(new Set(keyCounts), new Set([1]));
});

test("amend reports its write although another key of its batch fails", async () => {
  const { store, prefix, keyCounts } = await createObservedStore();
  const claims = createClaims(3);
  await reserveAll(store, claims);
  const seen = await Promise.all(claims.map(({ id }) => store.inspect(id)));
  await clients[0].del(prefix + claims[2].id);
  await clients[0].lPush(prefix + claims[2].id, "x");
  keyCounts.length = 0;
  const results = await Promise.allSettled(
    claims.map(({ id }, index) => store.amend(id, seen[index], { state: "finished" })),
  );
  assert.deepEqual(results.map(({ value, reason }) => value ?? reason.code), [
    true,
    true,
    "corrupt",
  ]);
  assert.deepEqual(keyCounts, [1, 2, 1]);
});

test("a server that hides INFO gets one key at a time", async () => {
  const url = await createUser(servers[0], createUniqueName(), "~* +@all -info");
  const client = await createClient({ url }).connect();
  using _client = { [Symbol.dispose]: () => client.destroy() };
  const { store, keyCounts } = await createObservedStore(fromNodeRedis(client));
  await Promise.all(createClaims(20).map((claim) => roundTrip(store, claim)));
  assert.deepEqual(new Set(keyCounts), new Set([1]));
});
