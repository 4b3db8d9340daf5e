// Canonical JSON, which is a stored format: no whitespace, members in byte order of their names, and
// strings and numbers as in json_string.ts and json_number.ts. `JSON.parse` rounds numbers and drops
// duplicate members, so this reads the bytes. short_json.ts is faster for most bodies, and for the
// objects in the arrays of a long one.

import type { Bytes } from "../../internal/bytes.ts";
import { Cursor, InvalidSyntax, toByte } from "./cursor.ts";
import { EntryStack } from "./entry_stack.ts";
import { NumberCanonicalizer } from "./json_number.ts";
import { continueString, QUOTE } from "./json_string.ts";
import { isWhitespace, MAX_DEPTH, MAX_SHORT_BYTES, tryCopyShortObject } from "./short_json.ts";
import type { Work, WorkBudget } from "./work_budget.ts";

const COMMA = toByte(",");
const COLON = toByte(":");
const OPEN_OBJECT = toByte("{");
const CLOSE_OBJECT = toByte("}");
const OPEN_ARRAY = toByte("[");
const CLOSE_ARRAY = toByte("]");
const BYTE_ORDER_MARK = [0xef, 0xbb, 0xbf];
const ARRAY = -1;

/** What the parser expects next. It is a state machine, not recursive, so that it can pause anywhere. */
type State = "value" | "name" | "colon" | "separator" | "inName" | "inString" | "inNumber" | "sort";

export class JsonCanonicalizer {
  readonly #cursor: Cursor;
  readonly #members: EntryStack;
  readonly #number: NumberCanonicalizer;
  /** For each open container, innermost last: `ARRAY`, or the index of an object's first member. */
  readonly #containers: number[] = [];
  #state: State = "value";
  /** The current chunk of a long body, until `tryCopyShortObject` has declined an object in it. */
  #shortChunk: Bytes | undefined;

  constructor(body: Bytes, budget: WorkBudget) {
    this.#cursor = new Cursor(body, budget);
    this.#members = new EntryStack(this.#cursor);
    this.#number = new NumberCanonicalizer(this.#cursor);
  }

  /** Returns `undefined` if the body is not JSON. */
  *canonicalize(): Work<Bytes | undefined> {
    const cursor = this.#cursor;
    if (BYTE_ORDER_MARK.every((byte, index) => cursor.peek(index) === byte)) {
      cursor.readIndex = BYTE_ORDER_MARK.length;
    }
    const isLong = cursor.input.length > MAX_SHORT_BYTES;
    try {
      for (let chunkEnd = 0; cursor.ensureChunk(); chunkEnd = cursor.chunkEnd) {
        if (isLong && cursor.chunkEnd !== chunkEnd) {
          this.#shortChunk = cursor.input.subarray(cursor.readIndex, cursor.chunkEnd);
        }
        if (cursor.budget.isExhausted) yield;
        this.#readChunk();
        if (this.#state !== "sort") continue;
        yield* this.#members.sort(this.#containers.at(-1)!);
        this.#closeSortedObject();
      }
    } catch (error) {
      if (error instanceof InvalidSyntax) return undefined;
      throw error;
    }
    const isComplete = this.#state === "separator" && this.#containers.length === 0;
    return isComplete ? cursor.output.subarray(0, cursor.writeIndex) : undefined;
  }

  /** Reads to the end of the chunk, or to the end of an object that is too large for `trySortSmall`. */
  #readChunk(): void {
    const cursor = this.#cursor;
    while (cursor.readIndex < cursor.chunkEnd) {
      const state = this.#state;
      const byte = cursor.input[cursor.readIndex]!;
      if (isWhitespace(byte) && state !== "inName" && state !== "inString") cursor.readIndex++;
      else if (state === "separator") this.#readSeparator(byte);
      else if (state === "value") this.#readValue(byte);
      else if (state === "name") this.#readName(byte);
      else if (state === "colon") this.#readColon(byte);
      else if (state === "inName") this.#state = continueString(cursor) ? "colon" : state;
      else if (state === "inString") this.#state = continueString(cursor) ? "separator" : state;
      else if (state === "inNumber") this.#state = this.#number.continue() ? "separator" : state;
      else return;
    }
  }

  /** Pops the object's members, and removes the comma after the last one. */
  #closeSortedObject(): void {
    this.#members.count = this.#containers[this.#containers.length - 1]!;
    this.#cursor.writeIndex--;
    this.#closeContainer();
  }

  #readValue(byte: number): void {
    const cursor = this.#cursor;
    if (byte === CLOSE_ARRAY && cursor.lastWrittenByte === OPEN_ARRAY) {
      this.#closeContainer();
    } else if (this.#containers.length > MAX_DEPTH) {
      throw new InvalidSyntax();
    } else if (byte === QUOTE) {
      cursor.copyByte();
      this.#state = continueString(cursor) ? "separator" : "inString";
    } else if (byte === OPEN_OBJECT && this.#tryCopyElement()) {
      this.#state = "separator";
    } else if (byte === OPEN_OBJECT) {
      this.#containers.push(this.#members.count);
      this.#copyPunctuation("name");
    } else if (byte === OPEN_ARRAY) {
      this.#containers.push(ARRAY);
      this.#copyPunctuation("value");
    } else if (this.#number.tryStart()) {
      this.#state = this.#number.continue() ? "separator" : "inNumber";
    } else {
      this.#readLiteral(byte === toByte("t") ? "true" : byte === toByte("f") ? "false" : "null");
    }
  }

  /** Most of a long body is usually an array of short objects. No byte is tried twice. */
  #tryCopyElement(): boolean {
    const depth = this.#containers.length;
    if (!this.#shortChunk || depth === 0 || this.#containers[depth - 1] !== ARRAY) return false;
    if (tryCopyShortObject(this.#cursor, this.#shortChunk, depth)) return true;
    this.#shortChunk = undefined;
    return false;
  }

  #readLiteral(literal: string): void {
    for (let index = 0; index < literal.length; index++) {
      if (this.#cursor.peek() !== literal.charCodeAt(index)) throw new InvalidSyntax();
      this.#cursor.copyByte();
    }
    this.#state = "separator";
  }

  #readName(byte: number): void {
    const cursor = this.#cursor;
    if (byte === CLOSE_OBJECT && cursor.lastWrittenByte === OPEN_OBJECT) {
      return this.#closeContainer();
    }
    if (byte !== QUOTE) throw new InvalidSyntax();
    this.#members.startName();
    cursor.copyByte();
    this.#state = continueString(cursor) ? "colon" : "inName";
  }

  #readColon(byte: number): void {
    if (byte !== COLON) throw new InvalidSyntax();
    this.#members.endName();
    this.#copyPunctuation("value");
  }

  #readSeparator(byte: number): void {
    if (this.#containers.length === 0) throw new InvalidSyntax();
    const container = this.#containers[this.#containers.length - 1]!;
    if (byte === COMMA) return this.#copyPunctuation(container === ARRAY ? "value" : "name");
    if (byte !== (container === ARRAY ? CLOSE_ARRAY : CLOSE_OBJECT)) throw new InvalidSyntax();
    if (container === ARRAY) return this.#closeContainer();

    // During the sort every member ends in a comma, because any of them may become the last.
    this.#cursor.writeByte(COMMA);
    if (this.#members.trySortSmall(container)) this.#closeSortedObject();
    else this.#state = "sort";
  }

  #closeContainer(): void {
    this.#containers.pop();
    this.#copyPunctuation("separator");
  }

  #copyPunctuation(nextState: State): void {
    this.#cursor.copyByte();
    this.#state = nextState;
  }
}
