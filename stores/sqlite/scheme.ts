import type { Scheme } from "../backend.ts";
import { parsePath } from "../connect_options.ts";
import type { SqliteStoreOptions } from "./store.ts";

export const sqlite: Scheme<SqliteStoreOptions> = {
  name: "SQLite",
  urlFormats: ["sqlite:PATH"],
  options: { autoPurge: null },

  async connect(url, { autoPurge }) {
    const path = parsePath(url);
    if (!path) throw new TypeError('The store URL names no file. Use "sqlite:PATH"');
    const { createBackend } = await import("./connect.ts");
    return createBackend(path, { autoPurge });
  },
};
