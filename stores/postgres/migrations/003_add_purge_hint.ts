// An update is heap-only (HOT), and writes no index, only if it changes no indexed column. A completion
// changes the expiry, so the index is on a lower bound of it instead, `purge_after`. Every write keeps
//
//   purge_after <= expires_at <= purge_after + the lease's duration
//
// So the index finds every expired row, and an unexpired one only within a lease of its expiry. A write
// whose expiry is between the row's two values, as a completion's is, leaves `purge_after` unchanged.

import type { Names } from "../names.ts";
import { lockTable } from "./lock_table.ts";

export const addPurgeHint = ({ schema, table, index }: Names): string => `
if not exists (
  select from pg_attribute where attrelid = '${table}'::regclass and attname = 'purge_after'
) then
  ${lockTable(table)}

  -- These change only the catalog: no row is rewritten, and the index stays as it is.
  alter table ${table} rename column expires_at to purge_after;
  alter table ${table} add column expires_at timestamptz, set (fillfactor = 40);
  comment on column ${table}.expires_at is
    'Null in a row of format version 1 or 2, which expires at purge_after';
end if;

-- "if not exists" would block writes to the table even when the index exists.
if to_regclass('${schema}.${index}') is null then
  create index ${index} on ${table} (purge_after);
end if;`;
