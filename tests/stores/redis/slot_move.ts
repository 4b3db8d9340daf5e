import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Store } from "../../../stores/types.ts";
import type { RedisCluster } from "../../support/servers/mod.ts";
import { redis } from "../../support/stores.ts";
import { acquireLease, awaitAll, roundTrip } from "../helpers.ts";

/** A prefix whose keys all hash to one slot, which a new cluster assigns to its first node. */
export const ONE_SLOT = "{b}:";

/**
 * Moves that slot to the second node while each of `stores` serves requests in it. None of them may
 * fail, and no record may be lost.
 */
export async function checkSlotMove({ nodes }: RedisCluster, stores: Store[]): Promise<void> {
  const [from, to] = nodes;
  const sendCluster = (node: typeof from, ...args: string[]) =>
    redis(["CLUSTER", ...args], node.url);
  const slot = String(await sendCluster(from, "KEYSLOT", ONE_SLOT));
  const [fromId, toId] = [
    String(await sendCluster(from, "MYID")),
    String(await sendCluster(to, "MYID")),
  ];
  const listRemainingKeys = async () =>
    await sendCluster(from, "GETKEYSINSLOT", slot, "20") as string[];
  const migrateKeys = (keys: string[]) =>
    redis(["MIGRATE", "127.0.0.1", String(to.port), "", "0", "30000", "KEYS", ...keys], from.url);

  const ids: string[] = [];
  const roundTripOnEachStore = () =>
    awaitAll(stores.map(async (store) => ids.push(await roundTrip(store))));
  const leases = await Promise.all(stores.map((store) => acquireLease(store)));

  let isMoving = true;
  async function moveSlot(): Promise<void> {
    await roundTripOnEachStore();
    await sendCluster(to, "SETSLOT", slot, "IMPORTING", fromId);
    await sendCluster(from, "SETSLOT", slot, "MIGRATING", toId);
    // New keys now go to the second node, which does not have the scripts.
    await redis(["SCRIPT", "FLUSH"], to.url);
    await roundTripOnEachStore();
    for (let keys = await listRemainingKeys(); keys.length > 0; keys = await listRemainingKeys()) {
      await migrateKeys(keys);
    }
    await roundTripOnEachStore();
    for (const node of [to, ...nodes]) await sendCluster(node, "SETSLOT", slot, "NODE", toId);
    await roundTripOnEachStore();
  }
  await awaitAll([
    moveSlot().finally(() => isMoving = false),
    ...stores.map(async (store) => {
      for (; isMoving; await sleep(2)) ids.push(await roundTrip(store));
    }),
  ]);

  for (const [index, store] of stores.entries()) {
    assert.equal(await store.renew(leases[index]), true);
    for (const id of ids) assert.equal((await store.inspect(id))?.result, "done");
  }
  assert.equal(await sendCluster(to, "COUNTKEYSINSLOT", slot), ids.length + stores.length);
}
