import { existsSync } from "node:fs";
import { assertOk, type Backend, createInProcessError } from "../backend.ts";
import { diagnose, diagnoseSchema, NO_TABLE_ADVICE } from "./doctor.ts";
import { isTemporaryPath } from "./queries.ts";
import { SqliteStore, type SqliteStoreOptions } from "./store.ts";

export function createBackend(path: string, options: SqliteStoreOptions): Backend {
  // A server's URL after "sqlite:" is parsed as a path, and may contain a password.
  const address = `sqlite:${path.replace(/:\/\/.*/s, "://…")}`;
  const stores: SqliteStore[] = [];

  /** Creates the file and migrates its table. */
  async function openFile(options: SqliteStoreOptions): Promise<SqliteStore> {
    const store = new SqliteStore(path, options);
    stores.push(store);
    await store.ready();
    return store;
  }

  return {
    address,
    open: () => openFile(options),
    createMaintenance() {
      if (isTemporaryPath(path)) throw createInProcessError();
      return {
        location: address,
        adviceIfUnreachable: NO_TABLE_ADVICE,
        ping: () => diagnoseSchema(path),
        async openExisting() {
          assertOk(await diagnoseSchema(path));
          return await openFile({ autoPurge: false });
        },
        async migrate() {
          const wasCurrent = existsSync(path) && (await diagnoseSchema(path)).verdict === "ok";
          await openFile({ autoPurge: false });
          return wasCurrent ? "current" : "migrated";
        },
        diagnose: () => diagnose(path),
      };
    },
    async close() {
      for (const store of stores) await store.close();
    },
  };
}
