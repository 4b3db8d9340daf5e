// Canonicalizes a short JSON body in ordinary notation. It gives the same bytes as canonical_json.ts,
// which handles whatever it declines, in half of the time: it never pauses, and copies each byte once.
//
// The first pass validates the text, and links the members of each object in sorted order. The second
// follows the links. Both arrays of links are indexed by a position in the text.

import type { Bytes } from "../../internal/bytes.ts";
import { CHUNK_BYTES, type Cursor, toByte } from "./cursor.ts";
import { isDigit } from "./json_number.ts";
import { allocateBytes } from "./slab.ts";

/** Deeper documents are compared as bytes. This bounds how often sorting copies a value. */
export const MAX_DEPTH = 64;
export const MAX_SHORT_BYTES = CHUNK_BYTES;
/** Sorting by insertion takes quadratic time. */
const MAX_MEMBERS = 64;
/** In a long body, canonical_json.ts sorts an object with more members faster. */
const MAX_MEMBERS_IN_LONG_BODY = 16;
/** The output is at most 1.5 times the input, as for `1.5,`. The last value has no separator. */
const MAX_GROWTH = 1.5;
const MAX_EXTRA_BYTES = 8;
const DECLINED = -1;
/** No member's name is at position 0. */
const NO_MEMBER = 0;

const QUOTE = toByte('"');
const BACKSLASH = toByte("\\");
const SPACE = toByte(" ");
const TAB = toByte("\t");
const CR = toByte("\r");
const LF = toByte("\n");
const COMMA = toByte(",");
const COLON = toByte(":");
const DOT = toByte(".");
const MINUS = toByte("-");
const ZERO = toByte("0");
const LOWERCASE_E = toByte("e");
const OPEN_OBJECT = toByte("{");
const CLOSE_OBJECT = toByte("}");
const OPEN_ARRAY = toByte("[");
const CLOSE_ARRAY = toByte("]");
const LITERALS = ["true", "false", "null"];
/** The characters after a backslash whose escape is already canonical. */
const CANONICAL_ESCAPES = [...'"\\bfnrt'].map(toByte);

/** At an object, its first member in sorted order. At a member's name, the next one. */
const nextMember = new Uint16Array(MAX_SHORT_BYTES);
/** At an object, the position after it. */
const objectEnd = new Uint16Array(MAX_SHORT_BYTES);
let writeIndex = 0;
let maxMemberCount = MAX_MEMBERS;

/** Returns `undefined` if `body` is long, is not JSON, or has an exponent, a `\u` or a `\/`. */
export function canonicalizeShortJson(body: Bytes): Bytes | undefined {
  if (body.length > MAX_SHORT_BYTES) return undefined;
  maxMemberCount = MAX_MEMBERS;
  const start = skipWhitespace(body, 0);
  const end = scanValue(body, start, 0);
  if (end === DECLINED || skipWhitespace(body, end) !== body.length) return undefined;

  const output = allocateBytes(Math.ceil(body.length * MAX_GROWTH) + MAX_EXTRA_BYTES);
  writeIndex = 0;
  writeValue(body, start, output);
  return output.subarray(0, writeIndex);
}

/**
 * Canonicalizes the object at `cursor`, which is inside `depth` containers. `chunk` is the cursor's
 * current chunk. Returns `false` if the object is declined, or does not end in `chunk`.
 */
export function tryCopyShortObject(cursor: Cursor, chunk: Bytes, depth: number): boolean {
  const start = chunk.length - (cursor.chunkEnd - cursor.readIndex);
  maxMemberCount = MAX_MEMBERS_IN_LONG_BODY;
  const end = scanValue(chunk, start, depth);
  if (end === DECLINED) return false;

  writeIndex = cursor.writeIndex;
  writeObject(chunk, start, cursor.output);
  cursor.readIndex += end - start;
  cursor.writeIndex = writeIndex;
  return true;
}

/** Each `scan` function returns the position after its token, or `DECLINED`. */
function scanValue(input: Bytes, index: number, depth: number): number {
  const byte = input[index];
  if (byte === QUOTE) return scanString(input, index);
  if (byte === OPEN_OBJECT) {
    return depth < MAX_DEPTH ? scanObject(input, index, depth + 1) : DECLINED;
  }
  if (byte === OPEN_ARRAY) return depth < MAX_DEPTH ? scanArray(input, index, depth + 1) : DECLINED;
  if (byte === MINUS) return scanNumber(input, index + 1);
  return isDigit(byte!) ? scanNumber(input, index) : scanLiteral(input, index);
}

function scanObject(input: Bytes, start: number, depth: number): number {
  nextMember[start] = NO_MEMBER;
  let index = skipWhitespace(input, start + 1);
  for (let count = 0; input[index] !== CLOSE_OBJECT; count++) {
    if (count > 0) {
      if (input[index] !== COMMA || count === maxMemberCount) return DECLINED;
      index = skipWhitespace(input, index + 1);
    }
    const nameEnd = input[index] === QUOTE ? scanString(input, index) : DECLINED;
    if (nameEnd === DECLINED) return DECLINED;
    linkMember(input, start, index, nameEnd);
    index = skipWhitespace(input, nameEnd);
    if (input[index] !== COLON) return DECLINED;
    index = scanValue(input, skipWhitespace(input, index + 1), depth);
    if (index === DECLINED) return DECLINED;
    index = skipWhitespace(input, index);
  }
  objectEnd[start] = index + 1;
  return index + 1;
}

/** Inserts a member after all whose quoted names are less than or equal to its own. */
function linkMember(input: Bytes, object: number, name: number, nameEnd: number): void {
  let previous = object;
  for (let next = nextMember[object]!; next !== NO_MEMBER; next = nextMember[next]!) {
    let offset = 1;
    while (name + offset < nameEnd - 1 && input[name + offset] === input[next + offset]) offset++;
    if (input[name + offset]! < input[next + offset]!) break;
    previous = next;
  }
  nextMember[name] = nextMember[previous]!;
  nextMember[previous] = name;
}

function scanArray(input: Bytes, start: number, depth: number): number {
  let index = skipWhitespace(input, start + 1);
  if (input[index] === CLOSE_ARRAY) return index + 1;
  while (true) {
    index = scanValue(input, index, depth);
    if (index === DECLINED) return DECLINED;
    index = skipWhitespace(input, index);
    if (input[index] !== COMMA) return input[index] === CLOSE_ARRAY ? index + 1 : DECLINED;
    index = skipWhitespace(input, index + 1);
  }
}

function scanString(input: Bytes, start: number): number {
  for (let index = start + 1; index < input.length; index++) {
    const byte = input[index]!;
    if (byte === QUOTE) return index + 1;
    if (byte < SPACE) return DECLINED;
    if (byte === BACKSLASH && !CANONICAL_ESCAPES.includes(input[++index]!)) return DECLINED;
  }
  return DECLINED;
}

/** The caller declines an exponent, since that is not a separator. */
function scanNumber(input: Bytes, start: number): number {
  const integerEnd = skipDigits(input, start);
  if (integerEnd === start || input[start] === ZERO && integerEnd > start + 1) return DECLINED;
  if (input[integerEnd] !== DOT) return integerEnd;
  const end = skipDigits(input, integerEnd + 1);
  return end > integerEnd + 1 ? end : DECLINED;
}

function scanLiteral(input: Bytes, start: number): number {
  for (const literal of LITERALS) {
    let length = 0;
    while (length < literal.length && input[start + length] === literal.charCodeAt(length)) {
      length++;
    }
    if (length === literal.length) return start + length;
  }
  return DECLINED;
}

/** Each `write` function appends a valid token to `output`, and returns the position after it. */
function writeValue(input: Bytes, index: number, output: Bytes): number {
  const byte = input[index]!;
  if (byte === QUOTE) return writeString(input, index, output);
  if (byte === OPEN_OBJECT) return writeObject(input, index, output);
  if (byte === OPEN_ARRAY) return writeArray(input, index, output);
  if (byte === MINUS || isDigit(byte)) return writeNumber(input, index, output);
  const end = scanLiteral(input, index);
  while (index < end) output[writeIndex++] = input[index++]!;
  return end;
}

function writeObject(input: Bytes, start: number, output: Bytes): number {
  output[writeIndex++] = OPEN_OBJECT;
  for (let name = nextMember[start]!; name !== NO_MEMBER; name = nextMember[name]!) {
    if (name !== nextMember[start]) output[writeIndex++] = COMMA;
    const colon = skipWhitespace(input, writeString(input, name, output));
    output[writeIndex++] = COLON;
    writeValue(input, skipWhitespace(input, colon + 1), output);
  }
  output[writeIndex++] = CLOSE_OBJECT;
  return objectEnd[start]!;
}

function writeArray(input: Bytes, start: number, output: Bytes): number {
  let index = start;
  // At the opening bracket, or at a comma.
  while (input[index] !== CLOSE_ARRAY) {
    output[writeIndex++] = input[index]!;
    index = skipWhitespace(input, index + 1);
    if (input[index] !== CLOSE_ARRAY) {
      index = skipWhitespace(input, writeValue(input, index, output));
    }
  }
  output[writeIndex++] = CLOSE_ARRAY;
  return index + 1;
}

function writeString(input: Bytes, start: number, output: Bytes): number {
  const shift = writeIndex - start;
  let index = start;
  let byte = QUOTE;
  do {
    output[index++ + shift] = byte;
    if (byte === BACKSLASH) output[index + shift] = input[index++]!;
    byte = input[index]!;
  } while (byte !== QUOTE);
  output[index++ + shift] = QUOTE;
  writeIndex = index + shift;
  return index;
}

/** The format of json_number.ts. */
function writeNumber(input: Bytes, start: number, output: Bytes): number {
  let index = start;
  if (input[index] === MINUS) output[writeIndex++] = input[index++]!;
  const digitsStart = writeIndex;
  let point = DECLINED;
  for (; index < input.length && (isDigit(input[index]!) || input[index] === DOT); index++) {
    const byte = input[index]!;
    if (byte === DOT) point = index;
    else if (byte !== ZERO || writeIndex > digitsStart) output[writeIndex++] = byte;
  }
  if (writeIndex === digitsStart) {
    output[writeIndex++] = ZERO;
    return index;
  }

  let exponent = point === DECLINED ? 0 : point + 1 - index;
  for (; output[writeIndex - 1] === ZERO; writeIndex--) exponent++;
  if (exponent === 0) return index;
  output[writeIndex++] = LOWERCASE_E;
  const text = String(exponent);
  for (let offset = 0; offset < text.length; offset++) {
    output[writeIndex++] = text.charCodeAt(offset);
  }
  return index;
}

function skipDigits(input: Bytes, index: number): number {
  while (index < input.length && isDigit(input[index]!)) index++;
  return index;
}

function skipWhitespace(input: Bytes, index: number): number {
  while (index < input.length && isWhitespace(input[index]!)) index++;
  return index;
}

export function isWhitespace(byte: number): boolean {
  return byte <= SPACE && (byte === SPACE || byte === LF || byte === CR || byte === TAB);
}
