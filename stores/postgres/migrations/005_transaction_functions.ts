// The writes that an owner makes to its record inside the application's transaction. ../transaction.ts names
// the SQLSTATEs that they raise, and formats/flags.ts describes the flags in the column `marks`.

import type { Names } from "../names.ts";

export const createTransactionFunctions = ({ table, qualify }: Names): string => `
drop function if exists
  ${qualify("_hold_v1")}, ${qualify("_lock_v2")}, ${qualify("_write_v2")};

-- Locks and renews a running record. Returns the transaction id, a space and, if wants_progress, the
-- journal. Returns null, and does nothing, if the transaction has already stored a step.
create or replace function ${qualify("_lock_v3")}(
  key bytea, token text, new_marks text, bound_marks text, lease_ms float8, retention_ms float8,
  wants_progress boolean
) returns text language plpgsql set lock_timeout = '2s' as $body$
declare
  now timestamptz := clock_timestamp();
  idle_timeout interval := nullif(current_setting('idle_in_transaction_session_timeout'), '0');
  rewritten record;
begin
  if current_setting('oncekey.holds_step', true) = 'on' then return null; end if;
  -- An upsert takes no predicate lock, which would make SERIALIZABLE transactions on other keys
  -- fail. Assigning the id takes the strongest row lock, which the swap functions test for.
  insert into ${table} as stored
    (created_at, lease_ends_at, purge_after, attempt, id, state, fingerprint, owner, result)
  values (now, now, now, 0, key, 'free', '', token, '')
  on conflict (id) do update
  set id = key, lease_ends_at = now + lease_ms * interval '1 ms',
    expires_at = now + (lease_ms + retention_ms) * interval '1 ms',
    purge_after = now + retention_ms * interval '1 ms',
    -- The flags "b" (bound) and "e" (erased) are kept.
    marks = case when stored.marks ~ '^[0-9]*b' then bound_marks else new_marks end
      || case when stored.marks ~ '^[0-9]*b?e' then 'e' else '' end
  where stored.state = 'running' and stored.owner = token
    and coalesce(stored.expires_at, stored.purge_after) > now
  returning stored.* into rewritten;
  -- A free row is the one that was just inserted, because the record was absent.
  if not found or rewritten.state = 'free' then
    raise exception 'oncekey: the lease is lost' using errcode = 'YK001';
  end if;
  -- A transaction that is idle for lease_ms belongs to a dead owner.
  perform set_config('idle_in_transaction_session_timeout',
    least(lease_ms, extract(epoch from idle_timeout) * 1000, 2147483647)::int::text, true);
  return concat(pg_current_xact_id(), ' ', case when wants_progress then rewritten.progress end);
end
$body$;

-- Finishes the locked record, or appends a step's entries to its journal.
create or replace function ${qualify("_write_v3")}(
  key bytea, token text, locked_in text, new_state text, new_result text, new_marks text,
  entries text, keeps_progress boolean, lease_ms float8, retention_ms float8
) returns void language plpgsql set lock_timeout = '2s' as $body$
declare
  now timestamptz := clock_timestamp();
  rewritten record;
begin
  -- A driver may continue on a new connection, where this would commit without the handler's writes.
  if pg_current_xact_id()::text <> locked_in then
    raise exception 'oncekey: the transaction that locked the record has ended'
      using errcode = 'YK002';
  end if;
  insert into ${table} as stored
    (created_at, lease_ends_at, purge_after, attempt, id, state, fingerprint, owner, result)
  values (now, now, now, 0, key, 'free', '', token, '')
  on conflict (id) do update
  set id = key, lease_ends_at = now + lease_ms * interval '1 ms',
    expires_at = now + (lease_ms + retention_ms) * interval '1 ms',
    purge_after = case
      when now + (lease_ms + retention_ms) * interval '1 ms'
        between stored.purge_after and stored.expires_at
      then stored.purge_after else now + retention_ms * interval '1 ms'
    end,
    state = new_state,
    marks = new_marks || case when stored.marks ~ '^[0-9]*b?e' then 'e' else '' end,
    result = case when stored.marks ~ '^[0-9]*b?e' then '' else new_result end,
    -- An erased record still takes a step's entry, which has no value and only proves the commit.
    progress = case
      when not keeps_progress or (new_state = 'finished' and stored.marks ~ '^[0-9]*b?e') then ''
      else stored.progress || entries
    end
  where stored.state = 'running' and stored.owner = token
    and coalesce(stored.expires_at, stored.purge_after) > now
  returning stored.* into rewritten;
  if not found or rewritten.state = 'free' then
    raise exception 'oncekey: the lease is lost' using errcode = 'YK001';
  end if;
  -- Set until the transaction ends, or rolls back to a savepoint from before the step.
  if new_state = 'running' then perform set_config('oncekey.holds_step', 'on', true); end if;
end
$body$;

grant execute on function ${qualify("_lock_v3")}, ${qualify("_write_v3")} to public;`;
