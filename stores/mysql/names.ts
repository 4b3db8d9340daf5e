import { checkName } from "../../internal/validation.ts";

export const DEFAULT_TABLE = "oncekey_records";

/** The quoted names of one store's objects. */
export interface Names {
  /** The database to create. It is set only by the `schema` option. */
  readonly schema: string | undefined;
  readonly table: string;
  /** Unqualified, so that the procedures still work if their database is restored under another name. */
  readonly ownTable: string;
  readonly swap: string;
  readonly claim: string;
  readonly complete: string;
  readonly read: string;
  readonly list: string;
  readonly purge: string;
  readonly listExpired: string;
  /** Returns the qualified name that is the table's name plus `suffix`. */
  qualify(suffix: string): string;
}

/**
 * Names the objects in `schema`, or else in `database`. Without either they are in the current
 * database, which suits only printed SQL: an application's `use` can change it on any connection.
 */
export function quoteNames(
  { schema, table = DEFAULT_TABLE }: { schema?: string; table?: string },
  database?: string,
): Names {
  // A name has at most 64 characters, and the table's name is the prefix of the procedures' names.
  if (schema !== undefined) checkName("schema", schema, 64);
  checkName("table", table, 48);
  const databaseName = schema ?? database;
  const qualify = (suffix: string): string =>
    databaseName ? `${quote(databaseName)}.${quote(table + suffix)}` : quote(table + suffix);
  return {
    schema: schema && quote(schema),
    table: qualify(""),
    ownTable: quote(table),
    swap: qualify("_swap_v1"),
    claim: qualify("_claim_v3"),
    complete: qualify("_complete_v3"),
    read: qualify("_read_v1"),
    list: qualify("_list_v1"),
    purge: qualify("_purge_v1"),
    listExpired: qualify("_expired_v2"),
    qualify,
  };
}

function quote(name: string): string {
  return `\`${name.replaceAll("`", "``")}\``;
}
