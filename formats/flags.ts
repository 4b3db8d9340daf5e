// Encodes a record's flags, which a store keeps and compares as one short text, `marks`. The stored
// format is the concatenation of:
//
//   the lease's duration in ms (0 unless running; absent in format version 1)
//   "b" if the key is bound
//   "e" if the record is erased
//   "-" and a token during a grace period

export interface Flags {
  /** The duration of the owner's lease. Unknown for a record of version 1. */
  readonly leaseMs?: number;
  /** Only the record's own payload may use the key. */
  readonly bound?: boolean;
  /** The key stays used, and no more data may be stored under it. */
  readonly erased?: boolean;
  /** The owner token of the claim that started the current grace period. */
  readonly graceToken?: string;
}

const FLAGS = /^(\d+)?(b)?(e)?(?:-([\w-]+))?$/;

export function encodeFlags({ leaseMs, bound, erased, graceToken }: Flags): string {
  // The usual flags need no concatenation, and `decodeFlags` then compares the same string.
  if (leaseMs !== undefined && !bound && !erased && !graceToken) return String(leaseMs);
  const suffix = graceToken ? `-${graceToken}` : "";
  return `${leaseMs ?? ""}${bound ? "b" : ""}${erased ? "e" : ""}${suffix}`;
}

/** Nearly every record that a process decodes has the same flags. */
let latest: { readonly text: string; readonly flags: Flags | undefined } | undefined;

/** Returns `undefined` if `text` is malformed. */
export function decodeFlags(text = ""): Flags | undefined {
  if (latest?.text !== text) latest = { text, flags: parseFlags(text) };
  return latest.flags;
}

function parseFlags(text: string): Flags | undefined {
  const match = FLAGS.exec(text);
  if (!match) return undefined;
  const [, leaseMs, bound, erased, graceToken] = match;
  return {
    leaseMs: leaseMs ? Number(leaseMs) : undefined,
    bound: Boolean(bound),
    erased: Boolean(erased),
    graceToken,
  };
}
