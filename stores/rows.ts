// The parts of `swap` and `list` that several stores share.

import type { Draft, Expected, InspectedRecord, StoredRecord } from "./types.ts";

/** The maximum number of records in a page of `list`. */
export const PAGE_RECORDS = 500;
/** A page of `list` ends with the record that exceeds this size. */
export const PAGE_BYTES = 1024 * 1024;
/** `list` truncates each result to this length, which includes its kind and its status. */
export const RESULT_START_LENGTH = 32;

/** A record as it is stored. Whether it or its lease has expired depends on when it is read. */
export type Row = Required<Omit<InspectedRecord, "lapsed" | "lapsedForMs">>;

/** Returns the record that `row` represents at `now`, unless it has expired. */
export function readRow(row: Row | undefined, now: number): Required<InspectedRecord> | undefined {
  if (!row || row.expiresAt <= now) return undefined;
  const lapsed = row.state === "running" && row.leaseEndsAt <= now;
  return { lapsed, lapsedForMs: lapsed ? now - row.leaseEndsAt : 0, ...row };
}

/** Whether `record` satisfies the precondition of a swap. */
export function isExpected(record?: StoredRecord, expected?: Expected): boolean {
  if (!record || !expected) return record === expected;
  if (expected.lapsed && !record.lapsed) return false;
  if (expected.progress !== undefined && expected.progress.length !== record.progress?.length) {
    return false;
  }
  return record.state === expected.state && record.owner === expected.owner &&
    record.attempt === expected.attempt && record.marks === expected.marks;
}

/** Returns the row that results from writing `draft` over `previous` at `now`. */
export function toRow(draft: Draft, previous: Row | undefined, now: number): Row {
  return {
    state: draft.state,
    fingerprint: draft.fingerprint,
    owner: draft.owner,
    attempt: draft.attempt,
    result: draft.result,
    marks: draft.marks ?? "",
    progress: draft.progress ?? previous?.progress ?? "",
    labels: draft.labels ?? previous?.labels ?? "",
    createdAt: previous?.createdAt ?? now,
    leaseEndsAt: now + draft.leaseMs,
    expiresAt: now + draft.leaseMs + draft.retentionMs,
  };
}
