import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { type OpenOptions, openStore } from "../../../stores/open.ts";
import { loadRelease } from "../../support/release.ts";
import { acquireLease, roundTrip } from "../helpers.ts";

/** The path of a database in a new directory. Disposal closes its stores and deletes the directory. */
export function createTemporaryDatabase() {
  const directory = mkdtempSync(join(tmpdir(), "oncekey-"));
  const path = join(directory, "records.db");
  const stores = [];
  return {
    directory,
    path,
    async openStore(options?: OpenOptions) {
      const store = await openStore(`sqlite:${path}`, options);
      stores.push(store);
      return store;
    },
    async [Symbol.asyncDispose]() {
      for (const store of stores) await store.close();
      rmSync(directory, { recursive: true, force: true });
    },
  };
}

/** Runs one statement on a connection of its own, and returns its first value, if any. */
export function queryDatabase(path: string, statement: string) {
  const connection = new DatabaseSync(path);
  try {
    return Object.values(connection.prepare(statement).get() ?? {})[0];
  } finally {
    connection.close();
  }
}

/** Creates the file with release 0.1, with a finished and a running record. */
export async function writeVersion1File(path: string) {
  const release = await (await loadRelease()).load("stores/sqlite.ts");
  await using store = new release.SqliteStore(path);
  return { runningLease: await acquireLease(store), finishedId: await roundTrip(store) };
}
