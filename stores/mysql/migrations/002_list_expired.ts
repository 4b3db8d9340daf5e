import type { Names } from "../names.ts";

export const createListExpired = ({ ownTable, qualify }: Names): string[] => [
  `create procedure if not exists ${qualify("_expired_v2")}(max_rows int)
sql security invoker
begin
  declare clock datetime(6) default utc_timestamp(6);
  declare exit handler for sqlexception begin rollback and no chain no release; resignal; end;
  if not @@autocommit then rollback and no chain no release; end if;
  set transaction isolation level read committed; start transaction;
  select cast(lower(hex(id)) as binary) from ${ownTable}
  where expires_at <= clock order by expires_at limit max_rows;
  commit and no chain no release;
end`,
];
