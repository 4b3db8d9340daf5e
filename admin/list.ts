import type { Labels } from "../formats/labels.ts";
import { PLACEHOLDER_FINGERPRINT } from "../formats/legacy/version1.ts";
import { checkChoice, checkNoOthers, checkType } from "../internal/validation.ts";
import type { Store } from "../stores/types.ts";
import { throttle } from "./scan.ts";
import {
  hasLabels,
  type Outcome,
  OUTCOMES,
  type RecordSummary,
  summarizeRecord,
} from "./summary.ts";
import { checkLabelFilter, checkMethod } from "./validation.ts";

/** Options of {@linkcode list}. */
export interface ListOptions {
  /**
   * Selects the records with this outcome, or with one of these.
   *
   * @default {every outcome}
   */
  outcome?: Outcome | readonly Outcome[];
  /** Selects the records that have all of these labels. */
  labels?: Labels;
  /** Called, and awaited, after the matches of each page have been yielded. */
  onProgress?: (progress: ListProgress) => unknown;
}

/** The progress of {@linkcode list}. */
export interface ListProgress {
  /** The number of records read. */
  readonly scanned: number;
  /** The number of records yielded. */
  readonly matched: number;
}

/**
 * Yields the matching records, in no order. It reads every record in pages, and pauses for 75% of the
 * time. A record that exists throughout is yielded at least once; on Redis, rarely twice.
 */
export function list(store: Store, options: ListOptions = {}): AsyncGenerator<RecordSummary> {
  const { outcome = OUTCOMES, labels = {}, onProgress = () => {}, ...others } = options;
  checkMethod(store, "list", "list");
  checkNoOthers(others);
  checkType("onProgress", onProgress, "function");
  const outcomes = [outcome].flat().map((value) => checkChoice("outcome", value, OUTCOMES));
  const filter = checkLabelFilter(labels);

  // The generator is a separate function so that invalid options throw before the first iteration.
  async function* yieldMatches(): AsyncGenerator<RecordSummary> {
    let scanned = 0;
    let matched = 0;
    for await (const page of throttle(store.list!())) {
      const matches = page
        .filter(({ fingerprint }) => fingerprint !== PLACEHOLDER_FINGERPRINT)
        .map((record) => summarizeRecord(record.id, record))
        .filter(({ outcome, labels }) => outcomes.includes(outcome) && hasLabels(labels, filter));
      yield* matches;
      scanned += page.length;
      matched += matches.length;
      await onProgress({ scanned, matched });
    }
  }
  return yieldMatches();
}
