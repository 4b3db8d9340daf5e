import type { Maintenance } from "../../stores/backend.ts";
import { findScheme, SCHEMES } from "../../stores/schemes.ts";
import type { Command, Report } from "../command.ts";
import { readStoreOptions, withStore } from "../store.ts";

/** The stores that `--print` supports. The first is its default. */
const PRINTABLE_SCHEMES = SCHEMES.filter((scheme) => scheme.exportMigration);
const PRINTABLE_NAMES = PRINTABLE_SCHEMES.map(({ name }) => name).join(" and ");

export const migrate: Command = {
  summary: "Create or update the table, or print its SQL",
  target: "store",
  help: `Usage: oncekey migrate [--print | --recreate] [OPTIONS]

Creates or updates the table. Running it again changes nothing.

  --print      Print the SQL for ${PRINTABLE_NAMES} instead, without connecting
  --recreate   MySQL: also create the procedures again as the URL's user, so that DROP USER accepts
               the user who created them. Grants on single procedures are lost`,
  flags: ["print", "recreate"],

  run(invocation) {
    const { flags } = invocation;
    if (flags.print && flags.recreate) throw new TypeError("Pass --print or --recreate, not both");
    if (flags.recreate) return withStore(invocation, recreateProcedures);
    if (!flags.print) return withStore(invocation, migrateStore);
    const scheme = flags.store === undefined ? PRINTABLE_SCHEMES[0] : findScheme(flags.store);
    const migration = scheme?.exportMigration?.(readStoreOptions(flags));
    if (!migration) throw new TypeError(`--print supports ${PRINTABLE_NAMES} only`);
    return { lines: migration.sql.split("\n"), json: migration };
  },
};

async function migrateStore(maintenance: Maintenance): Promise<Report> {
  const { location } = maintenance;
  const result = await maintenance.migrate();
  const messages = {
    migrated: `Migrated ${location}.`,
    current: `${location} is already current.`,
    schemaless: `${location} needs no migration.`,
  };
  return { lines: [messages[result]], json: { store: location, changed: result === "migrated" } };
}

async function recreateProcedures(maintenance: Maintenance): Promise<Report> {
  const { location } = maintenance;
  if (!maintenance.recreateProcedures) throw new TypeError("--recreate is for MySQL only");
  await maintenance.recreateProcedures();
  const lines = [`Recreated the procedures of ${location}, with this user as their definer.`];
  return { lines, json: { store: location, changed: true } };
}
