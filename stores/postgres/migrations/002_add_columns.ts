import type { Names } from "../names.ts";
import { lockTable } from "./lock_table.ts";

export const addColumns = ({ table }: Names): string => `
if not exists (select from pg_attribute where attrelid = '${table}'::regclass and attname = 'marks')
then
  ${lockTable(table)}

  declare
    api_role name;
  begin
    -- A constant default changes only the catalog, and rewrites no row.
    alter table ${table}
      add column if not exists marks text not null default '',
      add column if not exists progress text not null default '',
      add column if not exists labels text not null default '';

    -- Default privileges may have granted the table to everyone, or to the roles of a data API.
    revoke all on ${table} from public cascade;
    for api_role in
      select rolname from pg_roles
      where rolname in ('anon', 'anonymous', 'authenticated')
        and oid <> (select relowner from pg_class where oid = '${table}'::regclass)
    loop
      execute format('revoke all on ${table} from %I cascade', api_role);
    end loop;
  end;
end if;`;
