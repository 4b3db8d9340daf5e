// Procedures for a single call of the usual kind, for which parsing a batch would cost more than its
// work. They follow the rules of 001_create_table.ts. Each returns no result if it has written, and an
// empty text if the call needs the batch procedure.
//
// An empty argument arrives as null if the session's sql_mode has EMPTY_STRING_IS_NULL.

import type { Names } from "../names.ts";

// deno-fmt-ignore
export const createSingleCallProcedures = ({ ownTable, qualify }: Names): string[] => [
  `create procedure if not exists ${qualify("_claim_v3")}(
  hex_id varbinary(64), new_fingerprint varbinary(255), token varbinary(255),
  new_marks varbinary(255), new_labels longblob, lease_ms bigint, retention_ms bigint
) sql security invoker
begin
  declare replay longblob;
  declare continue handler for not found begin end;
  -- Duplicate key: another session inserted the id after the lookup.
  declare continue handler for 1062 select cast('' as binary);
  declare exit handler for sqlexception begin rollback and no chain no release; resignal; end;
  if not @@autocommit then rollback and no chain no release; end if;
  set transaction isolation level read committed; start transaction;
  -- A replay is a line of tab-separated fields, then the labels, the result and the progress. The
  -- join keeps InnoDB from reading a large value.
  select coalesce(concat(
    small.fingerprint, x'09', small.owner, x'09', small.attempt, x'09', small.marks, x'09',
    length(small.labels), x'09', length(small.result), x'0a', small.labels, small.result, small.progress
  ), '') into replay
  from ${ownTable} found left join ${ownTable} small on small.id = if(
    found.state = 'finished' and found.expires_at > utc_timestamp(6) and found.text_bytes <= 32768,
    found.id, null
  )
  where found.id = unhex(hex_id);
  if replay is null then
    insert into ${ownTable} (
      id, state, fingerprint, owner, attempt, marks, created_at, lease_ends_at, expires_at,
      text_bytes, result, progress, labels
    ) values (
      unhex(hex_id), 'running', coalesce(new_fingerprint, ''), coalesce(token, ''), 1,
      coalesce(new_marks, ''), utc_timestamp(6), utc_timestamp(6) + interval lease_ms * 1000 microsecond,
      utc_timestamp(6) + interval (lease_ms + retention_ms) * 1000 microsecond, 0, '', '',
      coalesce(new_labels, '')
    );
  else
    select replay;
  end if;
  commit and no chain no release;
end`,

  `create procedure if not exists ${qualify("_complete_v3")}(
  hex_id varbinary(64), new_fingerprint varbinary(255), token varbinary(255),
  new_marks varbinary(255), new_result longblob, expected_marks varbinary(255),
  expected_attempt int, retention_ms bigint
) sql security invoker
begin
  declare is_expected bool;
  declare continue handler for not found begin end;
  declare exit handler for sqlexception begin rollback and no chain no release; resignal; end;
  if not @@autocommit then rollback and no chain no release; end if;
  set transaction isolation level read committed; start transaction;
  select state = 'running' and owner = token and attempt = expected_attempt
    and marks = expected_marks and expires_at > utc_timestamp(6)
  into is_expected from ${ownTable} where id = unhex(hex_id) for update skip locked;
  if is_expected then
    update ${ownTable} set
      state = 'finished', fingerprint = coalesce(new_fingerprint, ''),
      marks = coalesce(new_marks, ''), result = coalesce(new_result, ''), progress = '',
      text_bytes = coalesce(length(new_result), 0), lease_ends_at = utc_timestamp(6),
      expires_at = utc_timestamp(6) + interval retention_ms * 1000 microsecond
    where id = unhex(hex_id);
  else
    select cast('' as binary);
  end if;
  commit and no chain no release;
end`,
];
