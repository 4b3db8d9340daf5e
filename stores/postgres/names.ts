import { checkName } from "../../internal/validation.ts";

export const DEFAULT_SCHEMA = "public";
export const DEFAULT_TABLE = "oncekey_records";

/** The quoted names of one store's objects. */
export interface Names {
  readonly schema: string;
  readonly table: string;
  readonly index: string;
  /** Returns the qualified name that is the table's name plus `suffix`. */
  qualify(suffix: string): string;
}

export function quoteNames(schema = DEFAULT_SCHEMA, table = DEFAULT_TABLE): Names {
  // Postgres truncates names to 63 bytes, and the longest suffix has 15.
  checkName("schema", schema, 63);
  checkName("table", table, 48);
  const qualify = (suffix: string): string => `"${schema}"."${table}${suffix}"`;
  return { schema: `"${schema}"`, table: qualify(""), index: `"${table}_expiry"`, qualify };
}
