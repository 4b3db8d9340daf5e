// The table and its migrations. A released migration is never edited: add another.

import type { DatabaseSync } from "node:sqlite";
import { runInTransaction, TABLE } from "./queries.ts";

/** A migration is detected by the last column that it adds: `user_version` belongs to the application. */
const MIGRATIONS = [
  {
    lastColumn: "result",
    // With rowids, the writes of a batch go to adjacent pages, although their ids are random.
    sql: `
      create table ${TABLE} (
        id text primary key not null,
        state text not null check (state in ('running', 'finished', 'free')),
        fingerprint text not null,
        owner text not null,
        attempt integer not null,
        created_at integer not null,
        lease_ends_at integer not null,
        expires_at integer not null,
        result text not null
      ) strict`,
  },
  {
    lastColumn: "labels",
    // Release 0.1 creates the index after the table, and may have been killed between the two.
    sql: `
      create index if not exists ${TABLE}_expiry on ${TABLE} (expires_at);
      alter table ${TABLE} add marks text not null default '';
      alter table ${TABLE} add progress text not null default '';
      alter table ${TABLE} add labels text not null default ''`,
  },
];

/** The version of the table that this release needs. */
export const VERSION: number = MIGRATIONS.length;

/** Returns the number of applied migrations, which is 0 if there is no table. */
export function readVersion(database: DatabaseSync): number {
  const rows = database.prepare(`select name from pragma_table_info('${TABLE}')`).all();
  const columns = rows.map(({ name }) => name);
  return MIGRATIONS.findLastIndex(({ lastColumn }) => columns.includes(lastColumn)) + 1;
}

/** Enables WAL mode, and applies the missing migrations atomically. It does not lock a current file. */
export function initializeDatabase(database: DatabaseSync): void {
  // Without fullfsync, macOS leaves synced writes in the disk's cache.
  database.exec("pragma journal_mode = wal; pragma synchronous = full; pragma fullfsync = on");
  if (readVersion(database) === VERSION) return;
  runInTransaction(database, () => {
    // Another process may have migrated before this one got the lock.
    for (const { sql } of MIGRATIONS.slice(readVersion(database))) database.exec(sql);
  });
}
