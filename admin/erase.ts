import type { Labels } from "../formats/labels.ts";
import { PLACEHOLDER_FINGERPRINT } from "../formats/legacy/version1.ts";
import { sleep } from "../internal/clock.ts";
import { checkNoOthers, checkType } from "../internal/validation.ts";
import { isCorrupt, StoreError } from "../stores/errors.ts";
import { planErasure } from "../stores/state_machine.ts";
import type { InspectedRecord, ListedRecord, Store } from "../stores/types.ts";
import { purgeInBatches, throttle } from "./scan.ts";
import { decodeFields, hasLabels } from "./summary.ts";
import { checkId, checkLabelFilter, checkMethod } from "./validation.ts";

/** Options of {@linkcode erase}. Exactly one of `labels` and `id` is required. */
export interface EraseOptions {
  /** Erases the records that have all of these labels. It must have at least one. */
  labels?: Labels;
  /** Erases this record. */
  id?: string;
  /**
   * Counts the matching records, and changes nothing.
   *
   * @default {false}
   */
  dryRun?: boolean;
  /** Called, and awaited, after each batch. Throw from it to stop. */
  onProgress?: (report: EraseReport) => unknown;
}

/** The result of {@linkcode erase}. The erasure is complete only if `failed` is 0. */
export interface EraseReport {
  /** The number of records read. */
  scanned: number;
  /** The number of records erased or, in a dry run, matched. */
  erased: number;
  /** The number of expired records deleted, whatever their labels. */
  purged: number;
  /** The number of records that may still contain matching data, locked expired ones included. */
  failed: number;
  /** The first 100 of the failed records. */
  failures: EraseFailure[];
}

/** A record that {@linkcode erase} could not erase. */
export interface EraseFailure {
  /** The record's id. */
  readonly id: string;
  /** `locked`: an open transaction holds the record, so erase again. `unreadable`: it is corrupt. */
  readonly reason: "locked" | "unreadable";
}

type EraseStatus = "erased" | "skipped" | EraseFailure["reason"];

const MAX_REPORTED_FAILURES = 100;
/** A record whose owner wins this many write races is reported as locked. */
const MAX_WRITES = 20;
const PURGE_BATCH_SIZE = 1000;
/** Longer than the store's own batches and purges usually hold a row lock. */
const LOCK_RETRY_DELAY_MS = 100;

/**
 * Deletes the results, step values and labels of the matching records, and then every expired record.
 * A used key stays used, and is rejected with `response_unavailable`. A running attempt continues, but
 * stores no more data. A key that had no effect only loses its labels.
 *
 * It is throttled as `list` is, and can be interrupted at any time and run again.
 */
export async function erase(store: Store, options: EraseOptions): Promise<EraseReport> {
  const { labels, id, dryRun = false, onProgress = () => {}, ...others } = options ?? {};
  checkNoOthers(others);
  checkType("dryRun", dryRun, "boolean");
  checkType("onProgress", onProgress, "function");
  const filter = labels === undefined ? undefined : checkLabelFilter(labels);
  const isByLabels = Object.keys(filter ?? {}).length > 0;
  if (isByLabels === (id !== undefined)) {
    throw new TypeError('erase() requires either "id", or "labels" with at least one label');
  }
  if (isByLabels) checkMethod(store, "list", "erase");
  checkMethod(store, "amend", "erase");

  const report: EraseReport = { scanned: 0, erased: 0, purged: 0, failed: 0, failures: [] };
  const pages = isByLabels ? store.list!() : readAsPage(store, checkId(id));
  for await (const page of throttle(pages)) {
    await Promise.all(page.map(async (record) => {
      const status = await eraseIfMatching(store, record, filter, dryRun).catch(toFailureReason);
      report.scanned++;
      if (status === "erased") report.erased++;
      else if (status !== "skipped") addFailure(report, { id: record.id, reason: status });
    }));
    await onProgress(structuredClone(report));
  }
  if (dryRun) return report;

  // `list` omits expired records. The purge comes last, because a record may expire during the scan.
  const lockedIds = await purgeAndFindLocked(store, async () => {
    for await (const count of throttle(purgeInBatches(store, PURGE_BATCH_SIZE))) {
      report.purged += count;
      await onProgress(structuredClone(report));
    }
  });
  for (const id of lockedIds) addFailure(report, { id, reason: "locked" });
  return report;
}

async function* readAsPage(store: Store, id: string): AsyncGenerator<ListedRecord[]> {
  const record = await store.inspect(id);
  if (record && record.fingerprint !== PLACEHOLDER_FINGERPRINT) yield [{ ...record, id }];
}

/** The record may change between two writes, so it is read and matched against `filter` each time. */
async function eraseIfMatching(
  store: Store,
  listed: ListedRecord,
  filter: Labels | undefined,
  dryRun: boolean,
): Promise<EraseStatus> {
  const token = crypto.randomUUID();
  let record: InspectedRecord | undefined = listed;
  let isLastWrite = false;
  for (let writeCount = 0; record; writeCount++) {
    const { flags, labels, finishedSteps = [] } = decodeFields(record);
    // A driver may have resent the last write, and returned the failure of the second copy.
    if (isLastWrite && !record.labels && flags?.erased) return "erased";
    if (filter && !labels) return "unreadable";
    const isMatch = !filter || hasLabels(labels!, filter);
    // A store lists a record that it cannot decode without labels, so that may belong to anyone.
    if (!flags) return isMatch || !record.labels ? "unreadable" : "skipped";
    if (!isMatch) return "skipped";
    if (dryRun) return "erased";
    if (writeCount === MAX_WRITES) return "locked";

    const changes = planErasure(record, flags, { finishedSteps, token });
    isLastWrite = changes.labels !== undefined;
    if (await store.amend!(listed.id, record, changes) && isLastWrite) return "erased";
    record = await store.inspect(listed.id);
  }
  return "skipped";
}

function toFailureReason(error: unknown): EraseFailure["reason"] {
  if (error instanceof StoreError && error.code === "locked") return "locked";
  if (isCorrupt(error)) return "unreadable";
  throw error;
}

function addFailure(report: EraseReport, failure: EraseFailure): void {
  report.failed++;
  if (report.failures.length < MAX_REPORTED_FAILURES) report.failures.push(failure);
}

/**
 * Calls `purge`, and returns the ids of up to 1,000 expired records that it skipped as locked. A
 * remaining record may also have expired just now, so only one that survives a second `purge` counts.
 */
async function purgeAndFindLocked(store: Store, purge: () => Promise<void>): Promise<string[]> {
  await purge();
  const candidateIds = new Set(await store.listExpiredIds?.(PURGE_BATCH_SIZE));
  if (candidateIds.size === 0) return [];
  await sleep(LOCK_RETRY_DELAY_MS);
  await purge();
  const remainingIds = await store.listExpiredIds!(PURGE_BATCH_SIZE);
  return remainingIds.filter((id) => candidateIds.has(id));
}
