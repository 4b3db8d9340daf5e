// Encodes a record's journal, which a store keeps as `progress`. The stored format is append-only ASCII
// text with one line for each entry: the JSON [3, kind, step name, text, details], where `details` has
// the other members of `JournalEntry`. The associated data of a ciphertext is the record's id, the kind
// and the name.

import { encodeUtf8, escapeToAscii } from "../internal/bytes.ts";
import { type Keyring, requireKeyring } from "./encryption.ts";
import { upgradeVersion2Entry } from "./legacy/version2_journal.ts";

const VERSION = 3;
const KINDS = [
  "begun",
  "value",
  "unkeepable",
  "failure",
  "compensable",
  "compensating",
  "compensated",
] as const;
const DETAILS = ["attempt", "time", "index", "after", "isEncrypted"];

export interface JournalEntry {
  /**
   * - `begun`: the step is about to run.
   * - `value`: the step has finished. `text` is its value, as value.ts serializes it.
   * - `unkeepable`: the step has finished with an unserializable value. `text` is the error message.
   * - `failure`: the handler has acted on the step's error. `text` is as failure.ts serializes it.
   *
   * These are reserved for compensation:
   *
   * - `compensable`: a step that has a compensation is about to run.
   * - `compensating`: the operation's compensation has started. `name` is empty.
   * - `compensated`: the step's compensation has finished.
   */
  readonly kind: typeof KINDS[number];
  readonly name: string;
  readonly text: string;
  /** The attempt that wrote the entry. Absent in format version 2 and after an erasure. */
  readonly attempt?: number;
  /** In milliseconds since 1970, on the writer's clock. Absent where `attempt` is. */
  readonly time?: number;
  /** Of a failure: the number of earlier failures that are stored under the same name. */
  readonly index?: number;
  /**
   * Of a failure, which is appended later than it is delivered: the step whose value was the last to be
   * delivered before it. Absent if there was none.
   */
  readonly after?: string;
  readonly isEncrypted?: true;
}

/** The distinct entries, with the results in the order in which they were delivered to the handler. */
export type Journal = readonly JournalEntry[];

/** The start of a running record's journal after `erase`. No step can have the empty name. */
export const ERASED_JOURNAL = '["begun","","erased"]\n';

const decoder = new TextDecoder();

export function encodeEntry({ kind, name, text, ...details }: JournalEntry): string {
  return `${escapeToAscii(JSON.stringify([VERSION, kind, name, text, details]))}\n`;
}

/** The line to store for a value or a failure. With a keyring, its text is encrypted. */
export async function serializeEntry(
  entry: JournalEntry,
  id: string,
  keyring: Keyring | undefined,
): Promise<string> {
  if (!keyring) return encodeEntry(entry);
  const text = await keyring.encrypt(encodeUtf8(entry.text), getAssociatedData(entry, id));
  return encodeEntry({ ...entry, text, isEncrypted: true });
}

/** Throws a `SyntaxError` if `journalText` is malformed. */
export function decodeJournal(journalText: string): Journal {
  const lines = journalText.split("\n");
  if (lines.pop() !== "") throw new SyntaxError("The journal's last entry is truncated");
  // A write that was resent may be appended twice, even after later writes. Its first copy counts.
  const distinctEntries = new Map<string, JournalEntry>();
  for (const line of lines) {
    const entry = decodeEntry(line);
    const key = `${entry.kind} ${entry.index} ${entry.name}`;
    if (!distinctEntries.has(key)) distinctEntries.set(key, entry);
  }
  return sortByDelivery([...distinctEntries.values()]);
}

/** As `decodeJournal`, with every entry decrypted. Rejects with a `DecryptionError` if one cannot be. */
export async function decryptJournal(
  journalText: string,
  id: string,
  keyring: Keyring | undefined,
): Promise<Journal> {
  const journal: JournalEntry[] = [];
  for (const { isEncrypted, ...entry } of decodeJournal(journalText)) {
    if (isEncrypted) {
      const associatedData = getAssociatedData(entry, id);
      entry.text = decoder.decode(
        await requireKeyring(keyring).decrypt(entry.text, associatedData),
      );
    }
    journal.push(entry);
  }
  return journal;
}

/** Whether the entry's step has finished its work, and so never runs again. */
export function isFinished({ kind }: JournalEntry): boolean {
  return kind === "value" || kind === "unkeepable";
}

/** Whether this release has stored a value for the step `name`. It searches from the journal's end. */
export function hasValueEntry(journalText: string, name: string): boolean {
  // Inside an entry's strings, the quotes of this prefix would be escaped.
  const prefix = escapeToAscii(JSON.stringify([VERSION, "value", name])).slice(0, -1);
  return journalText.lastIndexOf(prefix) !== -1;
}

function decodeEntry(line: string): JournalEntry {
  const parsed: unknown = JSON.parse(line);
  const fields = Array.isArray(parsed) ? parsed : [];
  const [, kind, name, text, details] = fields[0] === VERSION
    ? fields
    : upgradeVersion2Entry(fields);
  const isValid = KINDS.includes(kind) && typeof name === "string" && typeof text === "string" &&
    typeof details === "object" && Object.keys(details ?? {}).every((key) => DETAILS.includes(key));
  if (!isValid) throw new SyntaxError("A journal entry is malformed");
  return { ...details, kind, name, text };
}

/** Moves each failure behind the value that its `after` names. The sort is stable. */
function sortByDelivery(entries: JournalEntry[]): Journal {
  const valueIndexes = new Map<string | undefined, number>([[undefined, -1]]);
  for (const [index, entry] of entries.entries()) {
    if (isFinished(entry)) valueIndexes.set(entry.name, index);
  }
  const ranked = entries.map((entry, index) => {
    const predecessorIndex = entry.kind === "failure" ? valueIndexes.get(entry.after) : undefined;
    return { entry, rank: predecessorIndex === undefined ? index : predecessorIndex + 0.5 };
  });
  return ranked.sort((a, b) => a.rank - b.rank).map(({ entry }) => entry);
}

function getAssociatedData({ kind, name }: JournalEntry, id: string): string {
  return JSON.stringify([id, kind, name]);
}
