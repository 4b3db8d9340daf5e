/** A PL/pgSQL block that takes the exclusive lock on `table`, or raises `lock_not_available`. */
export const lockTable = (table: string): string =>
  `declare
    original_timeout text := current_setting('lock_timeout');
    timeout_ms integer;
    is_locked boolean := false;
  begin
    -- Other statements queue behind a request for this lock, so each attempt is short and is followed
    -- by a delay. The last is long enough for Postgres to cancel an autovacuum.
    foreach timeout_ms in array array[50, 250, 1100] loop
      begin
        perform set_config('lock_timeout', timeout_ms::text, true);
        lock table ${table} in access exclusive mode;
        is_locked := true;
        exit;
      exception when lock_not_available then
        perform pg_sleep(timeout_ms / 1000.0);
      end;
    end loop;
    if not is_locked then
      raise lock_not_available using
        message = 'Cannot migrate ${table} while an open transaction uses it. Try again';
    end if;
    perform set_config('lock_timeout', original_timeout, true);
  end;`;
