// A swap as the Postgres and MySQL stores send it, and its result.

import type { Draft, Expected, StoredRecord } from "../types.ts";

/** A result and a journal above this total size are omitted from a swap's result. The SQL has this limit too. */
export const LARGE_BYTES = 32 * 1024;

/** One swap. `bytes` is the size of the result and the journal entries that it sends. */
export interface Swap {
  readonly id: string;
  readonly expected: Expected | undefined;
  readonly draft: Draft;
  readonly bytes: number;
}

/** `"locked"`: a lock prevented the write. `undefined`: the record is absent. */
export type SwapResult = "written" | "locked" | undefined | {
  readonly record: StoredRecord;
  /** Set if the result and the journal were omitted. `version` changes with each write. */
  readonly omitted?: { readonly bytes: number; readonly version: string };
};

/** The arguments of the routine that serves one kind of swap when it is alone in its batch. */
export interface SingleCall {
  readonly routine: "claim" | "complete";
  readonly params: string[];
}

/** Returns `undefined` unless `swaps` is one claim or one completion. */
export function toSingleCall(swaps: Swap[]): SingleCall | undefined {
  if (swaps.length !== 1) return undefined;
  const swap = swaps[0]!;
  const { id, expected, draft } = swap;
  const { fingerprint, owner, marks = "", labels = "", result } = draft;
  const retentionMs = `${Math.ceil(draft.retentionMs)}`;
  if (isClaim(swap)) {
    const leaseMs = `${Math.ceil(draft.leaseMs)}`;
    return {
      routine: "claim",
      params: [id, fingerprint, owner, marks, labels, leaseMs, retentionMs],
    };
  }
  if (!isCompletion(swap)) return undefined;
  const { marks: expectedMarks = "", attempt } = expected!;
  const params = [id, fingerprint, owner, marks, result, expectedMarks, `${attempt}`, retentionMs];
  return { routine: "complete", params };
}

/** Whether `swap` inserts the running record of a first attempt. */
function isClaim({ expected, draft }: Swap): boolean {
  return !expected && draft.state === "running" && draft.attempt === 1 && draft.result === "" &&
    !draft.progress;
}

/** Whether `swap` finishes its owner's running record, keeps the labels and deletes the journal. */
function isCompletion({ expected, draft }: Swap): boolean {
  return expected?.state === "running" && !expected.lapsed && expected.progress === undefined &&
    draft.state === "finished" && draft.owner === expected.owner &&
    draft.attempt === expected.attempt && draft.leaseMs === 0 && draft.progress === "" &&
    draft.labels === undefined;
}

/**
 * The journal text that `swap` sends: the new entries if it expects a journal, and otherwise all of
 * it. `undefined` keeps the stored journal.
 */
export function getJournalToSend({ expected, draft }: Swap): string | undefined {
  if (expected?.progress === undefined) return draft.progress;
  // Appending an empty string would make the server rewrite the journal.
  return draft.progress?.slice(expected.progress.length) || undefined;
}

/** Every batch acquires its locks in this order, so that two batches cannot deadlock. */
export function compareIds(a: Swap, b: Swap): number {
  if (a.id === b.id) return 0;
  return a.id < b.id ? -1 : 1;
}
