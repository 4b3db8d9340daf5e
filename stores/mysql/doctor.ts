// The checks that `doctor` and `openStore` run on a MySQL server and the store's table.

import { fail, type Finding, ok, warn } from "../backend.ts";
import { toStoreError } from "../errors.ts";
import type { Doctor } from "../sql/backend.ts";
import type { Query } from "../sql/connection.ts";
import { probeSchema, VERSION } from "./migrations/mod.ts";
import type { Names } from "./names.ts";
import { isErrorOfKind, queryRows } from "./statements.ts";

const MIB = 1024 * 1024;
/** Enough for a journal of the maximum size, and for a response at its default limit. */
const RECOMMENDED_PACKET_BYTES = 9 * MIB;

/** Aurora's replicas set `innodb_read_only`. MariaDB before 11.1 has `tx_read_only`. */
const READ_ONLY_SETTINGS = [
  "read_only",
  "innodb_read_only",
  "transaction_read_only",
  "tx_read_only",
] as const;

const SETTINGS = [
  ...READ_ONLY_SETTINGS,
  "log_bin",
  "binlog_format",
  "sync_binlog",
  "innodb_flush_log_at_trx_commit",
  "max_allowed_packet",
] as const;

/** A setting that the server does not have is missing. A boolean is "ON" or "OFF". */
type Settings = Partial<Record<typeof SETTINGS[number], string>>;

export function createDoctor(query: Query, names: Names): Doctor {
  return {
    diagnose: () => diagnose(query, names),
    diagnoseSchema: () => diagnoseSchema(query, names),
    diagnoseBeforeMigration: async () => checkServerWritable(await readSettings(query)),
    diagnoseAfterMigration: () => diagnosePrivileges(query, names),
  };
}

async function diagnose(query: Query, names: Names): Promise<Finding[]> {
  const schema = await diagnoseSchema(query, names);
  const settings = await readSettings(query);
  if (schema.verdict !== "ok") return [schema, ...checkPersistence(settings)];
  const server = checkServerWritable(settings);
  return [
    schema,
    server.verdict === "ok" ? await diagnosePrivileges(query, names) : server,
    checkPacketSize(settings),
    ...await diagnoseEngine(query, names) ?? checkPersistence(settings),
  ];
}

async function diagnoseSchema(query: Query, names: Names): Promise<Finding> {
  if (await probeSchema(query, names) !== undefined) {
    return ok("schema", `The table is current (version ${VERSION})`);
  }
  const advice = 'Check the database, --schema and --table, or run "oncekey migrate"';
  return fail("schema", `There is no such table with the procedures of version ${VERSION}`, advice);
}

async function readSettings(query: Query): Promise<Settings> {
  const statement = `show variables where variable_name in ('${SETTINGS.join("', '")}')`;
  return Object.fromEntries(await queryRows(query, statement));
}

function checkServerWritable(settings: Settings): Finding {
  const readOnlySetting = READ_ONLY_SETTINGS.find((name) => (settings[name] ?? "OFF") !== "OFF");
  if (readOnlySetting) {
    const detail = `The server is read-only (${readOnlySetting} is on)`;
    return fail("writes", detail, "Point the URL at the primary");
  }
  if (settings.log_bin === "ON" && settings.binlog_format === "STATEMENT") {
    const detail = "InnoDB rejects the store's transactions when binlog_format is STATEMENT";
    return fail("writes", detail, "Set binlog_format to ROW");
  }
  return ok("writes", "The server accepts writes");
}

/** Privileges may come from roles and patterns, so they are tested with statements that change nothing. */
async function diagnosePrivileges(query: Query, names: Names): Promise<Finding> {
  const { table, swap, claim, complete, read, list, purge, listExpired } = names;
  const statements = [
    `insert into ${table} select * from ${table} where false`,
    `update ${table} set attempt = attempt where false`,
    `delete from ${table} where false`,
    `call ${swap}('')`,
    `call ${complete}(null, '', '', '', '', '', 0, 0)`,
    `call ${read}('00')`,
    `call ${list}(repeat('f', 66))`,
    `call ${purge}(0)`,
    `call ${listExpired}(0)`,
  ];
  try {
    for (const statement of statements) await queryRows(query, statement);
    // The table rejects this null id, after the privilege to call the procedure has been checked.
    await queryRows(query, `call ${claim}(null, '', '', '', '', 0, 0)`).catch((error) => {
      if (!isErrorOfKind(error, "row")) throw error;
    });
    return ok("writes", "The server accepts writes");
  } catch (error) {
    if (!isErrorOfKind(error, "denied")) throw error;
    const advice = "Grant select, insert, update, delete and execute to the application's user";
    return fail("writes", toStoreError(error).message, advice);
  }
}

function checkPacketSize({ max_allowed_packet }: Settings): Finding {
  const bytes = Number(max_allowed_packet);
  const detail = `A record may take up to ${(bytes / MIB).toFixed(1)} MiB`;
  if (bytes >= RECOMMENDED_PACKET_BYTES) return ok("size", detail);
  return warn("size", `${detail}: a larger one is not replayed`, "Set max_allowed_packet to 16M");
}

async function diagnoseEngine(query: Query, { table }: Names): Promise<Finding[] | undefined> {
  const [row] = await queryRows(query, `show create table ${table}`);
  if (row![1]!.includes("ENGINE=InnoDB")) return undefined;
  const detail =
    "The table does not use InnoDB, so it may lack row locks and lose records in a crash";
  return [fail("persistence", detail, `Run: alter table ${table} engine = InnoDB`)];
}

function checkPersistence(settings: Settings): Finding[] {
  const check = "persistence";
  const risks: Finding[] = [];
  if (["0", "2"].includes(settings.innodb_flush_log_at_trx_commit!)) {
    const detail = "Commits are not synced: a crash loses the latest records";
    risks.push(warn(check, detail, "Set innodb_flush_log_at_trx_commit to 1"));
  }
  if (settings.log_bin === "ON" && settings.sync_binlog !== "1") {
    const detail = "The binary log is not synced: after a crash, replicas lack the latest records";
    risks.push(warn(check, detail, "Set sync_binlog to 1"));
  }
  return risks.length ? risks : [ok(check, "Each commit is synced, and InnoDB evicts nothing")];
}
