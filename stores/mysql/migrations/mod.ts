// Applies the migrations, and records that they are applied.
//
// The record is the procedure TABLE_probe_vN, where N is the number of migrations. It is created last,
// and a dump that omits the other procedures omits it too. Without it, every migration is run.

import { StoreError, toStoreError } from "../../errors.ts";
import type { Query } from "../../sql/connection.ts";
import type { DedicatedConnections } from "../../sql/dedicated_connections.ts";
import type { Names } from "../names.ts";
import { isErrorOfKind, queryRows } from "../statements.ts";
import { createTable } from "./001_create_table.ts";
import { createListExpired } from "./002_list_expired.ts";
import { createSingleCallProcedures } from "./003_single_call_procedures.ts";

/**
 * To change the schema, append a migration. MySQL commits each statement separately, so each must be
 * idempotent. Then processes can migrate concurrently, or continue after one that was killed.
 */
const MIGRATIONS = [createTable, createListExpired, createSingleCallProcedures];

/** The schema version that this release requires. */
export const VERSION: number = MIGRATIONS.length;

/** A procedure is parsed and run with the sql_mode of its creation. */
const SET_MODE = "set @oncekey_sql_mode = @@sql_mode, " +
  "sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'";
const RESTORE_MODE = "set sql_mode = @oncekey_sql_mode";

/** Captures the procedure's name. */
const CREATE_PROCEDURE = /^create procedure if not exists (.+`)\(/;

function getProbeName(names: Names, version = VERSION): string {
  return names.qualify(`_probe_v${version}`);
}

/** A call fails if the table is missing, so one that succeeds shows that the schema is current. */
const createProbe = (names: Names): string =>
  `create procedure if not exists ${getProbeName(names)}()
sql security invoker
begin
  declare exit handler for sqlexception begin rollback and no chain no release; resignal; end;
  if not @@autocommit then rollback and no chain no release; end if;
  set transaction isolation level read committed; start transaction;
  select cast(@@max_allowed_packet as binary), (select id from ${names.ownTable} limit 0);
  commit and no chain no release;
end`;

function listStatements(names: Names): string[] {
  return [
    SET_MODE,
    ...names.schema ? [`create database if not exists ${names.schema}`] : [],
    ...MIGRATIONS.flatMap((migration) => migration(names)),
    createProbe(names),
    RESTORE_MODE,
  ];
}

/** The migrations as an idempotent script for the `mysql` client. */
export function buildMigrationSql(names: Names): string {
  const statements = listStatements(names).map((statement) => `${statement}\n//`);
  return ["delimiter //", ...statements, "delimiter ;"].join("\n");
}

/** Returns the server's `max_allowed_packet`, or `undefined` if a migration is pending. */
export async function probeSchema(query: Query, names: Names): Promise<number | undefined> {
  try {
    const [row] = await queryRows(query, `call ${getProbeName(names)}()`);
    return Number(row![0]);
  } catch (error) {
    if (isErrorOfKind(error, "missing")) return undefined;
    throw error;
  }
}

/** Applies any pending migrations, and returns the server's `max_allowed_packet`. */
export async function migrate(connections: DedicatedConnections, names: Names): Promise<number> {
  try {
    return await probeSchema(connections.small, names) ??
      await connections.withSession((query) => runMigrations(query, names));
  } catch (error) {
    if (!isErrorOfKind(error, "configuration")) throw error;
    throw new StoreError(
      "misconfigured",
      `Cannot use or create ${names.table}: ${toStoreError(error).message}. ` +
        `It needs MySQL 8.0.29 or MariaDB 10.6. Run "oncekey migrate" as a user with the create ` +
        `and create routine privileges, and grant select, insert, update, delete and execute`,
    );
  }
}

/**
 * Makes the session's user the definer of every procedure. MySQL rejects DROP USER of a definer, has no
 * statement that changes one, and lets only an administrator name another user as one.
 */
export async function recreateProcedures(query: Query, names: Names): Promise<void> {
  // A user who may drop a procedure but not create one fails here, before anything is dropped.
  await runMigrations(query, names);
  // Without a probe, the next migration completes a run that was interrupted.
  for (let version = 1; version <= VERSION; version++) {
    await queryRows(query, `drop procedure if exists ${getProbeName(names, version)}`);
  }
  for (const statement of listStatements(names)) {
    const procedureName = CREATE_PROCEDURE.exec(statement)?.[1];
    if (procedureName) await queryRows(query, `drop procedure if exists ${procedureName}`);
    await queryRows(query, statement);
  }
}

async function runMigrations(query: Query, names: Names): Promise<number> {
  for (const statement of listStatements(names)) await queryRows(query, statement);
  const maxPacketBytes = await probeSchema(query, names);
  if (maxPacketBytes === undefined) {
    throw new Error(`${names.table} was dropped during its migration`);
  }
  return maxPacketBytes;
}
