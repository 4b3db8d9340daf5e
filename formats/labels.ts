// Encodes a record's labels. The stored format is "s" if the record was created with `encryption`,
// followed by the labels, if there are any, as a JSON object in ASCII.

import { escapeToAscii } from "../internal/bytes.ts";

/** A few short strings that operators find a record by, such as `{ tenant, route }`. */
export type Labels = Readonly<Record<string, string>>;

/** What the `labels` option returns. A label that is `undefined` or `null` is left out. */
export type GivenLabels = Readonly<Record<string, string | null | undefined>>;

const ENCRYPTION_FLAG = "s";
const MAX_LABELS = 8;
const LABEL_NAME = /^[a-z][\w.-]{0,63}$/i;
const MAX_VALUE_LENGTH = 255;

/** Throws unless `given` is within the limits. No error message contains a value. */
export function checkLabels(given: unknown): Labels {
  const prototype = typeof given === "object" && given ? Object.getPrototypeOf(given) : undefined;
  if (prototype !== Object.prototype && prototype !== null) {
    throw new TypeError('"labels" must give a plain object of strings');
  }
  const entries = Object.entries(given as GivenLabels)
    .filter(([, value]) => value !== undefined && value !== null);
  if (entries.length > MAX_LABELS) throw new RangeError(`"labels" may give ${MAX_LABELS} at most`);
  for (const [name, value] of entries) {
    if (!LABEL_NAME.test(name)) {
      throw new RangeError(
        'A name in "labels" must be a letter and up to 63 letters, digits, "_", "." or "-"',
      );
    }
    if (typeof value !== "string") throw new TypeError(`"labels": ${name} must be a string`);
    if (value.length > MAX_VALUE_LENGTH) {
      throw new RangeError(`"labels": ${name} is longer than ${MAX_VALUE_LENGTH} characters`);
    }
  }
  return Object.fromEntries(entries) as Labels;
}

export function encodeLabels(labels: Labels | undefined, hasEncryption: boolean): string {
  const json = labels ? escapeToAscii(JSON.stringify(labels)) : "";
  return hasEncryption ? ENCRYPTION_FLAG + json : json;
}

/** Whether the record with these stored labels was created with `encryption`. */
export function hasEncryptionFlag(text = ""): boolean {
  return text.startsWith(ENCRYPTION_FLAG);
}

/** Throws a `SyntaxError` if `text` is malformed. */
export function decodeLabels(text = ""): Labels {
  const json = hasEncryptionFlag(text) ? text.slice(ENCRYPTION_FLAG.length) : text;
  return json ? JSON.parse(json) : {};
}
