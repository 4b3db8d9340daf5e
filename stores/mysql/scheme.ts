import type { Scheme } from "../backend.ts";
import { parseServerUrl } from "../connect_options.ts";
import { buildMigrationSql, VERSION } from "./migrations/mod.ts";
import { DEFAULT_TABLE, quoteNames } from "./names.ts";
import type { MysqlStoreOptions } from "./store.ts";

export const mysql: Scheme<MysqlStoreOptions> = {
  name: "MySQL",
  urlFormats: ["mysql://"],
  options: {
    schema: { value: "NAME", help: "the table's database (default: the URL's)" },
    table: { value: "NAME", help: `the table (default: ${DEFAULT_TABLE})` },
    autoPurge: null,
  },

  async connect(text, { ca, schema, table, autoPurge }) {
    const url = parseServerUrl(text);
    const { createBackend } = await import("./connect.ts");
    return createBackend(url, ca, { schema, table, autoPurge });
  },

  exportMigration(options) {
    return { version: VERSION, sql: buildMigrationSql(quoteNames(options)) };
  },
};
