// Conversions between bytes and text, using only APIs that all supported runtimes have.

import { Buffer } from "node:buffer";

/** Bytes that a `Response` and WebCrypto accept. */
export type Bytes = Uint8Array<ArrayBuffer>;

type Encoding = "hex" | "base64" | "base64url" | "latin1" | "utf8";

/** The maximum UTF-8 length of one UTF-16 code unit. */
export const MAX_BYTES_PER_UNIT = 3;
/** Matches a character that a store cannot hold: NUL, or any outside ASCII. */
// deno-lint-ignore no-control-regex
export const NON_ASCII = /[^\x01-\x7f]/;

const encoder = new TextEncoder();

export function encodeUtf8(text: string): Bytes {
  return encoder.encode(text);
}

/** As `encodeUtf8`. A short result is a view of a shared buffer, which is faster to get than a new one. */
export function encodePooled(text: string): Bytes {
  return toPlainView(Buffer.from(text));
}

export function toBase64(content: string | Uint8Array): string {
  return typeof content === "string"
    ? Buffer.from(content).toString("base64")
    : toText(content, "base64");
}

export function toText(bytes: Uint8Array, encoding: Encoding): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString(encoding);
}

/** Throws a `SyntaxError` unless `text` is padded base64. */
export function fromBase64(text: string): Bytes {
  const bytes = Buffer.from(text, "base64");
  // `Buffer.from` skips invalid characters, so only a round trip detects them.
  if (bytes.toString("base64") !== text) throw new SyntaxError("Not base64");
  return toPlainView(bytes);
}

/** A `Buffer` differs from a `Uint8Array` in some methods, such as `slice`. */
function toPlainView(bytes: Bytes): Bytes {
  return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Returns `bytes`, or a copy if they are only a part of their buffer. */
export function toWholeBuffer(bytes: Bytes): Bytes {
  return bytes.length === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes);
}

export function concatBytes(pieces: readonly Uint8Array[]): Bytes {
  const joined = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  let offset = 0;
  for (const piece of pieces) {
    joined.set(piece, offset);
    offset += piece.length;
  }
  return joined;
}

const NON_PRINTABLE = /[^ -~]/;

/** Escapes JSON text into ASCII, which survives every driver and database encoding. */
export function escapeToAscii(json: string): string {
  if (!NON_PRINTABLE.test(json)) return json;
  return json.replace(
    /[^ -~]/g,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

const EMPTY = new Uint8Array();
/** The growth factor while the length is within `expectedLength`. Beyond that, it is 2. */
const EXPECTED_GROWTH_FACTOR = 4;

/** A growable buffer. It copies each chunk, because a producer may reuse the chunk's memory. */
export class ByteBuffer {
  #storage: Bytes = EMPTY;
  #length = 0;
  readonly #expectedLength: number;

  /** `expectedLength` is not allocated in advance, because it may come from an untrusted header. */
  constructor(expectedLength = 0) {
    this.#expectedLength = expectedLength;
  }

  get length(): number {
    return this.#length;
  }

  get bytes(): Bytes {
    const isFull = this.#length === this.#storage.length;
    return isFull ? this.#storage : this.#storage.subarray(0, this.#length);
  }

  append(chunk: Uint8Array): void {
    const length = this.#length + chunk.length;
    if (length > this.#storage.length) this.#grow(length);
    this.#storage.set(chunk, this.#length);
    this.#length = length;
  }

  #grow(minCapacity: number): void {
    const capacity = minCapacity <= this.#expectedLength
      ? Math.min(minCapacity * EXPECTED_GROWTH_FACTOR, this.#expectedLength)
      : Math.max(minCapacity, this.#storage.length * 2);
    const grown = new Uint8Array(capacity);
    grown.set(this.bytes);
    this.#storage = grown;
  }
}
