// The checks of an SQLite file. They do not use the store, which would create and migrate the table.

import { existsSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { fail, type Finding, ok } from "../backend.ts";
import { readVersion, VERSION } from "./migrations.ts";
import { retryWhileLocked, TABLE } from "./queries.ts";

export const NO_TABLE_ADVICE = 'Check the path, or run "oncekey migrate"';

const NO_TABLE = fail("schema", "The file has no table of records", NO_TABLE_ADVICE);

/** Returns every finding, and changes nothing. */
export async function diagnose(path: string): Promise<Finding[]> {
  const schema = await diagnoseSchema(path);
  if (schema === NO_TABLE) return [schema];
  const persistence = "The store syncs each write to disk, and SQLite evicts nothing";
  return [schema, await checkWrites(path), ok("persistence", persistence)];
}

/** The finding is `ok` only if no migration is due. Rejects unless `path` is an existing database. */
export async function diagnoseSchema(path: string): Promise<Finding> {
  const version = await withDatabase(path, readVersion);
  if (version === 0) return NO_TABLE;
  if (version >= VERSION) return ok("schema", `The table is current (version ${version})`);
  const detail = `The table is at version ${version}, and this release needs ${VERSION}`;
  const advice = 'Stop any earlier release that uses the file, then run "oncekey migrate"';
  return fail("schema", detail, advice);
}

async function checkWrites(path: string): Promise<Finding> {
  try {
    // The statement takes the write lock, and changes nothing.
    await withDatabase(path, (database) => database.exec(`delete from ${TABLE} where false`));
    return ok("writes", "The file accepts writes");
  } catch (error) {
    const advice =
      "Let this user write to the file and its directory, and end any long transaction";
    return fail("writes", (error as Error).message, advice);
  }
}

async function withDatabase<T>(path: string, action: (database: DatabaseSync) => T): Promise<T> {
  if (!existsSync(path)) throw new Error("There is no such file");
  const database = new DatabaseSync(path);
  try {
    return await retryWhileLocked(() => action(database));
  } finally {
    database.close();
  }
}
