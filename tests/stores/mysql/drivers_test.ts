import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { createConnection, createPool } from "mysql2/promise";
import { fromBunSql, fromMysql2, MysqlStore } from "../../../stores/mysql/mod.ts";
import { fromPg } from "../../../stores/postgres/mod.ts";
import { mysql, MYSQL_URL, POSTGRES_URL } from "../../support/stores.ts";
import { MYSQL_DRIVERS, MYSQL_VARIANTS } from "../drivers/mysql.ts";
import { checkContract, createClaim, roundTrip } from "../helpers.ts";
import { createLease } from "../lease.ts";
import { createSharedPool, holdLocks } from "./shared_pool.ts";

const [{ version }] = await mysql("select version() as version");
const SQL_MODES = version.includes("MariaDB")
  ? "ORACLE,EMPTY_STRING_IS_NULL,SIMULTANEOUS_ASSIGNMENT,NO_BACKSLASH_ESCAPES"
  : "ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH";

const UNUSUAL_SESSION_SETTINGS = [
  "set time_zone = '+13:00', autocommit = 0, completion_type = 'CHAIN'",
  "set names latin1",
  "set sql_select_limit = 1, sql_safe_updates = 1",
  "set session transaction isolation level serializable",
  `set sql_mode = '${SQL_MODES}'`,
];

describe("the contract", () => {
  for (const driver of [...MYSQL_DRIVERS, ...MYSQL_VARIANTS]) {
    test(driver.name, async () => {
      await using shared = createSharedPool(driver);
      await checkContract(shared.store, await shared.namespace.open({ autoPurge: false }));
    });
  }
});

test("the store does not depend on the session that a connection listener sets up", async () => {
  await using shared = createSharedPool(MYSQL_DRIVERS[0]);
  shared.client.on("connection", (connection) => {
    for (const statement of UNUSUAL_SESSION_SETTINGS) connection.query(statement);
  });
  await checkContract(shared.store, await shared.namespace.open({ autoPurge: false }));
  const { createdAt } = await shared.store.inspect(await roundTrip(shared.store));
  assert.ok(Math.abs(createdAt - Date.now()) < 60_000);
  const [[mode]] = await shared.pool.connections.large("select cast(@@sql_mode as binary)", []);
  assert.match(new TextDecoder().decode(mode), /NO_BACKSLASH_ESCAPES/);
});

for (const driver of MYSQL_DRIVERS) {
  describe(driver.name, () => {
    test("the store is unaffected by the application's open transaction and its USE", async () => {
      for (const beginSql of ["begin", "set autocommit = 0"]) {
        await using shared = createSharedPool(driver, { max: 1 });
        const id = await roundTrip(shared.store);
        await shared.query("use mysql");
        await shared.query(beginSql);
        await shared.query(`delete from ${shared.table} where id = x'${id}'`);
        await roundTrip(shared.store);
        await shared.query("rollback");
        assert.equal((await shared.store.inspect(id))?.result, "done");
      }
    });

    test("tokens are compared byte by byte", async () => {
      await using shared = createSharedPool(driver);
      const lease = createLease({ owner: "owner" });
      await shared.store.reserve(lease);
      for (const owner of ["OWNER", "owner "]) {
        assert.equal(await shared.store.complete({ ...lease, owner }, "other"), false);
      }
      assert.equal(await shared.store.renew(lease), true);
    });

    test("a result of 12 MB is stored intact", async () => {
      await using shared = createSharedPool(driver);
      const lease = createLease();
      const result = "'\\\"\t\n?".repeat(2_000_000);
      assert.equal(await shared.store.complete(lease, result), true);
      assert.ok((await shared.store.reserve(createClaim({ id: lease.id }))).result === result);
    });

    test("a procedure that is killed during a batch writes nothing, and keeps no lock", async () => {
      await using shared = createSharedPool(driver, { max: 1 });
      const [first, second] = ["0", "f"].map((digit) => createClaim({ id: digit.repeat(64) }));
      const id = await roundTrip(shared.store);
      await using _lock = await holdLocks(MYSQL_URL, shared.buildInsertSql(second.id));
      // A statement that fails on a new connection is not sent again.
      shared.store.closeIdleConnections();
      const calls = Promise.allSettled([first, second].map((claim) => shared.store.reserve(claim)));
      await mysql(`kill query ${await shared.findWaitingBatch()}`);
      assert.deepEqual((await calls).map(({ status }) => status), ["rejected", "rejected"]);
      await roundTrip(await shared.namespace.open(), createClaim({ id: first.id }));
      assert.equal((await shared.store.inspect(id))?.result, "done");
    });
  });
}

test("the error for an argument of the wrong kind names the expected one", async () => {
  const pool = createPool(MYSQL_URL);
  const connection = await createConnection(MYSQL_URL);
  const poolWithoutDatabase = createPool(MYSQL_URL.replace(/\/\w+$/, ""));
  try {
    assert.throws(() => new MysqlStore(pool), /use fromMysql2\(client\)/);
    assert.throws(() => fromPg(pool), /use fromMysql2\(client\)/);
    assert.throws(() => fromBunSql(pool), /use fromMysql2\(client\)/);
    assert.throws(() => fromPg(connection), /fromMysql2\(pool\) with a pool/);
    assert.throws(() => fromMysql2(connection), /with a pool/);
    assert.throws(() => fromMysql2(MYSQL_URL), /use openStore\(url\)/);
    assert.throws(() => new MysqlStore(fromMysql2(poolWithoutDatabase)), /needs a database/);
    assert.throws(() => new MysqlStore(fromMysql2(pool), { table: "a`b" }), RangeError);
    if (globalThis.Bun) {
      await using postgres = new Bun.SQL(POSTGRES_URL);
      assert.throws(() => fromBunSql(postgres), /instance on MySQL/);
      await using sql = new Bun.SQL(MYSQL_URL);
      await sql.begin((tx) => assert.throws(() => fromBunSql(tx), /no transaction/));
    }
  } finally {
    await Promise.all([pool.end(), connection.end(), poolWithoutDatabase.end()]);
  }
});
