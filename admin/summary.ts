// Describes a record to an operator. This needs no encryption key, and only the start of a result.

import { decodeFlags, type Flags } from "../formats/flags.ts";
import { decodeJournal, isFinished } from "../formats/journal.ts";
import { decodeLabels, hasEncryptionFlag, type Labels } from "../formats/labels.ts";
import { hasUnexpectedPlaintext, isEncryptedResult, peekResult } from "../formats/result.ts";
import type { InspectedRecord, StoredRecord } from "../stores/types.ts";

/**
 * The status of an operation.
 *
 * - `response`, `value`: the handler ran, and its result is recorded.
 * - `running`: the owner holds the lease.
 * - `abandoned`: the lease expired without a result. The handler may have had its effect.
 * - `waiting`: the attempt stopped after a step began. A retry resumes it.
 * - `unknown`: the handler threw or timed out. It may have had its effect.
 * - `unavailable`: the handler ran, but its result could not be stored.
 * - `erased`: the data is deleted, and the key stays used.
 * - `free`: the key was released or forgotten. A retry runs the handler.
 * - `corrupt`: this release cannot decode the record.
 */
export type Outcome =
  | "response"
  | "value"
  | "running"
  | "abandoned"
  | "waiting"
  | "unknown"
  | "unavailable"
  | "erased"
  | "free"
  | "corrupt";

// deno-fmt-ignore
export const OUTCOMES: readonly Outcome[] = [
  "response", "value", "running", "abandoned", "waiting", "unknown", "unavailable", "erased", "free",
  "corrupt",
];

/** A record without its result and step values. Times are in milliseconds since 1970. */
export interface RecordSummary {
  /** The record's id. */
  readonly id: string;
  /** The status of the operation. */
  readonly outcome: Outcome;
  /** The HTTP status of a recorded response, unless that is encrypted. */
  readonly status?: number;
  /** For a record in the state `running`: whether a grace period has started. */
  readonly notice?: boolean;
  /** For an unfinished record: whether only its own payload may use the key. */
  readonly bound?: boolean;
  /** Whether the record was erased. A running attempt continues, but stores no more data. */
  readonly erased: boolean;
  /** Whether the record was written with `encryption`. */
  readonly sealed: boolean;
  /** The result of the `labels` option. */
  readonly labels: Labels;
  /** The names of the finished steps. They are deleted when a response or value is recorded. */
  readonly steps: readonly string[];
  /** How many times the lease was acquired. */
  readonly attempt: number;
  /** When the record was first written. */
  readonly createdAt: number;
  /** When the lease expires; for a record that is not running, when it stopped. */
  readonly leaseEndsAt: number;
  /** When the record expires. */
  readonly expiresAt: number;
}

/** The encoded fields of a record. Each is `undefined` if it is malformed. */
interface DecodedFields {
  readonly flags?: Flags;
  readonly labels?: Labels;
  readonly finishedSteps?: string[];
}

export function decodeFields({ marks, labels, progress = "" }: StoredRecord): DecodedFields {
  return {
    flags: decodeFlags(marks),
    labels: tryDecode(() => {
      const decoded = decodeLabels(labels);
      const isValid = Object.values(decoded).every((value) => typeof value === "string");
      return isValid ? decoded : undefined;
    }),
    finishedSteps: tryDecode(() => {
      return decodeJournal(progress).filter(isFinished).map(({ name }) => name);
    }),
  };
}

function tryDecode<T>(decode: () => T): T | undefined {
  try {
    return decode();
  } catch {
    return undefined;
  }
}

export function hasLabels(labels: Labels, filter: Labels): boolean {
  return Object.keys(filter).every((name) => labels[name] === filter[name]);
}

export function summarizeRecord(id: string, record: InspectedRecord): RecordSummary {
  const { state, result, attempt, createdAt, leaseEndsAt, expiresAt } = record;
  const { flags, labels, finishedSteps } = decodeFields(record);
  const { kind, status } = peekResult(result);
  const isEncrypted = isEncryptedResult(result);
  const sealed = isEncrypted || hasEncryptionFlag(record.labels);
  const isTruncated = kind === "response" && !status && !isEncrypted;
  const isValid = flags && labels && finishedSteps && !isTruncated &&
    !hasUnexpectedPlaintext(record);
  return {
    id,
    outcome: isValid ? getOutcome(record, flags, kind) : "corrupt",
    status,
    // `planErasure` also sets the grace token, but an erased record is never taken over.
    notice: state === "running" ? flags?.graceToken !== undefined && !flags.erased : undefined,
    bound: state === "finished" ? undefined : flags?.bound,
    erased: flags?.erased ?? false,
    sealed,
    labels: labels ?? {},
    steps: finishedSteps ?? [],
    attempt,
    createdAt,
    leaseEndsAt,
    expiresAt,
  };
}

function getOutcome(record: StoredRecord, flags: Flags, resultKind?: Outcome): Outcome {
  if (record.state === "running" && !record.lapsed) return "running";
  if (flags.erased) return "erased";
  if (record.state === "running") return "abandoned";
  if (record.state === "free") return record.progress ? "waiting" : "free";
  return resultKind ?? "corrupt";
}
