// Runs a statement, and classifies the server's errors.

import { ContentionError } from "../contention.ts";
import { rootCause } from "../errors.ts";
import type { Query } from "../sql/connection.ts";

/** Returns the SQLSTATE of a server's error. Each driver stores it in a different property. */
export function getSqlState(error: unknown): string {
  const { code, errno, fields } = Object(rootCause(error));
  return [fields?.code, errno, code].find((state) => typeof state === "string") ?? "";
}

/** A serialization failure, a deadlock or a lock timeout: the statement had no effect. */
export function isContention(error: unknown): boolean {
  return /^(40001|40P01|55P03)$/.test(getSqlState(error));
}

/** An error that one row can cause: invalid data, a constraint, a limit or a trigger. */
export function isRowError(error: unknown): boolean {
  return /^(22|23|54|P0)/.test(getSqlState(error));
}

/** After any other error, a connection may be dead, or lead to a server that is now a replica. */
export function isConnectionError(error: unknown): boolean {
  return !isContention(error) && !isRowError(error);
}

/** Returns the only column of each row, regardless of its name. */
export function readColumn(rows: Iterable<object>): string[] {
  const values = [];
  for (const row of rows) values.push(Array.isArray(row) ? row[0] : Object.values(row)[0]);
  return values;
}

/** Runs a statement outside a transaction, and returns its only column. */
export async function queryColumn(
  query: Query,
  text: string,
  ...params: string[]
): Promise<string[]> {
  try {
    return readColumn(await query(text, params));
  } catch (error) {
    throw isContention(error) ? new ContentionError(error) : error;
  }
}

/** Replaces `$n` with literals. In E'…' only quotes and backslashes are special, under any settings. */
export function inlineParams(text: string, params: string[]): string {
  const literals = params.map((param) => `E'${param.replace(/['\\]/g, "$&$&")}'`);
  return text.replace(/\$(\d+)/g, (_, number) => literals[number - 1]!);
}
