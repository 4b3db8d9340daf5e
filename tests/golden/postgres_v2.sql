do $migrate$ begin
perform pg_advisory_xact_lock(hashtext('oncekey'), hashtext('"golden"'));
if to_regnamespace('"golden"') is null then create schema "golden"; end if;
if not (to_regclass('"golden"."oncekey_records"') is not null and to_regproc('"golden"."oncekey_records_swap_v1"') is not null and to_regproc('"golden"."oncekey_records_hold_v1"') is not null) then

create table if not exists "golden"."oncekey_records" (
  created_at timestamptz not null,
  lease_ends_at timestamptz not null,
  expires_at timestamptz not null,
  attempt integer not null,
  id bytea primary key,
  state text not null,
  fingerprint text not null,
  owner text not null,
  result text not null
);
-- A table that was restored without its functions is adopted, and any other is not.
perform created_at, lease_ends_at, attempt, state, fingerprint, owner, result from "golden"."oncekey_records" limit 0;
create index if not exists "oncekey_records_expiry" on "golden"."oncekey_records" (expires_at);

-- Applies a batch of compare-and-swaps, and answers for those that it did not apply. Each call has
-- its number and id (n, i), and its draft's state, fingerprint, owner, attempt, result, lease and
-- time kept (s, f, o, a, r, l, k). An update also has the expected "state owner attempt" (e), and
-- whether the lease must have lapsed (x).
create or replace function "golden"."oncekey_records_swap_v1"(inserts jsonb, updates jsonb) returns setof text language plpgsql
set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan
set lock_timeout = '250ms' as $body$
declare
  now timestamptz := clock_timestamp();
  applied integer;
  doubtful jsonb := '[]';
  answer text;
  expired bytea[];
begin
  if inserts <> '[]' then
    -- Only where no row is seen, as a conflict would wait for an application's open transaction.
    -- In order, and before the updates, so that two batches cannot wait for each other.
    insert into "golden"."oncekey_records"
      (created_at, lease_ends_at, expires_at, attempt, id, state, fingerprint, owner, result)
    select now, now + l * interval '1 ms', now + (l + k) * interval '1 ms', a, decode(i, 'hex'),
      s, f, o, r
    from jsonb_to_recordset(inserts) as c(i text, s text, f text, o text, a int, r text, l float8, k float8)
    where (select true from "golden"."oncekey_records" where id = decode(i, 'hex')) is null
    order by i collate "C"
    on conflict (id) do nothing;
    get diagnostics applied = row_count;
    if applied < jsonb_array_length(inserts) then doubtful := inserts; end if;
  end if;

  if updates <> '[]' then
    update "golden"."oncekey_records" t
    set lease_ends_at = now + l * interval '1 ms', expires_at = now + (l + k) * interval '1 ms',
      attempt = a, state = s, fingerprint = f, owner = o, result = r
    from jsonb_to_recordset(updates) as c(i text, s text, f text, o text, a int, r text, l float8, k float8, e text, x bool), lateral (
      select ctid from "golden"."oncekey_records"
      where id = decode(i, 'hex') and state || ' ' || owner || ' ' || attempt = e
        -- Written so that the index on the expiry is of no use to the planner.
        and (expires_at > now and (lease_ends_at <= now or not x)) is true
      for no key update skip locked
    ) expected
    where t.ctid = expected.ctid;
    get diagnostics applied = row_count;
    if applied < jsonb_array_length(updates) then doubtful := doubtful || updates; end if;
  end if;

  if doubtful = '[]' then return; end if;
  for answer, expired in
    select json_agg(case when t.expires_at > now then json_build_array(
      n, state, fingerprint, owner, attempt,
      -- A row that its owner's transaction holds counts as leased: renewals cannot reach it.
      lapsed and exists (select from "golden"."oncekey_records" where id = t.id for key share skip locked),
      result
    ) else json_build_array(n) end), array_agg(t.id) filter (where t.expires_at <= now)
    from jsonb_to_recordset(doubtful) as c(n int, i text, s text, o text, a int)
    left join lateral (
      select *, state = 'running' and lease_ends_at <= now as lapsed
      from "golden"."oncekey_records" where id = decode(i, 'hex') limit 1
    ) t on true
    where ((state, owner, attempt) = (s, o, a) and not lapsed and t.expires_at > now) is not true
    -- Small answers share a row. A large one has its own, so that no row outgrows a driver.
    group by case when octet_length(result) > 16384 then n end
  loop
    return next answer;
    continue when expired is null;
    -- Out of the way of the insert that will follow.
    delete from "golden"."oncekey_records" where ctid = any (array(
      select ctid from "golden"."oncekey_records" where id = any (expired) and (expires_at <= now) is true
      for update skip locked
    ));
  end loop;
end
$body$;

-- Rewrites a running record inside its owner's transaction, or aborts that transaction.
create or replace function "golden"."oncekey_records_hold_v1"(
  key bytea, token text, new_state text, new_result text, lease_ms float8, retention_ms float8
) returns void language plpgsql set lock_timeout = '2s' as $body$
declare
  now timestamptz := clock_timestamp();
  idle interval := nullif(current_setting('idle_in_transaction_session_timeout'), '0');
  held boolean;
begin
  -- An upsert takes no predicate lock, which would make SERIALIZABLE transactions on other keys
  -- fail. Setting the id takes the strongest row lock, which is how others know this one.
  insert into "golden"."oncekey_records" as t
    (created_at, lease_ends_at, expires_at, attempt, id, state, fingerprint, owner, result)
  values (now, now, now, 0, key, 'free', '', token, '')
  on conflict (id) do update
  set id = key, state = new_state, result = new_result,
    lease_ends_at = now + lease_ms * interval '1 ms',
    expires_at = now + (lease_ms + retention_ms) * interval '1 ms'
  where t.state = 'running' and t.owner = token and t.expires_at > now
  returning t.state = new_state into held;
  if held is not true then
    raise exception 'oncekey: the lease is lost' using errcode = 'YK001';
  end if;
  if new_state = 'running' then
    -- A transaction that is idle for a whole lease is a dead owner's.
    perform set_config('idle_in_transaction_session_timeout',
      least(lease_ms, extract(epoch from idle) * 1000, 2147483647)::int::text, true);
  end if;
end
$body$;
end if;
if not (to_regproc('"golden"."oncekey_records_swap_many_v2"') is not null and to_regproc('"golden"."oncekey_records_swap_one_v2"') is not null and to_regproc('"golden"."oncekey_records_lock_v2"') is not null and to_regproc('"golden"."oncekey_records_write_v2"') is not null and exists (
      select from pg_attribute where attrelid = to_regclass('"golden"."oncekey_records"') and attname = 'marks'
    ) and exists (select from pg_proc where oid = to_regproc('"golden"."oncekey_records_swap_v1"') and prosrc ~ 'marks')) then

-- Every other statement queues behind a wait for this lock, so each wait is short and is followed by
-- a rest. The last is long enough for Postgres to cancel an autovacuum.
declare
  usual_timeout text := current_setting('lock_timeout');
  wait_ms integer;
  is_locked boolean := false;
begin
  foreach wait_ms in array array[50, 250, 1100] loop
    begin
      perform set_config('lock_timeout', wait_ms::text, true);
      lock table "golden"."oncekey_records" in access exclusive mode;
      is_locked := true;
      exit;
    exception when lock_not_available then
      perform pg_sleep(wait_ms / 1000.0);
    end;
  end loop;
  if not is_locked then
    raise lock_not_available using
      message = 'Cannot migrate "golden"."oncekey_records" while an open transaction uses it. Try again';
  end if;
  perform set_config('lock_timeout', usual_timeout, true);
end;

-- A constant default changes only the catalog, however large the table is.
alter table "golden"."oncekey_records"
  add column if not exists marks text not null default '',
  add column if not exists progress text not null default '',
  add column if not exists labels text not null default '';

-- Default privileges may have given the table to everyone, or to a data API.
revoke all on "golden"."oncekey_records" from public cascade;
declare
  api_role name;
begin
  for api_role in
    select rolname from pg_roles
    where rolname in ('anon', 'anonymous', 'authenticated')
      and oid <> (select relowner from pg_class where oid = '"golden"."oncekey_records"'::regclass)
  loop
    execute format('revoke all on "golden"."oncekey_records" from %I cascade', api_role);
  end loop;
end;

-- Applies a batch, and answers for exactly those calls that it did not apply. They are numbered
-- from 1, the inserts first.
create or replace function "golden"."oncekey_records_swap_many_v2"(inserts jsonb, updates jsonb) returns text language plpgsql
set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan
set lock_timeout = '250ms' as $body$
declare
  now timestamptz := clock_timestamp();
  inserted_ids bytea[] := '{}';
  updated_numbers bigint[] := '{}';
  answers text;
  expired bytea[];
begin
  if inserts <> '[]' then
    -- Only the first call for each id. In order, and before the updates, so that two batches cannot
    -- wait for each other.
    with written as (
    insert into "golden"."oncekey_records" (
      created_at, lease_ends_at, expires_at, attempt, id, state, fingerprint, owner, result, marks,
      progress, labels
    )
    select now, now + request.lease_ms * interval '1 ms',
      now + (request.lease_ms + request.retention_ms) * interval '1 ms',
      attempt, decode(id, 'hex'), state, fingerprint, owner, result, marks,
      coalesce(progress, ''), coalesce(labels, '')
    from (
      select distinct on (id collate "C") * from (
      select number, call->>0 as id,
        call->>1 as state,
        call->>2 as fingerprint,
        call->>3 as owner,
        (call->>4)::int as attempt,
        call->>5 as result,
        call->>6 as marks,
        call->>7 as progress,
        call->>8 as labels,
        (call->>9)::float8 as lease_ms,
        (call->>10)::float8 as retention_ms,
        call->>11 as expected_state,
        call->>12 as expected_owner,
        (call->>13)::int as expected_attempt,
        call->>14 as expected_marks,
        (call->>15)::bool as expected_lapsed,
        (call->>16)::int as expected_progress_length
      from jsonb_array_elements(inserts) with ordinality as sent(call, number)
    ) request
      where (select true from "golden"."oncekey_records" where id = decode(request.id, 'hex')) is null
      order by id collate "C", number
    ) request
    on conflict (id) do nothing
    returning id
    )
    select coalesce(array_agg(id), '{}') into inserted_ids from written;
  end if;

  if updates <> '[]' then
    -- Of two calls for one row, Postgres applies one and returns that one's number.
    with written as (
    update "golden"."oncekey_records" stored
    set lease_ends_at = now + request.lease_ms * interval '1 ms',
      expires_at = now + (request.lease_ms + request.retention_ms) * interval '1 ms',
      attempt = request.attempt, state = request.state, fingerprint = request.fingerprint,
      owner = request.owner, result = request.result, marks = request.marks,
      labels = coalesce(request.labels, stored.labels),
      progress = case
        when request.progress is null then stored.progress
        when expected_progress_length is null then request.progress
        else stored.progress || request.progress
      end
    from (
      select number, call->>0 as id,
        call->>1 as state,
        call->>2 as fingerprint,
        call->>3 as owner,
        (call->>4)::int as attempt,
        call->>5 as result,
        call->>6 as marks,
        call->>7 as progress,
        call->>8 as labels,
        (call->>9)::float8 as lease_ms,
        (call->>10)::float8 as retention_ms,
        call->>11 as expected_state,
        call->>12 as expected_owner,
        (call->>13)::int as expected_attempt,
        call->>14 as expected_marks,
        (call->>15)::bool as expected_lapsed,
        (call->>16)::int as expected_progress_length
      from jsonb_array_elements(updates) with ordinality as sent(call, number)
    ) request, lateral (
      select ctid from "golden"."oncekey_records"
      where id = decode(request.id, 'hex') and (
        state = expected_state and owner = expected_owner and attempt = expected_attempt
        and marks = expected_marks and expires_at > now
        and (lease_ends_at <= now or not expected_lapsed)
        and (octet_length(progress) = expected_progress_length or expected_progress_length is null)
      ) is true -- Written so that the index on the expiry is of no use to the planner.
      for no key update skip locked
    ) expected
    where stored.ctid = expected.ctid
    returning request.number
    )
    select coalesce(array_agg(number), '{}') into updated_numbers from written;
  end if;

  if cardinality(inserted_ids) = jsonb_array_length(inserts)
    and cardinality(updated_numbers) = jsonb_array_length(updates)
  then
    return '[]';
  end if;
  select json_agg(case when stored.expires_at > now then json_build_array(
      request.number, stored.state, stored.fingerprint, stored.owner, stored.attempt, stored.marks,
      stored.labels,
      -- Only an owner's transaction takes a lock that keeps out a key share.
      case when stored.state = 'running' and (stored.is_lapsed or stored.owner = request.owner)
        then not exists (select from "golden"."oncekey_records" where id = stored.id for key share skip locked)
        else false
      end,
      case when stored.is_lapsed then extract(epoch from now - stored.lease_ends_at) * 1000 end,
      octet_length(stored.progress),
      case when stored.bytes <= 32768
        then json_build_array(stored.result, stored.progress)
        else json_build_object('version', stored.version, 'bytes', stored.bytes)
      end
    ) else json_build_array(request.number) end),
    array_agg(stored.id) filter (where stored.expires_at <= now)
  into answers, expired
  from (
    select number, id, owner from (
      select number, id, owner,
        row_number() over (partition by id collate "C" order by number) as place_for_id
      from (
      select number, call->>0 as id,
        call->>1 as state,
        call->>2 as fingerprint,
        call->>3 as owner,
        (call->>4)::int as attempt,
        call->>5 as result,
        call->>6 as marks,
        call->>7 as progress,
        call->>8 as labels,
        (call->>9)::float8 as lease_ms,
        (call->>10)::float8 as retention_ms,
        call->>11 as expected_state,
        call->>12 as expected_owner,
        (call->>13)::int as expected_attempt,
        call->>14 as expected_marks,
        (call->>15)::bool as expected_lapsed,
        (call->>16)::int as expected_progress_length
      from jsonb_array_elements(inserts) with ordinality as sent(call, number)
    ) request
    ) request
    where place_for_id > 1 or decode(id, 'hex') <> all (inserted_ids)
    union all
    select jsonb_array_length(inserts) + number, id, owner from (
      select number, call->>0 as id,
        call->>1 as state,
        call->>2 as fingerprint,
        call->>3 as owner,
        (call->>4)::int as attempt,
        call->>5 as result,
        call->>6 as marks,
        call->>7 as progress,
        call->>8 as labels,
        (call->>9)::float8 as lease_ms,
        (call->>10)::float8 as retention_ms,
        call->>11 as expected_state,
        call->>12 as expected_owner,
        (call->>13)::int as expected_attempt,
        call->>14 as expected_marks,
        (call->>15)::bool as expected_lapsed,
        (call->>16)::int as expected_progress_length
      from jsonb_array_elements(updates) with ordinality as sent(call, number)
    ) request
    where number <> all (updated_numbers)
  ) request left join lateral (
    select *, xmin::text as version, state = 'running' and lease_ends_at <= now as is_lapsed,
      octet_length(result) + octet_length(progress) as bytes
    from "golden"."oncekey_records" where id = decode(request.id, 'hex') limit 1
  ) stored on true;

  if expired is not null then
    -- Out of the way of the insert that will follow.
    delete from "golden"."oncekey_records" where ctid = any (array(
      select ctid from "golden"."oncekey_records" where id = any (expired) and (expires_at <= now) is true
      for update skip locked
    ));
  end if;
  return answers;
end
$body$;

-- Does the same for a lone call, whose fields are the arguments. It has no JSON to take apart.
create or replace function "golden"."oncekey_records_swap_one_v2"(given_id text, given_state text, given_fingerprint text, given_owner text, given_attempt int, given_result text, given_marks text, given_progress text, given_labels text, given_lease_ms float8, given_retention_ms float8, given_expected_state text, given_expected_owner text, given_expected_attempt int, given_expected_marks text, given_expected_lapsed bool, given_expected_progress_length int) returns text language plpgsql
set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan
set lock_timeout = '250ms' as $body$
declare
  now timestamptz := clock_timestamp();
  answers text;
  expired bytea[];
begin
  if given_expected_state is not null then
    update "golden"."oncekey_records" stored
    set lease_ends_at = now + request.lease_ms * interval '1 ms',
      expires_at = now + (request.lease_ms + request.retention_ms) * interval '1 ms',
      attempt = request.attempt, state = request.state, fingerprint = request.fingerprint,
      owner = request.owner, result = request.result, marks = request.marks,
      labels = coalesce(request.labels, stored.labels),
      progress = case
        when request.progress is null then stored.progress
        when expected_progress_length is null then request.progress
        else stored.progress || request.progress
      end
    from (select 1 as number, given_id as id, given_state as state, given_fingerprint as fingerprint, given_owner as owner, given_attempt as attempt, given_result as result, given_marks as marks, given_progress as progress, given_labels as labels, given_lease_ms as lease_ms, given_retention_ms as retention_ms, given_expected_state as expected_state, given_expected_owner as expected_owner, given_expected_attempt as expected_attempt, given_expected_marks as expected_marks, given_expected_lapsed as expected_lapsed, given_expected_progress_length as expected_progress_length) request, lateral (
      select ctid from "golden"."oncekey_records"
      where id = decode(request.id, 'hex') and (
        state = expected_state and owner = expected_owner and attempt = expected_attempt
        and marks = expected_marks and expires_at > now
        and (lease_ends_at <= now or not expected_lapsed)
        and (octet_length(progress) = expected_progress_length or expected_progress_length is null)
      ) is true -- Written so that the index on the expiry is of no use to the planner.
      for no key update skip locked
    ) expected
    where stored.ctid = expected.ctid;
  else
    insert into "golden"."oncekey_records" (
      created_at, lease_ends_at, expires_at, attempt, id, state, fingerprint, owner, result, marks,
      progress, labels
    )
    select now, now + request.lease_ms * interval '1 ms',
      now + (request.lease_ms + request.retention_ms) * interval '1 ms',
      attempt, decode(id, 'hex'), state, fingerprint, owner, result, marks,
      coalesce(progress, ''), coalesce(labels, '')
    from (select 1 as number, given_id as id, given_state as state, given_fingerprint as fingerprint, given_owner as owner, given_attempt as attempt, given_result as result, given_marks as marks, given_progress as progress, given_labels as labels, given_lease_ms as lease_ms, given_retention_ms as retention_ms, given_expected_state as expected_state, given_expected_owner as expected_owner, given_expected_attempt as expected_attempt, given_expected_marks as expected_marks, given_expected_lapsed as expected_lapsed, given_expected_progress_length as expected_progress_length) request where (select true from "golden"."oncekey_records" where id = decode(request.id, 'hex')) is null
    on conflict (id) do nothing;
  end if;
  if found then return '[]'; end if;
  select json_agg(case when stored.expires_at > now then json_build_array(
      request.number, stored.state, stored.fingerprint, stored.owner, stored.attempt, stored.marks,
      stored.labels,
      -- Only an owner's transaction takes a lock that keeps out a key share.
      case when stored.state = 'running' and (stored.is_lapsed or stored.owner = request.owner)
        then not exists (select from "golden"."oncekey_records" where id = stored.id for key share skip locked)
        else false
      end,
      case when stored.is_lapsed then extract(epoch from now - stored.lease_ends_at) * 1000 end,
      octet_length(stored.progress),
      case when stored.bytes <= 32768
        then json_build_array(stored.result, stored.progress)
        else json_build_object('version', stored.version, 'bytes', stored.bytes)
      end
    ) else json_build_array(request.number) end),
    array_agg(stored.id) filter (where stored.expires_at <= now)
  into answers, expired
  from (select 1 as number, given_id as id, given_state as state, given_fingerprint as fingerprint, given_owner as owner, given_attempt as attempt, given_result as result, given_marks as marks, given_progress as progress, given_labels as labels, given_lease_ms as lease_ms, given_retention_ms as retention_ms, given_expected_state as expected_state, given_expected_owner as expected_owner, given_expected_attempt as expected_attempt, given_expected_marks as expected_marks, given_expected_lapsed as expected_lapsed, given_expected_progress_length as expected_progress_length) request left join lateral (
    select *, xmin::text as version, state = 'running' and lease_ends_at <= now as is_lapsed,
      octet_length(result) + octet_length(progress) as bytes
    from "golden"."oncekey_records" where id = decode(request.id, 'hex') limit 1
  ) stored on true;

  if expired is not null then
    -- Out of the way of the insert that will follow.
    delete from "golden"."oncekey_records" where ctid = any (array(
      select ctid from "golden"."oncekey_records" where id = any (expired) and (expires_at <= now) is true
      for update skip locked
    ));
  end if;
  return answers;
end
$body$;

-- Locks and renews a running record. Returns the transaction's id, a space and, if wanted, the
-- progress. Does nothing and returns null if the transaction holds a step's entries.
create or replace function "golden"."oncekey_records_lock_v2"(
  key bytea, token text, new_marks text, bound_marks text, lease_ms float8, retention_ms float8,
  wants_progress boolean
) returns text language plpgsql set lock_timeout = '2s' as $body$
declare
  now timestamptz := clock_timestamp();
  idle interval := nullif(current_setting('idle_in_transaction_session_timeout'), '0');
  rewritten record;
begin
  if current_setting('oncekey.holds_step', true) = 'on' then return null; end if;
  -- An upsert takes no predicate lock, which would make SERIALIZABLE transactions on other keys
  -- fail. Setting the id takes the strongest row lock, which is how others know this one.
  insert into "golden"."oncekey_records" as stored
    (created_at, lease_ends_at, expires_at, attempt, id, state, fingerprint, owner, result)
  values (now, now, now, 0, key, 'free', '', token, '')
  on conflict (id) do update
  set id = key, lease_ends_at = now + lease_ms * interval '1 ms',
    expires_at = now + (lease_ms + retention_ms) * interval '1 ms',
    marks = case when stored.marks ~ '^[0-9]*b' then bound_marks else new_marks end
      || case when stored.marks ~ '^[0-9]*b?e' then 'e' else '' end
  where stored.state = 'running' and stored.owner = token and stored.expires_at > now
  returning stored.* into rewritten;
  -- A free row is the one that was just inserted, where the record was gone.
  if not found or rewritten.state = 'free' then
    raise exception 'oncekey: the lease is lost' using errcode = 'YK001';
  end if;
  -- A transaction that is idle for a whole lease is a dead owner's.
  perform set_config('idle_in_transaction_session_timeout',
    least(lease_ms, extract(epoch from idle) * 1000, 2147483647)::int::text, true);
  return concat(pg_current_xact_id(), ' ', case when wants_progress then rewritten.progress end);
end
$body$;

-- Finishes the locked record, or appends a step's entries to its progress.
create or replace function "golden"."oncekey_records_write_v2"(
  key bytea, token text, locked_in text, new_state text, new_result text, new_marks text,
  entries text, keeps_progress boolean, lease_ms float8, retention_ms float8
) returns void language plpgsql set lock_timeout = '2s' as $body$
declare
  now timestamptz := clock_timestamp();
  rewritten record;
begin
  -- A driver may go on with a new connection, where this would commit without the work's writes.
  if pg_current_xact_id()::text <> locked_in then
    raise exception 'oncekey: the transaction that locked the record has ended'
      using errcode = 'YK002';
  end if;
  -- An upsert takes no predicate lock, which would make SERIALIZABLE transactions on other keys
  -- fail. Setting the id takes the strongest row lock, which is how others know this one.
  insert into "golden"."oncekey_records" as stored
    (created_at, lease_ends_at, expires_at, attempt, id, state, fingerprint, owner, result)
  values (now, now, now, 0, key, 'free', '', token, '')
  on conflict (id) do update
  set id = key, lease_ends_at = now + lease_ms * interval '1 ms',
    expires_at = now + (lease_ms + retention_ms) * interval '1 ms',
    state = new_state, marks = new_marks || case when stored.marks ~ '^[0-9]*b?e' then 'e' else '' end,
    result = case when stored.marks ~ '^[0-9]*b?e' then '' else new_result end,
    progress = case
      when not keeps_progress or (new_state = 'finished' and stored.marks ~ '^[0-9]*b?e') then ''
      else stored.progress || entries
    end
  where stored.state = 'running' and stored.owner = token and stored.expires_at > now
  returning stored.* into rewritten;
  -- A free row is the one that was just inserted, where the record was gone.
  if not found or rewritten.state = 'free' then
    raise exception 'oncekey: the lease is lost' using errcode = 'YK001';
  end if;
  if new_state = 'running' then perform set_config('oncekey.holds_step', 'on', true); end if;
end
$body$;

-- The functions run with their caller's rights, so the rights on the table alone decide.
grant execute on function "golden"."oncekey_records_swap_many_v2", "golden"."oncekey_records_swap_one_v2", "golden"."oncekey_records_lock_v2", "golden"."oncekey_records_write_v2" to public;

-- Serves a process of release 0.1, which must neither take nor judge a record of version 2. To that
-- process, such a record is running with the same payload under another owner.
create or replace function "golden"."oncekey_records_swap_v1"(inserts jsonb, updates jsonb) returns setof text
language plpgsql set enable_seqscan = off as $body$
declare
  version_1_marks constant text := '^(-|$)';
  request record;
  stored "golden"."oncekey_records";
  is_lapsed boolean;
begin
  for request in
    select n as number, i as id, s as state, f as fingerprint, o as owner, a as attempt,
      r as result, l as lease_ms, k as retention_ms, string_to_array(e, ' ') as expected,
      x as expected_lapsed
    from jsonb_to_recordset(inserts || updates) as sent(
      n int, i text, s text, f text, o text, a int, r text, l float8, k float8, e text, x bool
    )
    order by e is not null, i collate "C"
  loop
    -- A notice is no obstacle, and the write cancels it. Other marks fail the comparison.
    continue when "golden"."oncekey_records_swap_one_v2"(
      request.id, request.state, request.fingerprint, request.owner, request.attempt,
      request.result, '', null, null, request.lease_ms, request.retention_ms,
      request.expected[1], request.expected[2], request.expected[3]::int, coalesce((
        select marks from "golden"."oncekey_records" where id = decode(request.id, 'hex') and marks ~ version_1_marks
      ), ''), request.expected_lapsed, null
    ) = '[]';

    select * into stored from "golden"."oncekey_records" where id = decode(request.id, 'hex');
    if not found or stored.expires_at <= clock_timestamp() then
      return next json_build_array(json_build_array(request.number));
    elsif stored.marks !~ version_1_marks then
      return next json_build_array(json_build_array(
        request.number, 'running', request.fingerprint, '', stored.attempt, false, ''
      ));
    else
      is_lapsed := stored.state = 'running' and stored.lease_ends_at <= clock_timestamp()
        and exists (select from "golden"."oncekey_records" where id = stored.id for key share skip locked);
      return next json_build_array(json_build_array(
        request.number, stored.state, stored.fingerprint, stored.owner, stored.attempt, is_lapsed,
        stored.result
      ));
    end if;
  end loop;
end
$body$;

-- Serves a transaction of release 0.1. Its record stays in version 1, and loses any notice.
create or replace function "golden"."oncekey_records_hold_v1"(
  key bytea, token text, new_state text, new_result text, lease_ms float8, retention_ms float8
) returns void language plpgsql as $body$
begin
  if new_state = 'running' then
    perform "golden"."oncekey_records_lock_v2"(key, token, '', '', lease_ms, retention_ms, false);
  else
    perform "golden"."oncekey_records_write_v2"(
      key, token, pg_current_xact_id()::text, new_state, new_result, '', '', false, 0, retention_ms
    );
  end if;
end
$body$;
end if;
end $migrate$;
