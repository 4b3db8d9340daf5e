import { isKey } from "../formats/identity.ts";

const STRING_CONTENT = String.raw`(?:[ !#-[\]-~]|\\["\\])*`;
/** RFC 9651 lets any item have parameters. The draft defines none, so they are ignored. */
const PARAMETERS = String
  .raw`(?:; *[a-z*][a-z\d_.*-]*(?:=(?:%?"${STRING_CONTENT}"|[!#-+\--:<-~]+))?)*`;
/** An RFC 9651 string, or visible ASCII without a comma or a double quote. */
const KEY = new RegExp(String.raw`"(${STRING_CONTENT})"${PARAMETERS}|([!#-+\--~]+)`, "y");
const BARE_KEY = /^[!#-+\--~]{1,255}$/;
const SEPARATOR = /[ \t]*,[ \t]*/y;
/** Allows a fully escaped key of the maximum length to be repeated several times. */
const MAX_LENGTH = 4096;

/** The result for a malformed key, or for two different keys. It fails `isKey`. */
const INVALID = "";

/**
 * Returns the key in a request's headers: `undefined` if there is none, and `""` if it is invalid.
 * The same key may be repeated, under either header name, quoted or not.
 */
export function findKey(request: { getHeader(name: string): string | null }): string | undefined {
  const standard = request.getHeader("idempotency-key");
  const prefixed = request.getHeader("x-idempotency-key");
  if (standard !== null && prefixed !== null) return parseKey(`${standard},${prefixed}`);
  const field = standard ?? prefixed;
  return field === null ? undefined : parseKey(field);
}

/** Returns the only key that a header value lists, or `""`. */
export function parseKey(field: string): string {
  if (BARE_KEY.test(field)) return field;
  if (field.length > MAX_LENGTH) return INVALID;
  let firstKey: string | undefined;
  let position = 0;
  while (true) {
    KEY.lastIndex = position;
    const match = KEY.exec(field);
    if (!match) return INVALID;
    const [, quoted, bare] = match;
    const key = bare ?? quoted!.replace(/\\(.)/g, "$1");
    firstKey ??= key;
    if (!isKey(key) || key !== firstKey) return INVALID;
    if (KEY.lastIndex === field.length) return key;

    SEPARATOR.lastIndex = KEY.lastIndex;
    if (!SEPARATOR.test(field)) return INVALID;
    position = SEPARATOR.lastIndex;
  }
}
