// The checks that `doctor` and `openStore` run on a Postgres server and the store's table.

import { fail, type Finding, ok, warn } from "../backend.ts";
import type { Doctor } from "../sql/backend.ts";
import type { Query } from "../sql/connection.ts";
import { buildVersionSql, VERSION } from "./migrations/mod.ts";
import type { Names } from "./names.ts";
import { queryColumn } from "./statements.ts";

/** The roles under which the data APIs of Supabase, Neon and PostgREST run requests from the internet. */
const DATA_API_ROLES = ["anon", "anonymous", "authenticated"];

/** The server's settings and the table's catalog entries. */
interface Status {
  exists: boolean;
  version: number;
  unlogged: boolean | null;
  missingPrivileges: string | null;
  /** The other roles that can read or write, as quoted names, except superusers and the owner. */
  otherRoles: string[];
  hasRowSecurity: boolean | null;
  /** Whether row security may hide rows from this role. */
  isRestricted: boolean | null;
  readOnly: boolean;
  fsync: string;
  synchronousCommit: string;
}

function buildOtherRolesSql(table: string): string {
  const hasPrivileges = (role: string): string =>
    `(has_any_column_privilege(${role}, ${table}, 'select, insert, update')
      or has_table_privilege(${role}, ${table}, 'delete, truncate'))`;
  return `case when ${hasPrivileges("'public'")} then array['public'] else array(
    select quote_ident(rolname) from pg_roles
    where not rolsuper and rolname <> current_user and rolname !~ '^pg_'
      and oid <> (select relowner from pg_class where oid = ${table}) and ${hasPrivileges("oid")}
    order by rolname
  ) end`;
}

/** Row security is harmless only if a policy allows this role everything, and none restricts that. */
function buildIsRestrictedSql(table: string): string {
  return `row_security_active(${table}) and (
    select bool_or(polpermissive and polcmd = '*' and pg_get_expr(polqual, polrelid) = 'true'
      and coalesce(pg_get_expr(polwithcheck, polrelid), 'true') = 'true') and bool_and(polpermissive)
    from pg_policy where polrelid = ${table} and exists (
      select from unnest(polroles) as role
      where case when role = 0 then true else pg_has_role(role, 'usage') end
    )
  ) is not true`;
}

function buildStatusSql(names: Names): string {
  const table = `to_regclass('${names.table}')`;
  return `select json_build_object(
    'exists', ${table} is not null,
    'version', ${buildVersionSql(names)},
    'unlogged', (select relpersistence <> 'p' from pg_class where oid = ${table}),
    'missingPrivileges', (
      select string_agg(name, ', ') from unnest(array['select', 'insert', 'update', 'delete']) name
      where not has_table_privilege(${table}, name)
    ),
    'otherRoles', ${buildOtherRolesSql(table)},
    'hasRowSecurity', (select relrowsecurity from pg_class where oid = ${table}),
    'isRestricted', ${buildIsRestrictedSql(table)},
    'readOnly', current_setting('transaction_read_only')::boolean,
    'fsync', current_setting('fsync'),
    'synchronousCommit', current_setting('synchronous_commit')
  )::text`;
}

export function createDoctor(query: Query, names: Names): Doctor {
  async function readStatus(): Promise<Status> {
    const [json] = await queryColumn(query, buildStatusSql(names));
    return JSON.parse(json!);
  }

  return {
    async diagnose() {
      const status = await readStatus();
      return [
        checkSchema(status),
        checkWrites(status, names),
        ...checkAccess(status, names),
        ...checkPersistence(status, names),
      ];
    },
    diagnoseSchema: async () => checkSchema(await readStatus()),
    // Row security is ignored, because `isRestricted` is also true for some policies that work.
    diagnoseBeforeMigration: async () =>
      checkWrites({ ...await readStatus(), isRestricted: false }, names),
  };
}

function checkSchema({ exists, version }: Status): Finding {
  const check = "schema";
  if (!exists) {
    const advice = 'Check the database, --schema and --table, or run "oncekey migrate"';
    return fail(check, "There is no such table", advice);
  }
  if (version < VERSION) {
    const advice = 'Check --table, then run "oncekey migrate"';
    return fail(check, `The table has not been migrated to version ${VERSION}`, advice);
  }
  return ok(check, `The table is current (version ${version})`);
}

function checkWrites(
  { readOnly, missingPrivileges, isRestricted }: Status,
  { table }: Names,
): Finding {
  if (readOnly) {
    const advice = "Point the URL at the primary, and turn default_transaction_read_only off";
    return fail("writes", "The connection is read-only", advice);
  }
  if (missingPrivileges) {
    const advice = `Run: grant ${missingPrivileges} on ${table} to the application's role`;
    return fail("writes", `This role lacks privileges on the table: ${missingPrivileges}`, advice);
  }
  if (isRestricted) {
    const advice = `Run: alter table ${table} disable row level security`;
    return fail("writes", "Row security restricts this role's access to the records", advice);
  }
  return ok("writes", "The server accepts writes");
}

function checkAccess({ exists, otherRoles, hasRowSecurity }: Status, { table }: Names): Finding[] {
  const check = "access";
  if (!exists) return [];
  if (otherRoles.length === 0) return [ok(check, "No other role can read or write the records")];

  const exposed = otherRoles.filter((role) => role === "public" || DATA_API_ROLES.includes(role));
  const detail = `Other roles have privileges on the records: ${otherRoles.join(", ")}`;
  if (exposed.length > 0) {
    return [fail(check, detail, `Run: revoke all on ${table} from ${exposed.join(", ")}`)];
  }
  const findings = [
    warn(check, detail, "Revoke the privileges of each role but the application's"),
  ];
  if (hasRowSecurity) {
    const advice = "Run doctor as the application's role, to see whether it is affected";
    findings.push(warn(check, "Row security is on, and may deny those roles access", advice));
  }
  return findings;
}

function checkPersistence(
  { unlogged, fsync, synchronousCommit }: Status,
  { table }: Names,
): Finding[] {
  const check = "persistence";
  const risks: Finding[] = [];
  if (unlogged) {
    const advice = `Run: alter table ${table} set logged`;
    risks.push(fail(check, "The table is unlogged: a crash or a failover empties it", advice));
  }
  if (fsync === "off") {
    risks.push(
      fail(check, "fsync is off: a power failure can corrupt the database", "Set fsync to on"),
    );
  }
  if (synchronousCommit === "off") {
    const advice = "Set synchronous_commit to on, at least for the application's role";
    risks.push(warn(check, "synchronous_commit is off: a crash loses the latest records", advice));
  }
  return risks.length ? risks : [ok(check, "Each commit is synced, and Postgres evicts nothing")];
}
