// Applies the migrations, and records how many are applied.
//
// That number is the body of the function TABLE_schema_version. Unlike a row in a table, every role
// can read it without a grant, a schema-only dump keeps it, and a restore that omits the functions
// omits it too. A database without it, such as one of release 0.1 or 0.2, gets every migration.

import { StoreError, toStoreError } from "../../errors.ts";
import type { Connections } from "../../sql/dedicated_connections.ts";
import type { Names } from "../names.ts";
import { getSqlState, isContention, queryColumn } from "../statements.ts";
import { createTable } from "./001_create_table.ts";
import { addColumns } from "./002_add_columns.ts";
import { addPurgeHint } from "./003_add_purge_hint.ts";
import { createSwapFunctions } from "./004_swap_functions.ts";
import { createTransactionFunctions } from "./005_transaction_functions.ts";

/**
 * To change the schema, append a migration. Each is PL/pgSQL, and must be idempotent: it may run on a
 * table that already has its changes.
 */
const MIGRATIONS = [
  createTable,
  addColumns,
  addPurgeHint,
  createSwapFunctions,
  createTransactionFunctions,
];

/** The schema version that this release requires. */
export const VERSION: number = MIGRATIONS.length;

/**
 * An SQL expression for the recorded schema version. It is 0 if there is no record, or no table with
 * `purge_after`: the function remains if the table is dropped, or restored from an earlier release.
 */
export function buildVersionSql({ table, qualify }: Names): string {
  return `coalesce((
  select substring(prosrc from '[0-9]+')::int from pg_proc
  where oid = to_regproc('${qualify("_schema_version")}') and exists (
    select from pg_attribute where attrelid = to_regclass('${table}') and attname = 'purge_after'
  )
), 0)`;
}

/** One idempotent statement that applies the pending migrations, all or none. */
export function buildMigrationSql(names: Names): string {
  const blocks = MIGRATIONS.map((migration, index) =>
    `if applied_version < ${index + 1} then${migration(names)}\nend if;`
  );
  return `do $migrate$
declare
  applied_version integer;
begin
perform pg_advisory_xact_lock(hashtext('oncekey'), hashtext('${names.schema}'));
applied_version := ${buildVersionSql(names)};
if applied_version >= ${VERSION} then return; end if;
set local client_min_messages = warning; -- Some drivers print the notices of "if exists".
if to_regnamespace('${names.schema}') is null then create schema ${names.schema}; end if;

${blocks.join("\n\n")}

create or replace function ${names.qualify("_schema_version")}() returns integer
language sql as 'select ${VERSION}';
end $migrate$;`;
}

/** Applies any pending migrations. */
export async function migrate({ small, large }: Connections, names: Names): Promise<void> {
  async function isCurrent(): Promise<boolean> {
    const [version] = await queryColumn(small, `select ${buildVersionSql(names)}::text`);
    return Number(version) >= VERSION;
  }

  if (await isCurrent()) return;
  try {
    await large(buildMigrationSql(names), []);
  } catch (error) {
    // A process that waited for the lock may not see the other process's changes in its snapshot.
    if (await isCurrent()) return;
    // The migration has already retried its lock.
    if (isContention(error)) throw toStoreError(error);
    // Only a missing privilege, a name conflict or a read-only server is a configuration error.
    if (!/^(42|25)/.test(getSqlState(error))) throw error;
    throw new StoreError(
      "misconfigured",
      `Cannot create or migrate ${names.table}: ${toStoreError(error).message}. ` +
        `Set "schema" or "table", or run "oncekey migrate" as a role with DDL privileges`,
    );
  }
}
