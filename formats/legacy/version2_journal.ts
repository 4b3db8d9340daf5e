// Reads a journal entry of format version 2: the JSON [kind, step name, text], with a fourth element
// `true` if the text is encrypted. It has no time, and no failure was stored.

const KINDS: readonly unknown[] = ["begun", "value", "unkeepable"];

/** Converts the elements of a version 2 entry to those of version 3. Returns `[]` for another kind. */
export function upgradeVersion2Entry([kind, name, text, isEncrypted]: unknown[]): unknown[] {
  return KINDS.includes(kind) ? [3, kind, name, text, isEncrypted ? { isEncrypted } : {}] : [];
}
