// Runs a statement, and classifies the server's errors.

import { toText } from "../../internal/bytes.ts";
import { ContentionError } from "../contention.ts";
import { rootCause } from "../errors.ts";
import type { Query } from "../sql/connection.ts";

const ERROR_NUMBERS = {
  /** A lock timeout or a deadlock: the procedure has rolled back. */
  contention: [1205, 1213],
  /** One row can cause these: a null, an overlong value or concatenation, a trigger, a constraint. */
  row: [1048, 1264, 1301, 1366, 1406, 1441, 1644, 3819, 4025],
  /** The database, table or procedure does not exist. */
  missing: [1049, 1146, 1305],
  /** A privilege is missing. */
  denied: [1044, 1142, 1227, 1370],
  /** A privilege is missing, or the server is read-only or too old for the syntax. */
  configuration: [1044, 1064, 1142, 1227, 1290, 1370, 1792],
};

export function isErrorOfKind(error: unknown, kind: keyof typeof ERROR_NUMBERS): boolean {
  return ERROR_NUMBERS[kind].includes(Object(rootCause(error)).errno);
}

/**
 * After any other error, a connection may be dead, lead to a server that is now a replica, or be
 * left in a transaction. Without autocommit, even a call of a missing procedure leaves one, whose
 * lock on that name would block the migration.
 */
export function isConnectionError(error: unknown): boolean {
  return !isErrorOfKind(error, "contention") && !isErrorOfKind(error, "row");
}

/** A row's columns, with `undefined` for null. */
export type Row = (string | undefined)[];

/** Runs a statement, and decodes its rows. They are binary, so the session's character set is irrelevant. */
export async function queryRows(query: Query, text: string, ...params: string[]): Promise<Row[]> {
  try {
    const rows = await query(text, params) as (Uint8Array | null)[][];
    return rows.map((row) =>
      row.map((bytes) => bytes === null ? undefined : toText(bytes, "utf8"))
    );
  } catch (error) {
    throw isErrorOfKind(error, "contention") ? new ContentionError(error) : error;
  }
}

/** A procedure returns a list of result sets, a select its rows, and other statements neither. */
export function extractRows(result: unknown): object[] {
  if (!Array.isArray(result)) return [];
  const [first] = result;
  const isResultSet = Array.isArray(first) && (first.length === 0 || Array.isArray(first[0]));
  return isResultSet ? first : result;
}
