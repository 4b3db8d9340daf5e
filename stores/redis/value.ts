// A record as a Redis string. These are stored formats:
//
//   2:<state>:<owner>:<attempt>:<flags>:<created>:<retention>:<fingerprint>:<L>:<J>:<labels><journal><result>
//   1:<state>:<owner>:<attempt>:<created>:<retention>:<fingerprint>:<result>
//
// The fields before <created> are the head, which a swap compares. <L> and <J> are the lengths of the
// labels and the journal, and are empty for 0.
//
// The key expires <retention> ms after the lease ends, so the TTL determines the lease's end. A plain SET
// cannot read the server's time, so it stores <created> as a negative offset from the expiry, and the
// first script that rewrites the value makes that absolute.
//
// Version 1 is only read, and its first write converts it. It has no flags, except that release 0.2
// stored a grace-period token in place of a running record's result.

import { createCorruptError } from "../errors.ts";
import type { Draft, Expected, InspectedRecord, StoredRecord } from "../types.ts";

const LETTERS = { running: "r", finished: "d", free: "f" } as const;
const STATES: Record<string, StoredRecord["state"]> = { r: "running", d: "finished", f: "free" };

/** The attempt must have the form that `formatHead` produces, or no swap could ever match. */
const HEAD = String.raw`([rdf]):([\w-]*):(0|[1-9]\d{0,14}):([\w-]*):`;
const VERSION_2 = new RegExp(String.raw`^2:${HEAD}(-?\d{1,15}):(\d{1,15}):([\w-]*):(\d*):(\d*):`);
const VERSION_1_RUNNING = /^1:(r:[^:]*:\d+:)(-?\d+:\d+:[^:]*:)(-[\w-]+)?$/;
const VERSION_1_NOT_RUNNING = /^1:([df]:[^:]*:\d+:)(-?\d+:\d+:[^:]*:)/;

/** The fields of the record that substitutes for a corrupt value. */
export const EMPTY_RECORD = { fingerprint: "", owner: "", attempt: 0, lapsed: false, result: "" };

/** Formats the value up to `<created>`. */
export function formatHead({ state, owner, attempt, marks = "" }: Expected): string {
  return `2:${LETTERS[state]}:${owner}:${attempt}:${marks}:`;
}

/** Formats the two fields after `<created>`. */
export function formatTerms({ retentionMs, fingerprint }: Draft): string {
  return `:${retentionMs}:${fingerprint}:`;
}

/** Formats the value after `<created>`, for a record with no stored labels or journal to keep. */
export function formatTail(draft: Draft): string {
  const { labels = "", progress = "", result } = draft;
  const lengths = `${labels.length || ""}:${progress.length || ""}:`;
  return formatTerms(draft) + lengths + labels + progress + result;
}

/** The fields of a value. `lapsed` is always false, since it depends on the key's TTL. */
interface Value extends Required<StoredRecord> {
  /** These stay text, since a replay does not need them. */
  readonly created: string;
  readonly retention: string;
}

export function parseValue(id: string, text: string): Value {
  const value = parseVersion2(text) ?? parseVersion2(upgradeVersion1(text));
  if (!value) throw createCorruptError(id);
  return value;
}

function parseVersion2(text: string): Value | undefined {
  const match = VERSION_2.exec(text);
  if (!match) return undefined;
  const labelsStart = match[0].length;
  const journalStart = labelsStart + (match[8] ? Number(match[8]) : 0);
  const resultStart = journalStart + (match[9] ? Number(match[9]) : 0);
  if (resultStart > text.length) return undefined;
  return {
    state: STATES[match[1]!]!,
    owner: match[2]!,
    attempt: Number(match[3]),
    marks: match[4]!,
    created: match[5]!,
    retention: match[6]!,
    fingerprint: match[7]!,
    lapsed: false,
    lapsedForMs: 0,
    labels: text.slice(labelsStart, journalStart),
    progress: text.slice(journalStart, resultStart),
    result: text.slice(resultStart),
  };
}

/** Converts a value of version 1 to the same record in version 2. Other text is returned unchanged. */
function upgradeVersion1(text: string): string {
  return text.replace(VERSION_1_RUNNING, "2:$1$3:$2::").replace(VERSION_1_NOT_RUNNING, "2:$1:$2::");
}

/** Parses a script's reply: a value, and its key's TTL and expiry time. */
export function parseValueWithTimes(id: string, reply: unknown[]): InspectedRecord {
  const { created: createdText, retention, ...record } = parseValue(id, String(reply[0]));
  const created = Number(createdText);
  const retentionMs = Number(retention);
  const ttl = Number(reply[1]);
  // After PERSIST a key has no TTL, which must not be read as an expired lease.
  const isPersistent = ttl < 0;
  const expiresAt = isPersistent ? Date.now() + retentionMs : Number(reply[2]);
  const lapsed = record.state === "running" && !isPersistent && ttl <= retentionMs;
  return {
    ...record,
    lapsed,
    lapsedForMs: lapsed ? retentionMs - ttl : 0,
    createdAt: created < 0 ? expiresAt + created : created,
    leaseEndsAt: expiresAt - retentionMs,
    expiresAt,
  };
}
