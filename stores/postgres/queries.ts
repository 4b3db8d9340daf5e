// The statements of the Postgres store. swaps.ts has the compare-and-swap.

import { PAGE_BYTES, PAGE_RECORDS, RESULT_START_LENGTH } from "../rows.ts";
import type { Connections } from "../sql/dedicated_connections.ts";
import type { Queries } from "../sql/store.ts";
import { migrate } from "./migrations/mod.ts";
import type { Names } from "./names.ts";
import { isRowError, queryColumn } from "./statements.ts";
import { createSwapSender } from "./swaps.ts";

/** A row's expiry. migrations/003_add_purge_hint.ts describes the two columns. */
const EXPIRY = "coalesce(expires_at, purge_after)";
/** The first condition is implied by the second, and selects the index. */
const IS_EXPIRED = `purge_after <= now() and ${EXPIRY} <= now()`;

export function createQueries(connections: Connections, names: Names): Queries {
  const { large } = connections;
  const { table } = names;
  return {
    migrate: () => migrate(connections, names),
    swap: createSwapSender(names),
    isRowError,

    async readRecords(ids) {
      const rows = await queryColumn(large, buildReadSql(table), JSON.stringify(ids));
      return rows.map((json) => json ? JSON.parse(json) : undefined);
    },

    async readPage(afterId) {
      const [json] = await queryColumn(large, buildPageSql(table), afterId);
      const [lastId, records] = JSON.parse(json!);
      return { records: records ?? [], lastId: lastId ?? undefined };
    },

    async purge(limit) {
      const text = `with purged as (
        delete from ${table} where ${EXPIRY} <= now() and ctid = any (array(
          select ctid from ${table} where ${IS_EXPIRED}
          order by purge_after limit $1::text::int for update skip locked
        )) returning 1
      ) select count(*)::text from purged`;
      const [purgedCount] = await queryColumn(large, text, String(limit));
      return Number(purgedCount);
    },

    listExpiredIds(limit) {
      const text = `select encode(id, 'hex') from ${table} where ${IS_EXPIRED}
        order by purge_after limit $1::text::int`;
      return queryColumn(large, text, String(limit));
    },
  };
}

/** Selects `columns` and the other fields of an `InspectedRecord` from `source`, aliased as `stored`. */
function buildRecordSql(table: string, columns: string, source: string): string {
  return `select *,
    case when lapsed then date_part('epoch', now()) * 1000 - "leaseEndsAt" else 0 end as "lapsedForMs"
  from (
    select ${columns}, state, fingerprint, owner, attempt, marks, progress, labels,
      -- A row that its owner's transaction has locked counts as leased.
      case when state = 'running' and lease_ends_at <= now()
        then (select true from ${table} where id = stored.id for key share skip locked) is true
        else false
      end as lapsed,
      date_part('epoch', created_at) * 1000 as "createdAt",
      date_part('epoch', lease_ends_at) * 1000 as "leaseEndsAt",
      date_part('epoch', ${EXPIRY}) * 1000 as "expiresAt"
    from ${source}
  ) found`;
}

/** Takes a JSON array of ids, and returns a row for each: its record as JSON, or null. */
function buildReadSql(table: string): string {
  const source = `${table} stored where id = decode(hex_id, 'hex') and ${EXPIRY} > now() limit 1`;
  return `select (
    select row_to_json(record)::text from (${buildRecordSql(table, "result", source)}) record
  ) from jsonb_array_elements_text($1::text::jsonb) with ordinality as request(hex_id, number)
  order by number`;
}

/**
 * Takes an id, and returns the last id and the records of the page after it. Expired rows count towards
 * the page's size, so that a backlog of them does not make one statement slow.
 */
function buildPageSql(table: string): string {
  const columns = `encode(id, 'hex') as id, substr(result, 1, ${RESULT_START_LENGTH}) as result`;
  const source = `(
    select *, sum(octet_length(progress) + octet_length(labels))
      over (order by id rows between unbounded preceding and 1 preceding) as bytes_before
    from (select * from ${table} where id > decode($1, 'hex') order by id limit ${PAGE_RECORDS}) next
  ) stored where coalesce(bytes_before, 0) < ${PAGE_BYTES} offset 0`;
  return `select json_build_array(
    max(id collate "C"), json_agg(record) filter (where "expiresAt" > date_part('epoch', now()) * 1000)
  )::text from (${buildRecordSql(table, columns, source)}) record`;
}
