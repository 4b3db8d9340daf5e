import type { Scheme } from "../backend.ts";
import { parseServerUrl } from "../connect_options.ts";
import { buildMigrationSql, VERSION } from "./migrations/mod.ts";
import { DEFAULT_SCHEMA, DEFAULT_TABLE, quoteNames } from "./names.ts";
import type { PostgresStoreOptions } from "./store.ts";

/** Postgres allows a URL with no host if its query names one. The URL parser requires a host. */
const HOST_IN_QUERY = /^([^/]*\/\/(?:[^/]*@)?)(?=\/[^@]*[?&]host=|\?(?:[^@]*&)?host=)/;

export const postgres: Scheme<PostgresStoreOptions> = {
  name: "Postgres",
  urlFormats: ["postgres://", "postgresql://"],
  options: {
    schema: { value: "NAME", help: `the table's schema (default: ${DEFAULT_SCHEMA})` },
    table: { value: "NAME", help: `the table (default: ${DEFAULT_TABLE})` },
    autoPurge: null,
  },

  async connect(text, { ca, schema, table, autoPurge }) {
    const url = parseServerUrl(text.replace(HOST_IN_QUERY, "$1localhost"));
    const { createBackend } = await import("./connect.ts");
    return createBackend(url, ca, { schema, table, autoPurge });
  },

  exportMigration({ schema, table }) {
    return { version: VERSION, sql: buildMigrationSql(quoteNames(schema, table)) };
  },
};
