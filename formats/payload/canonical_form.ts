// The canonical form of a query or URL-encoded form, which is a stored format: `name=value&` for each
// field that the URL standard parses, in UTF-8, with only `%`, `&` and a name's `=` escaped. Fields are
// sorted stably by the bytes of `name=`, unless a name contains `[]`.

import { isUtf8 } from "node:buffer";
import type { Bytes } from "../../internal/bytes.ts";
import { Cursor, InvalidSyntax, toByte } from "./cursor.ts";
import { EntryStack } from "./entry_stack.ts";
import type { Work, WorkBudget } from "./work_budget.ts";

/** A form with more fields is compared as bytes. This bounds the memory for sorting. */
const MAX_FIELDS = 100_000;

const AMPERSAND = toByte("&");
const EQUALS = toByte("=");
const PERCENT = toByte("%");
const PLUS = toByte("+");
const SPACE = toByte(" ");
const OPEN_BRACKET = toByte("[");
const CLOSE_BRACKET = toByte("]");

/**
 * Form encoders always escape these in a name. Unescaped, they indicate JSON or XML with the wrong
 * Content-Type, as `curl -d` sends it, in which `+` is not a space and `&` is not a separator.
 */
const INVALID_NAME_BYTES = new Set([...'{"<'].map(toByte));

export class FormCanonicalizer {
  readonly #cursor: Cursor;
  readonly #fields: EntryStack;
  #state: "betweenFields" | "inName" | "inValue" = "betweenFields";
  #isAscii = true;
  /** Whether a name contains `[]`. In `a[][x]=1&a[][y]=2`, the order assigns fields to array items. */
  #hasArrayName = false;

  constructor(form: Bytes, budget: WorkBudget) {
    this.#cursor = new Cursor(form, budget);
    this.#fields = new EntryStack(this.#cursor);
  }

  /** Returns `undefined` for a malformed escape or invalid UTF-8, which parsers decode differently. */
  *canonicalize(): Work<Bytes | undefined> {
    const cursor = this.#cursor;
    try {
      while (cursor.ensureChunk()) {
        if (cursor.budget.isExhausted) yield;
        this.#readChunk();
      }
    } catch (error) {
      if (error instanceof InvalidSyntax) return undefined;
      throw error;
    }
    this.#endField();
    const output = cursor.output.subarray(0, cursor.writeIndex);
    // The input is checked too, because only some bytes of a character may have been escaped.
    if (!this.#isAscii && !(isUtf8(cursor.input) && isUtf8(output))) return undefined;
    if (!this.#hasArrayName && !this.#fields.trySortSmall(0)) yield* this.#fields.sort(0);
    return output;
  }

  #readChunk(): void {
    const cursor = this.#cursor;
    while (cursor.readIndex < cursor.chunkEnd) {
      const byte = cursor.peek();
      if (byte === AMPERSAND) {
        cursor.readIndex++;
        this.#endField();
      } else if (this.#state === "inValue") {
        this.#writeDecodedByte(this.#decodeByte(byte));
      } else if (this.#state === "betweenFields") {
        if (this.#fields.count === MAX_FIELDS) throw new InvalidSyntax();
        this.#fields.startName();
        this.#state = "inName";
      } else if (byte === EQUALS) {
        cursor.readIndex++;
        this.#endName();
      } else {
        this.#readNameByte(byte);
      }
    }
  }

  /** An empty pair is skipped, and a name without `=` has an empty value. */
  #endField(): void {
    if (this.#state === "inName") this.#endName();
    if (this.#state === "inValue") this.#cursor.writeByte(AMPERSAND);
    this.#state = "betweenFields";
  }

  #readNameByte(byte: number): void {
    if (INVALID_NAME_BYTES.has(byte)) throw new InvalidSyntax();
    const decoded = this.#decodeByte(byte);
    this.#hasArrayName ||= decoded === CLOSE_BRACKET &&
      this.#cursor.lastWrittenByte === OPEN_BRACKET;
    if (decoded === EQUALS) this.#cursor.writeAscii("%3D");
    else this.#writeDecodedByte(decoded);
  }

  #endName(): void {
    this.#cursor.writeByte(EQUALS);
    this.#fields.endName();
    this.#state = "inValue";
  }

  /** Consumes `byte`, or the escape that it starts. */
  #decodeByte(byte: number): number {
    const decoded = byte === PERCENT ? this.#cursor.peekHex(1, 2) : byte;
    this.#cursor.readIndex += byte === PERCENT ? "%00".length : 1;
    return byte === PLUS ? SPACE : decoded;
  }

  #writeDecodedByte(byte: number): void {
    if (byte === PERCENT) this.#cursor.writeAscii("%25");
    else if (byte === AMPERSAND) this.#cursor.writeAscii("%26");
    else this.#cursor.writeByte(byte);
    if (byte >= 0x80) this.#isAscii = false;
  }
}
