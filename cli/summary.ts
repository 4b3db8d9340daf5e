// Formats the fields of a record for `inspect` and `list`.

import type { RecordSummary } from "../admin/summary.ts";
import type { Labels } from "../formats/labels.ts";

export function summaryToJson(summary: RecordSummary): object {
  const { createdAt, leaseEndsAt, expiresAt, ...fields } = summary;
  // `notice` is defined only in the state `running`.
  const endKey = summary.notice === undefined ? "endedAt" : "leaseEndsAt";
  return {
    ...fields,
    createdAt: formatTime(createdAt),
    [endKey]: formatTime(leaseEndsAt),
    expiresAt: formatTime(expiresAt),
  };
}

export function formatTime(ms: number): string {
  return new Date(ms).toISOString();
}

export function formatLabels(labels: Labels): string {
  return Object.entries(labels).map((pair) => pair.map(quoteText).join("=")).join(" ");
}

export function formatSteps(steps: readonly string[]): string {
  return steps.map(quoteText).join(",");
}

/** Quotes anything but one plain word, so that a value cannot be mistaken for another label. */
function quoteText(text: string): string {
  return /^[\w./:@-]+$/.test(text) ? text : JSON.stringify(text);
}
