// The compare-and-swap. ../swaps.ts encodes the arguments, and decodes the results.
//
// The statements are in functions so that their plans are cached with every driver and pooler, and have
// their own settings. Those keep a plan that was made for an empty table on the primary key. The
// arguments have names because an adapter treats a dollar sign and a digit as a query parameter.

import type { Names } from "../names.ts";

/** Each setting costs a lone call about 3 µs, so its functions have only those that they need. */
const SETTINGS = "set enable_seqscan = off set lock_timeout = '250ms'";
const BATCH_SETTINGS = `${SETTINGS} set jit = off set plan_cache_mode = force_generic_plan`;

export const createSwapFunctions = ({ table, qualify }: Names): string => `
drop function if exists
  ${qualify("_swap_v1")}, ${qualify("_swap_one_v2")}, ${qualify("_swap_many_v2")};

-- Applies a batch of calls of 18 fields each: the inserts in id order, and then the updates. A call is
-- identified by its base, the number of fields before its own. Returns what the calls that wrote nothing
-- have found: a list of replays, a list of other records, and the bases of those that found none.
create or replace function ${qualify("_swap_many_v3")}(calls text, separator text, insert_count int)
returns text language plpgsql ${BATCH_SETTINGS} as $body$
declare
  now timestamptz := clock_timestamp();
  fields text[] := string_to_array(calls, separator);
  replays json;
  records json;
  inserted_ids bytea[];
  insertable int[];
  updated int[];
  unwritten int[];
  missing int[];
  expired_ids bytea[];
begin
  if insert_count > 0 then
    -- A conflict would wait for an application's open transaction, so only absent rows are inserted.
    select json_agg(
        array[base::text, state, fingerprint, owner, attempt::text, marks, labels, result, progress]
      ) filter (where is_replay),
      array_agg(base) filter (where is_replay is null), array_agg(base) filter (where not is_replay)
    into replays, insertable, unwritten
    from generate_series(0, insert_count * 18 - 1, 18) as base left join lateral (
      select *, state = 'finished' and coalesce(expires_at, purge_after) > now
        and octet_length(result) + octet_length(progress) <= 32768 as is_replay
      from ${table} where id = decode(fields[base + 1], 'hex') offset 0
    ) stored on true;
  end if;

  if insertable is not null then
    -- Inserts run in id order and before the updates, so that two batches cannot deadlock.
    with written as (
      insert into ${table} (
        id, state, fingerprint, owner, attempt, result, marks, progress, labels, created_at,
        lease_ends_at, purge_after, expires_at
      )
      select decode(fields[base + 1], 'hex'), fields[base + 2], fields[base + 3], fields[base + 4],
        fields[base + 5]::int, fields[base + 6], fields[base + 7], fields[base + 8],
        fields[base + 9], now, now + lease, now + retention, now + lease + retention
      from (
        select base, fields[base + 10]::float8 * interval '1 ms' as lease,
          fields[base + 11]::float8 * interval '1 ms' as retention
        from unnest(insertable) as base offset 0
      ) request
      on conflict (id) do nothing
      returning id
    )
    select array(select id from written) into inserted_ids;

    if cardinality(inserted_ids) < cardinality(insertable) then
      -- These calls have lost to another batch, or to the previous call, which has the same id.
      select unwritten || array_agg(base) into unwritten from unnest(insertable) as base
      where decode(fields[base + 1], 'hex') <> all (inserted_ids)
        or fields[base + 1] = fields[base + 1 - 18];
    end if;
  end if;

  if cardinality(fields) > insert_count * 18 then
    -- Of two calls for one row, Postgres applies one and returns its base.
    with written as (
      update ${table} stored
      set state = fields[base + 2], fingerprint = fields[base + 3], owner = fields[base + 4],
        attempt = fields[base + 5]::int, result = fields[base + 6], marks = fields[base + 7],
        progress = case
          when strpos(kept_columns, 'p') > 0 then stored.progress
          when fields[base + 18] = '' then fields[base + 8]
          else stored.progress || fields[base + 8]
        end,
        labels = case when strpos(kept_columns, 'l') > 0 then stored.labels else fields[base + 9] end,
        lease_ends_at = now + lease, expires_at = now + lease + retention,
        purge_after = case when now + lease + retention between purge_after and expires_at
          then purge_after else now + retention
        end
      from (
        select base, fields[base + 10]::float8 * interval '1 ms' as lease,
          fields[base + 11]::float8 * interval '1 ms' as retention, fields[base + 12] as kept_columns
        from generate_series(insert_count * 18, cardinality(fields) - 1, 18) as base offset 0
      ) request, lateral (
        select ctid from ${table}
        where id = decode(fields[base + 1], 'hex') and coalesce(expires_at, purge_after) > now
          and state = fields[base + 13] and owner = fields[base + 14]
          and attempt = fields[base + 15]::int and marks = fields[base + 16]
          and (fields[base + 17] = '' or lease_ends_at <= now)
          and (fields[base + 18] = '' or fields[base + 18] = octet_length(progress)::text)
        for no key update skip locked -- One open transaction must not block the batch.
      ) expected
      where stored.ctid = expected.ctid
      returning base
    )
    select array(select base from written) into updated;

    if cardinality(updated) < cardinality(fields) / 18 - insert_count then
      select unwritten || array_agg(base) into unwritten
      from generate_series(insert_count * 18, cardinality(fields) - 1, 18) as base
      where base <> all (updated);
    end if;
  end if;

  if unwritten is not null then
    select json_agg(array[
        base::text, state, fingerprint, owner, attempt::text, marks, labels,
        case when bytes <= 32768 then result end, case when bytes <= 32768 then progress end,
        case when is_lapsed then (extract(epoch from now - lease_ends_at) * 1000)::text end,
        -- Only an owner's transaction takes a lock that conflicts with "for key share".
        case when state = 'running' and (is_lapsed or owner = fields[base + 4]) then
          (not exists (select from ${table} where id = stored.id for key share skip locked))::text
        end,
        octet_length(progress)::text, bytes::text, xmin::text
      ]) filter (where is_live),
      array_agg(base) filter (where is_live is not true), array_agg(id) filter (where not is_live)
    into records, missing, expired_ids
    from unnest(unwritten) as base left join lateral (
      select *, xmin, coalesce(expires_at, purge_after) > now as is_live,
        state = 'running' and lease_ends_at <= now as is_lapsed,
        octet_length(result) + octet_length(progress) as bytes
      from ${table} where id = decode(fields[base + 1], 'hex') offset 0
    ) stored on true;
  end if;

  if expired_ids is not null then
    -- An expired row would conflict with the insert that the caller sends next.
    delete from ${table} where ctid = any (array(
      select ctid from ${table}
      where id = any (expired_ids) and coalesce(expires_at, purge_after) <= now for update skip locked
    ));
  end if;
  return json_build_array(replays, records, missing);
end
$body$;

-- The next two serve a single call of the usual kind, for which a batch's setup would cost more than its
-- work. They return an empty string if they wrote, and null if the call needs the batch function.

-- Inserts a running record, or returns a replay as the batch function does.
create or replace function ${qualify("_claim_v3")}(
  key bytea, new_fingerprint text, token text, new_marks text, new_labels text, lease interval,
  retention interval
) returns text language plpgsql ${SETTINGS} as $body$
declare
  now timestamptz := clock_timestamp();
  replay text;
begin
  select case when state = 'finished' and coalesce(expires_at, purge_after) > now
      and octet_length(result) + octet_length(progress) <= 32768
    then array_to_json(
      array['0', state, fingerprint, owner, attempt::text, marks, labels, result, progress]
    )
  end into replay from ${table} where id = key;
  if found then return replay; end if;

  insert into ${table} (
    id, state, fingerprint, owner, attempt, result, marks, progress, labels, created_at,
    lease_ends_at, purge_after, expires_at
  ) values (
    key, 'running', new_fingerprint, token, 1, '', new_marks, '', new_labels, now, now + lease,
    now + retention, now + lease + retention
  ) on conflict (id) do nothing;
  return case when found then '' end;
end
$body$;

-- Finishes the owner's running record, and deletes its journal.
create or replace function ${qualify("_complete_v3")}(
  key bytea, new_fingerprint text, token text, new_marks text, new_result text, expected_marks text,
  expected_attempt int, retention interval
) returns text language plpgsql ${SETTINGS} as $body$
declare
  now timestamptz := clock_timestamp();
begin
  update ${table}
  set state = 'finished', fingerprint = new_fingerprint, result = new_result, marks = new_marks,
    progress = '', lease_ends_at = now, expires_at = now + retention,
    purge_after = case when now + retention between purge_after and expires_at
      then purge_after else now + retention
    end
  where ctid = (
    select ctid from ${table}
    where id = key and coalesce(expires_at, purge_after) > now and state = 'running'
      and owner = token and attempt = expected_attempt and marks = expected_marks
    for no key update skip locked
  );
  return case when found then '' end;
end
$body$;

-- The functions run with the caller's privileges, so the privileges on the table control access.
grant execute on function ${qualify("_swap_many_v3")}, ${qualify("_claim_v3")},
  ${qualify("_complete_v3")} to public;`;
