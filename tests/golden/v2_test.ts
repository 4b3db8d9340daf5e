// Version 2 of each stored format. Every later release must read these bytes, so never edit them.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { createConnection } from "mysql2/promise";
import { decodeJournal, isFinished } from "../../formats/journal.ts";
import { MemoryStore } from "../../mod.ts";
import { createNamespace, mysql, redis, sql } from "../support/stores.ts";
import golden from "./v2.json" with { type: "json" };
import { CASES, runCase } from "./v2_cases.ts";

const RECORDS = Object.values(golden);
const FIELDS = [
  "state",
  "fingerprint",
  "owner",
  "attempt",
  "result",
  "marks",
  "progress",
  "labels",
];
const COLUMNS = `id, ${FIELDS}, created_at, lease_ends_at, expires_at`;
const readGolden = (name) => readFileSync(new URL(name, import.meta.url), "utf8");
const pickFields = (record, fields = FIELDS) => fields.map((field) => record[field]);
const listResults = ({ progress }) =>
  decodeJournal(progress).filter(isFinished).map(({ kind, name, text }) => [kind, name, text]);

/** Each inserts the golden records as a store of version 2 would have written them. */
const LOADERS = {
  async redis({ options: { prefix } }) {
    for (const record of RECORDS) {
      await redis(["SET", prefix + record.id, record.redis, "PX", "60000"]);
    }
  },
  async postgres({ options: { schema } }) {
    await sql(readGolden("postgres_v2.sql").replaceAll("golden", schema));
    for (const record of RECORDS) {
      await sql(
        `insert into ${schema}.oncekey_records (${COLUMNS})
        values (decode($1, 'hex'), $2, $3, $4, $5, $6, $7, $8, $9, now(), now(), now() + '1 min')`,
        [record.id, ...pickFields(record)],
      );
    }
  },
  async mysql({ url, options: { schema } }) {
    const script = readGolden("mysql_v2.sql").replaceAll("golden", schema).replace(
      /^delimiter .*/gm,
      "",
    );
    // The script sets the mode of its session.
    const connection = await createConnection(url);
    try {
      for (const statement of script.split("\n//").slice(0, -1)) await connection.query(statement);
    } finally {
      await connection.end();
    }
    for (const record of RECORDS) {
      await mysql(
        `insert into ${schema}.oncekey_records (${COLUMNS}, text_bytes)
        values (unhex(?), ?, utc_timestamp(), utc_timestamp(), utc_timestamp() + interval 1 minute, ?)`,
        [record.id, pickFields(record), record.result.length + record.progress.length],
      );
    }
  },
  sqlite({ url }) {
    const database = new DatabaseSync(url.slice("sqlite:".length));
    database.exec(readGolden("sqlite_v2.sql"));
    const insert = database.prepare(
      `insert into oncekey_records_v1 (${COLUMNS}) values (${Array(12).fill("?")})`,
    );
    const now = Date.now();
    for (const record of RECORDS) {
      insert.run(record.id, ...pickFields(record), now, now, now + 60_000);
    }
    database.close();
  },
};

for (const [kind, loadRecords] of Object.entries(LOADERS)) {
  test(`${kind}: records of version 2 are replayed, resumed and rejected`, async () => {
    await using namespace = createNamespace(kind);
    await loadRecords(namespace);
    const store = await namespace.open();
    for (const [name, { retry = assert.fail, expected }] of Object.entries(CASES)) {
      const { id } = golden[name];
      assert.deepEqual(pickFields(await store.inspect(id)), pickFields(golden[name]), name);
      assert.deepEqual(await runCase(store, name, retry), { id, result: expected }, name);
    }
  });
}

test("this release writes the same records, except for owners, nonces and the journal's format", async () => {
  const store = new MemoryStore();
  for (const [name, { first, options }] of Object.entries(CASES)) {
    if (name === "erased") continue;
    const { id } = await runCase(store, name, first);
    const fields = ["state", "fingerprint", "marks", "labels"];
    if (!options?.encryption) {
      fields.push("result");
      assert.deepEqual(listResults(await store.inspect(id)), listResults(golden[name]), name);
    }
    assert.deepEqual(
      pickFields(await store.inspect(id), fields),
      pickFields(golden[name], fields),
      name,
    );
  }
});
