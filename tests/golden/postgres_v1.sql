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

-- Applies a batch of compare-and-swaps, and answers for those that it did not apply.
create or replace function "golden"."oncekey_records_swap_v1"(calls json) returns setof text language plpgsql
set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan
set lock_timeout = '250ms' as $body$
declare
  now timestamptz := clock_timestamp();
begin
  return query
  with call as materialized (
    select c.*, k.id, r.ctid as place, r.xmin as version, r.expires_at > now as live,
      r.created_at, r.state, r.fingerprint, r.owner, r.attempt, r.result,
      r.state = 'running' and r.lease_ends_at <= now as lapsed,
      now + c.l * interval '1 ms' as lease_ends_at,
      now + (c.l + c.k) * interval '1 ms' as expires_at
    -- Number, id; the draft's state, fingerprint, owner, attempt, result, lease and time kept;
    -- the expected "state owner attempt", and whether its lease must have lapsed.
    from json_to_recordset(calls) as c(
      n int, i text, s text, f text, o text, a int, r text, l float8, k float8, e text, x bool
    )
    cross join lateral (select decode(c.i, 'hex') as id) k
    left join lateral (select t.ctid, t.xmin, t.* from "golden"."oncekey_records" t where t.id = k.id limit 1) r on true
  ), inserted as (
    -- Only where no row was seen, as a conflict would wait for an application's open transaction.
    -- In order, so that two batches cannot wait for each other.
    insert into "golden"."oncekey_records"
      (created_at, lease_ends_at, expires_at, attempt, id, state, fingerprint, owner, result)
    select now, lease_ends_at, expires_at, a, id, s, f, o, r
    from call where e is null and place is null order by id
    on conflict (id) do nothing
    returning id, owner, state
  ), updated as (
    update "golden"."oncekey_records" t
    set created_at = case when c.live then c.created_at else now end,
      lease_ends_at = c.lease_ends_at, expires_at = c.expires_at,
      attempt = c.a, state = c.s, fingerprint = c.f, owner = c.o, result = c.r
    from call c
    -- Skips a row that is locked, or that has changed since it was compared.
    cross join lateral (
      select t.ctid from "golden"."oncekey_records" t where t.ctid = c.place and t.xmin = c.version
      for no key update skip locked
    ) unchanged
    where t.ctid = unchanged.ctid and case
      when c.e is null then not c.live
      else c.live and c.e = c.state || ' ' || c.owner || ' ' || c.attempt and (c.lapsed or not c.x)
    end
    returning c.n
  )
  select json_agg(case when not coalesce(live, false) then json_build_array(n) else json_build_array(
    n, state, fingerprint, owner, attempt,
    -- A row that its owner's transaction holds counts as leased: renewals cannot reach it.
    lapsed and exists (select from "golden"."oncekey_records" t where t.id = c.id for key share skip locked),
    result
  ) end)::text
  from call c
  where n not in (select n from updated)
    and (e is not null or (id, o, s) not in (select id, owner, state from inserted))
  -- Small answers share a row. A large one has its own, so that no row outgrows a driver.
  group by case when octet_length(result) > 16384 then n end;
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
end $migrate$;
