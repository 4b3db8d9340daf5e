// A canonical JSON string is escaped as by `JSON.stringify`.

import { type Cursor, InvalidSyntax, toByte } from "./cursor.ts";

export const QUOTE = toByte('"');
export const SPACE = toByte(" ");
const BACKSLASH = toByte("\\");
const LETTER_U = toByte("u");

const UNICODE_ESCAPE_BYTES = "\\u0000".length;
const HIGH_SURROGATE_START = 0xd800;
const LOW_SURROGATE_START = 0xdc00;
const SURROGATE_END = 0xe000;
/** The prefix bits of the first byte in UTF-8, indexed by the number of continuation bytes. */
const UTF8_PREFIXES = [0x00, 0xc0, 0xe0, 0xf0];

/** Maps the character after a backslash to the code point of that escape. */
const SHORT_ESCAPES = new Map(
  [...'"\\/bfnrt'].map((letter) => [toByte(letter), toByte(JSON.parse(`"\\${letter}"`))]),
);
const ESCAPED_ASCII = Array.from(
  { length: 0x80 },
  (_, code) => JSON.stringify(String.fromCharCode(code)).slice(1, -1),
);

/**
 * Continues from inside a string. Returns `true` after its closing quote, or `false` at the end of the
 * chunk. Invalid UTF-8 is copied unchanged, so different invalid sequences remain different.
 */
export function continueString(cursor: Cursor): boolean {
  while (true) {
    copyUnescapedBytes(cursor);
    if (cursor.readIndex >= cursor.chunkEnd) return false;
    const byte = cursor.peek();
    if (byte === QUOTE) break;
    if (byte !== BACKSLASH) throw new InvalidSyntax();
    writeCodePoint(cursor, readEscape(cursor));
  }
  cursor.copyByte();
  return true;
}

function copyUnescapedBytes(cursor: Cursor): void {
  const { input, output, chunkEnd } = cursor;
  let { readIndex, writeIndex } = cursor;
  for (; readIndex < chunkEnd; readIndex++) {
    const byte = input[readIndex]!;
    if (byte === QUOTE || byte === BACKSLASH || byte < SPACE) break;
    output[writeIndex++] = byte;
  }
  cursor.readIndex = readIndex;
  cursor.writeIndex = writeIndex;
}

/** Reads one escape, or both escapes of a surrogate pair, and returns the code point. */
function readEscape(cursor: Cursor): number {
  if (cursor.peek(1) !== LETTER_U) {
    const codePoint = SHORT_ESCAPES.get(cursor.peek(1));
    if (codePoint === undefined) throw new InvalidSyntax();
    cursor.readIndex += 2;
    return codePoint;
  }
  const first = cursor.peekHex(2, 4);
  cursor.readIndex += UNICODE_ESCAPE_BYTES;
  const isHighSurrogate = first >= HIGH_SURROGATE_START && first < LOW_SURROGATE_START;
  if (!isHighSurrogate || cursor.peek() !== BACKSLASH || cursor.peek(1) !== LETTER_U) return first;

  const second = cursor.peekHex(2, 4);
  if (second < LOW_SURROGATE_START || second >= SURROGATE_END) return first;
  cursor.readIndex += UNICODE_ESCAPE_BYTES;
  return 0x10000 + (first - HIGH_SURROGATE_START) * 0x400 + (second - LOW_SURROGATE_START);
}

function writeCodePoint(cursor: Cursor, codePoint: number): void {
  if (codePoint < ESCAPED_ASCII.length) return cursor.writeAscii(ESCAPED_ASCII[codePoint]!);
  if (codePoint >= HIGH_SURROGATE_START && codePoint < SURROGATE_END) {
    // A lone surrogate cannot be encoded in UTF-8.
    return cursor.writeAscii(`\\u${codePoint.toString(16)}`);
  }
  // Some clients escape every non-ASCII character, and calling `TextEncoder` for each would be slow.
  const continuationCount = codePoint < 0x800 ? 1 : codePoint < 0x10000 ? 2 : 3;
  cursor.writeByte(UTF8_PREFIXES[continuationCount]! | codePoint >> 6 * continuationCount);
  for (let shift = 6 * (continuationCount - 1); shift >= 0; shift -= 6) {
    cursor.writeByte(0x80 | codePoint >> shift & 0x3f);
  }
}
