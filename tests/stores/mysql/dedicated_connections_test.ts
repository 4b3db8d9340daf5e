import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { createPool } from "mysql2";
import { connectLikePool } from "../../../stores/mysql/mysql2.ts";
import { createUniqueName, mysql, MYSQL_URL } from "../../support/stores.ts";
import { assertHandshakeAborts, testDedicatedConnections } from "../drivers/full_pool.ts";
import { MYSQL_DRIVERS } from "../drivers/mysql.ts";
import { roundTrip } from "../helpers.ts";
import { createSharedPool, runStatement } from "./shared_pool.ts";

/** A shared pool in a database of its own, by which its sessions are found. */
async function createShared(driver, { max, url = MYSQL_URL } = {}) {
  const database = createUniqueName();
  await mysql(`create database ${database}`);
  const shared = createSharedPool(driver, { max, url: new URL(`/${database}`, url).href });
  const idleSessionsSql =
    "select id from information_schema.processlist where db = ? and info is null";
  return {
    ...shared,
    database,
    listStoreSessions: async () => (await mysql(idleSessionsSql, [database])).map(({ id }) => id),
    killSession: (id) => mysql(`kill ${id}`),
    async [Symbol.asyncDispose]() {
      await shared[Symbol.asyncDispose]();
      await mysql(`drop database ${database}`);
    },
  };
}

testDedicatedConnections(MYSQL_DRIVERS, MYSQL_URL, createShared);

test("on mysql2, aborting a handshake closes its socket", () =>
  assertHandshakeAborts(MYSQL_URL, (url, signal) => connectLikePool(createPool(url), signal)));

for (const driver of MYSQL_DRIVERS) {
  describe(driver.name, () => {
    test("a migration does not commit a transaction that the application left open", async () => {
      await using shared = await createShared(driver, { max: 2 });
      const { client, database } = shared;
      await mysql(`create table ${database}.orders (id int)`);
      const acquireConnection = () => client.reserve ? client.reserve() : client.getConnection();
      for (const connection of await Promise.all([acquireConnection(), acquireConnection()])) {
        await runStatement(connection, "begin");
        await runStatement(connection, "insert into orders values (1)");
        connection.release();
      }
      await roundTrip(shared.store);
      assert.deepEqual(await mysql(`select id from ${database}.orders`), []);
    });
  });
}
