// The table, and the procedures through which the store uses it.
//
// A procedure takes one round trip for any number of calls, and holds no lock across the network. It
// does not depend on the session: it keeps the sql_mode of its creation, and all text is binary. It runs
// its own transaction at READ COMMITTED, where InnoDB takes no gap locks. A transaction that is open
// because autocommit is off is rolled back first; an explicit one makes the call fail.

import type { Names } from "../names.ts";

// deno-fmt-ignore
export const createTable = ({ table, ownTable, qualify }: Names): string[] => [
  `create table if not exists ${table} (
  id binary(32) not null primary key,
  state varbinary(8) not null,
  fingerprint varbinary(255) not null,
  owner varbinary(255) not null,
  attempt int not null,
  marks varbinary(255) not null,
  created_at datetime(6) not null comment 'UTC',
  lease_ends_at datetime(6) not null comment 'UTC',
  expires_at datetime(6) not null comment 'UTC',
  text_bytes bigint not null comment 'Of the result and the progress, to know without reading them',
  result longblob not null,
  progress longblob not null,
  labels longblob not null,
  index expiry (expires_at)
) engine = InnoDB row_format = dynamic`,

  `create procedure if not exists ${qualify("_swap_v1")}(calls longblob)
sql security invoker
begin
  declare clock datetime(6) default utc_timestamp(6);
  declare call_id varbinary(64);
  declare new_state varbinary(255);
  declare new_fingerprint varbinary(255);
  declare new_owner varbinary(255);
  declare new_attempt int;
  declare new_marks varbinary(255);
  declare lease_ms bigint;
  declare retention_ms bigint;
  declare result_length int;
  declare progress_length int;
  declare labels_length int;
  declare expected_state varbinary(255);
  declare expected_owner varbinary(255);
  declare expected_attempt int;
  declare expected_marks varbinary(255);
  declare expected_lapsed bool;
  declare expected_progress_length int;
  declare read_offset int default 1;
  declare line varbinary(2048);
  declare record_id binary(32);
  declare new_result, new_progress, new_labels longblob;
  declare new_lease_end, new_expiry, old_expiry datetime(6);
  declare is_written bool;
  declare is_all_written bool default true;
  declare unwritten_ids mediumtext character set ascii default '';
  declare continue handler for not found begin end;
  -- Duplicate key: another batch inserted the id after the lookup.
  declare continue handler for 1062 set is_written = false;
  declare exit handler for sqlexception begin rollback and no chain no release; resignal; end;
  if not @@autocommit then rollback and no chain no release; end if;
  set transaction isolation level read committed; start transaction;
  -- A call is a line of tab-separated fields, then its result, progress and labels. A length of -1
  -- keeps the stored value, or matches any. An empty expected_state requires an absent record.
  while read_offset <= length(calls) do
    set line = substring(calls, read_offset, locate(x'0a', calls, read_offset) - read_offset);
    set read_offset = read_offset + length(line) + 1;
    set call_id = substring_index(substring_index(line, x'09', 1), x'09', -1);
    set new_state = substring_index(substring_index(line, x'09', 2), x'09', -1);
    set new_fingerprint = substring_index(substring_index(line, x'09', 3), x'09', -1);
    set new_owner = substring_index(substring_index(line, x'09', 4), x'09', -1);
    set new_attempt = substring_index(substring_index(line, x'09', 5), x'09', -1);
    set new_marks = substring_index(substring_index(line, x'09', 6), x'09', -1);
    set lease_ms = substring_index(substring_index(line, x'09', 7), x'09', -1);
    set retention_ms = substring_index(substring_index(line, x'09', 8), x'09', -1);
    set result_length = substring_index(substring_index(line, x'09', 9), x'09', -1);
    set progress_length = substring_index(substring_index(line, x'09', 10), x'09', -1);
    set labels_length = substring_index(substring_index(line, x'09', 11), x'09', -1);
    set expected_state = substring_index(substring_index(line, x'09', 12), x'09', -1);
    set new_result = substring(calls, read_offset, result_length), read_offset = read_offset + result_length;
    set new_progress = substring(calls, read_offset, progress_length);
    set read_offset = read_offset + greatest(progress_length, 0);
    set new_labels = substring(calls, read_offset, labels_length);
    set read_offset = read_offset + greatest(labels_length, 0);
    set record_id = unhex(call_id), clock = utc_timestamp(6), is_written = false;
    set new_lease_end = clock + interval lease_ms * 1000 microsecond;
    set new_expiry = new_lease_end + interval retention_ms * 1000 microsecond;

    -- A locked row is skipped, so that one open transaction cannot block the batch.
    if expected_state = '' then
      set old_expiry = null;
      select expires_at into old_expiry from ${ownTable} where id = record_id;
      if old_expiry is null then
        set is_written = true;
      elseif old_expiry <= clock then
        select expires_at <= clock into is_written
        from ${ownTable} where id = record_id for update skip locked;
        if is_written then delete from ${ownTable} where id = record_id; end if;
      end if;
      if is_written then
        insert into ${ownTable} (
          id, state, fingerprint, owner, attempt, marks, created_at, lease_ends_at, expires_at,
          text_bytes, result, progress, labels
        ) values (
          record_id, new_state, new_fingerprint, new_owner, new_attempt, new_marks, clock,
          new_lease_end, new_expiry, result_length + length(new_progress), new_result, new_progress,
          new_labels
        );
      end if;
    else
      set expected_owner = substring_index(substring_index(line, x'09', 13), x'09', -1);
      set expected_attempt = substring_index(substring_index(line, x'09', 14), x'09', -1);
      set expected_marks = substring_index(substring_index(line, x'09', 15), x'09', -1);
      set expected_lapsed = substring_index(substring_index(line, x'09', 16), x'09', -1);
      set expected_progress_length = substring_index(substring_index(line, x'09', 17), x'09', -1);
      select state = expected_state and owner = expected_owner and attempt = expected_attempt
        and marks = expected_marks and expires_at > clock
        and (lease_ends_at <= clock or not expected_lapsed)
        and expected_progress_length in (-1, length(progress))
      into is_written from ${ownTable} where id = record_id for update skip locked;
      if is_written then
        update ${ownTable} set
          state = new_state, fingerprint = new_fingerprint, owner = new_owner, attempt = new_attempt,
          marks = new_marks, lease_ends_at = new_lease_end, expires_at = new_expiry,
          result = new_result, labels = if(labels_length < 0, labels, new_labels),
          progress = case
            when progress_length < 0 then progress
            when expected_progress_length < 0 then new_progress
            else concat(progress, new_progress)
          end,
          -- Assignments run in order, so this is the length of the new value.
          text_bytes = result_length + length(progress)
        where id = record_id;
      end if;
    end if;
    set is_all_written = is_all_written and is_written;
    set unwritten_ids = concat(unwritten_ids, ',"', if(is_written, '', call_id), '"');
  end while;
  commit and no chain no release;

  -- Results follow the commit, so that none reports a write that may still fail, and no lock is held
  -- while a slow client reads. They are 'all', or a row for each call: its number, whether it was
  -- written and, if not, the record.
  if is_all_written then
    select cast('all' as binary);
  else
    set transaction isolation level read committed; start transaction;
    set clock = utc_timestamp(6);
    select cast(request.number as binary), cast(request.hex_id = '' as binary),
      if(found.expires_at > clock, cast(concat_ws(x'09', found.state, found.fingerprint, found.owner, found.attempt,
      found.marks, found.text_bytes, timestampdiff(microsecond, found.lease_ends_at, clock),
      timestampdiff(microsecond, '1970-01-01', found.created_at),
      timestampdiff(microsecond, '1970-01-01', found.lease_ends_at),
      timestampdiff(microsecond, '1970-01-01', found.expires_at)
    ) as binary), null),
      found.labels, small.result, small.progress
    from json_table(
      concat('[', substring(unwritten_ids, 2), ']'),
      '$[*]' columns (number for ordinality, hex_id varchar(64) character set ascii path '$')
    ) request
    left join ${ownTable} found force index (primary) on found.id = unhex(request.hex_id)
    left join ${ownTable} small force index (primary)
      on small.id = if(found.text_bytes <= 32768, found.id, null);
  end if;
  commit and no chain no release;
end`,

  `create procedure if not exists ${qualify("_read_v1")}(hex_id varbinary(64))
sql security invoker
begin
  declare clock datetime(6) default utc_timestamp(6);
  declare exit handler for sqlexception begin rollback and no chain no release; resignal; end;
  if not @@autocommit then rollback and no chain no release; end if;
  set transaction isolation level read committed; start transaction;
  select cast(concat_ws(x'09', found.state, found.fingerprint, found.owner, found.attempt,
      found.marks, found.text_bytes, timestampdiff(microsecond, found.lease_ends_at, clock),
      timestampdiff(microsecond, '1970-01-01', found.created_at),
      timestampdiff(microsecond, '1970-01-01', found.lease_ends_at),
      timestampdiff(microsecond, '1970-01-01', found.expires_at)
    ) as binary), labels, result, progress
  from ${ownTable} found where id = unhex(hex_id) and expires_at > clock;
  commit and no chain no release;
end`,

  `create procedure if not exists ${qualify("_list_v1")}(first_hex_id varbinary(66))
sql security invoker
begin
  declare clock datetime(6) default utc_timestamp(6);
  declare exit handler for sqlexception begin rollback and no chain no release; resignal; end;
  if not @@autocommit then rollback and no chain no release; end if;
  set transaction isolation level read committed; start transaction;
  -- An expired row has null fields, and still advances the listing. A long progress is omitted.
  select cast(lower(hex(id)) as binary), if(expires_at > clock, cast(concat_ws(x'09', found.state, found.fingerprint, found.owner, found.attempt,
      found.marks, found.text_bytes, timestampdiff(microsecond, found.lease_ends_at, clock),
      timestampdiff(microsecond, '1970-01-01', found.created_at),
      timestampdiff(microsecond, '1970-01-01', found.lease_ends_at),
      timestampdiff(microsecond, '1970-01-01', found.expires_at)
    ) as binary), null),
    labels, left(result, 32), if(length(progress) <= 2048, progress, null)
  from ${ownTable} found where id >= unhex(first_hex_id) order by id limit 500;
  commit and no chain no release;
end`,

  `create procedure if not exists ${qualify("_purge_v1")}(most int)
sql security invoker
begin
  declare clock datetime(6) default utc_timestamp(6);
  declare purged int default 0;
  declare record_id binary(32);
  declare is_expired bool;
  -- More rows than it deletes, because concurrent purges may have locked the first ones.
  declare scan_limit int default most + 5000;
  declare due cursor for
    select id from ${ownTable} where expires_at <= clock order by expires_at limit scan_limit;
  declare continue handler for not found begin end;
  declare exit handler for sqlexception begin rollback and no chain no release; resignal; end;
  if not @@autocommit then rollback and no chain no release; end if;
  set transaction isolation level read committed; start transaction;
  open due;
  purging: loop
    set record_id = null, is_expired = false;
    fetch due into record_id;
    if record_id is null or purged = most then leave purging; end if;
    select expires_at <= clock into is_expired
    from ${ownTable} where id = record_id for update skip locked;
    if is_expired then
      delete from ${ownTable} where id = record_id;
      set purged = purged + 1;
    end if;
  end loop;
  close due;
  commit and no chain no release;
  select cast(purged as binary);
  commit and no chain no release;
end`,
];
