// Driver settings and versions that change the commands or the replies, which they do on any runtime.

import assert from "node:assert/strict";
import process from "node:process";
import { after, describe, test } from "node:test";
import { RedisStore } from "../../../stores/redis/mod.ts";
import { startRedis, startRedisCluster } from "../../support/servers/mod.ts";
import { createUniqueName, POSTGRES_URL } from "../../support/stores.ts";
import { createRecords, listRecords } from "../helpers.ts";
import { checkPostgresContract, checkRedisContract } from "./checks.ts";
import { POSTGRES_VARIANTS, REDIS_DRIVERS, REDIS_VARIANTS } from "./list.ts";

const [server, cluster] = await Promise.all([startRedis(), startRedisCluster()]);
after(() => Promise.all([server.stop(), cluster.stop()]));

const getUrl = (driver) => driver.cluster ? cluster.url : server.url;

const warnings: string[] = [];
process.on("warning", ({ message }) => warnings.push(message));

// These run first, while a scan has few keys to visit.
describe("list yields only the store's own records, with the flags ? if they are corrupt", () => {
  for (const driver of [...REDIS_DRIVERS, ...REDIS_VARIANTS]) {
    test(driver.name, async () => {
      await using connection = await driver.connect(getUrl(driver));
      const { command } = connection;
      const name = createUniqueName();
      const prefix = `${name}[a]*?\\%é:`;
      const createStore = (prefix) => new RedisStore(command, { prefix });
      const send = (name, suffix, ...args) =>
        command(name, [prefix + suffix, ...args], prefix + suffix);

      const ids = await createRecords(createStore(prefix), 40);
      // The first prefix matches `prefix` as a glob pattern, and the second starts with it.
      await createRecords(createStore(`${name}axy%é:`), 3);
      await createRecords(createStore(`${prefix}0`), 3);
      await send("SET", "z".repeat(64), "not a record");
      await send("SET", ids[0], 'notes "é"\n');
      await send("DEL", ids[1]);
      await send("HSET", ids[1], "a", "b");

      const records = await listRecords(createStore(prefix));
      const toIds = (records) => [...new Set(records.map(({ id }) => id))].sort();
      assert.deepEqual(toIds(records), ids);
      assert.deepEqual(toIds(records.filter(({ marks }) => marks === "?")), ids.slice(0, 2));
    });
  }
});

describe("the contract holds", () => {
  for (const driver of REDIS_VARIANTS) {
    test(driver.name, () => checkRedisContract(driver, getUrl(driver)));
  }
  for (const driver of POSTGRES_VARIANTS) {
    test(driver.name, () => checkPostgresContract(driver, POSTGRES_URL));
  }
  test("no driver has emitted a warning", () => assert.deepEqual(warnings, []));
});
