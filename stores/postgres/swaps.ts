// Sends swaps to the functions of migrations/004_swap_functions.ts, and decodes their results.

import { isExpected } from "../rows.ts";
import type { Query } from "../sql/connection.ts";
import {
  compareIds,
  getJournalToSend,
  type Swap,
  type SwapResult,
  toSingleCall,
} from "../sql/swap.ts";
import { readFlags } from "../state_machine.ts";
import type { StoredRecord } from "../types.ts";
import type { Names } from "./names.ts";
import { queryColumn } from "./statements.ts";

/** The number of fields that `encodeSwap` appends. */
const FIELD_COUNT = 18;
/** ASCII's unit separator. A batch whose text contains it gets a random one, so nothing is escaped. */
const DEFAULT_SEPARATOR = "\x1f";

/** The record that a swap found if it wrote nothing. A replay omits the optional fields. */
type SwapRow = [
  /** The index of the swap's first field in its batch. */
  base: string,
  state: StoredRecord["state"],
  fingerprint: string,
  owner: string,
  attempt: string,
  marks: string,
  labels: string,
  /** The result and the journal are `null` if they are large. */
  result: string | null,
  journal: string | null,
  /** The time since the lease expired, or `null` if it has not. */
  expiredForMs?: string | null,
  /** Whether the owner's transaction has locked the row. Tested for the owner or an expired lease. */
  isLockedByOwner?: `${boolean}` | null,
  journalLength?: string,
  /** The size of the result and the journal. */
  bytes?: string,
  version?: string,
];

/** Postgres aggregates no rows to `null`. */
type BatchResult = [
  replays: SwapRow[] | null,
  records: SwapRow[] | null,
  missingBases: number[] | null,
];

/** Implements `Queries.swap`. */
export function createSwapSender(
  { qualify }: Names,
): (query: Query, swaps: Swap[]) => Promise<SwapResult[]> {
  // Every parameter is text, or a driver would encode it as the type that the server infers.
  const claimSql = `select ${qualify("_claim_v3")}(decode($1, 'hex'), $2, $3, $4, $5,
    $6::text::float8 * interval '1 ms', $7::text::float8 * interval '1 ms')`;
  const completeSql = `select ${qualify("_complete_v3")}(decode($1, 'hex'), $2, $3, $4, $5, $6,
    $7::text::int, $8::text::float8 * interval '1 ms')`;
  const batchSql = `select ${qualify("_swap_many_v3")}($1, $2, $3::text::int)`;

  return async (query, swaps) => {
    const call = toSingleCall(swaps);
    if (call) {
      const text = call.routine === "claim" ? claimSql : completeSql;
      const [json] = await queryColumn(query, text, ...call.params);
      if (json === "") return ["written"];
      if (json) return [decodeSwapRow(JSON.parse(json), swaps[0]!)];
    }

    const inserts: number[] = [];
    const updates: number[] = [];
    swaps.forEach(({ expected }, index) => (expected ? updates : inserts).push(index));
    inserts.sort((a, b) => compareIds(swaps[a]!, swaps[b]!));
    const indexes = inserts.concat(updates);
    const fields: string[] = [];
    for (const index of indexes) encodeSwap(swaps[index]!, fields);
    const isSeparatorInUse = fields.some((field) => field.includes(DEFAULT_SEPARATOR));
    // "<" occurs only at the start, so a match cannot begin in the field before the separator.
    const separator = isSeparatorInUse ? `<${crypto.randomUUID()}` : DEFAULT_SEPARATOR;
    const calls = fields.join(separator);
    const [json] = await queryColumn(query, batchSql, calls, separator, `${inserts.length}`);

    const [replays, records, missingBases]: BatchResult = JSON.parse(json!);
    const results: SwapResult[] = swaps.map(() => "written");
    for (const row of (replays ?? []).concat(records ?? [])) {
      const index = indexes[Number(row[0]) / FIELD_COUNT]!;
      results[index] = decodeSwapRow(row, swaps[index]!);
    }
    for (const base of missingBases ?? []) results[indexes[base / FIELD_COUNT]!] = undefined;
    return results;
  };
}

/** Appends the fields of `swap`, which the SQL numbers from 1. The last two may be empty, to match any. */
function encodeSwap(swap: Swap, fields: string[]): void {
  const { id, expected, draft } = swap;
  const { state, fingerprint, owner, attempt, result, marks, labels, leaseMs, retentionMs } = draft;
  const journal = getJournalToSend(swap);
  const keptColumns = (journal === undefined ? "p" : "") + (labels === undefined ? "l" : "");
  // deno-fmt-ignore
  fields.push(
    /*  1 */ id, state, fingerprint, owner, `${attempt}`,
    /*  6 */ result, marks ?? "", journal ?? "", labels ?? "",
    /* 10 */ `${leaseMs}`, `${retentionMs}`, keptColumns,
    /* 13 */ expected?.state ?? "", expected?.owner ?? "", `${expected?.attempt ?? ""}`,
    /* 16 */ expected?.marks ?? "", expected?.lapsed ? "lapsed" : "",
    /* 18 */ `${expected?.progress?.length ?? ""}`,
  );
}

function decodeSwapRow(row: SwapRow, swap: Swap): SwapResult {
  // deno-fmt-ignore
  const [
    , state, fingerprint, owner, attempt, marks, labels, result, journal, expiredForMs,
    isLockedByOwner, journalLength, bytes, version,
  ] = row;
  // Renewals cannot write a row that the owner's transaction has locked, so that lock is the lease.
  const hasOwnerLock = isLockedByOwner === "true";
  const lapsed = Boolean(expiredForMs) && !hasOwnerLock;
  // deno-fmt-ignore
  const record = {
    state, fingerprint, owner, attempt: Number(attempt), lapsed,
    lapsedForMs: lapsed ? Number(expiredForMs) : 0, marks, labels, result: result ?? "",
    progress: journal ?? "",
  };
  const { expected } = swap;
  const wasSkippedByRowLock = expected &&
    isExpected(record, { ...expected, progress: undefined }) &&
    (expected.progress === undefined || expected.progress.length === Number(journalLength));
  // The row lock of the owner's transaction substitutes for a renewal.
  if (wasSkippedByRowLock) return hasOwnerLock && isRenewal(swap) ? "written" : "locked";
  const omitted = result === null ? { version: version!, bytes: Number(bytes) } : undefined;
  return { record, omitted };
}

/** Whether the swap only extends its owner's lease. */
function isRenewal({ id, expected, draft }: Swap): boolean {
  return expected?.state === "running" && draft.state === "running" &&
    draft.owner === expected.owner && draft.progress === undefined &&
    readFlags(id, draft).graceToken === undefined;
}
