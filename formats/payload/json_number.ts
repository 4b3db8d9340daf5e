// A canonical JSON number has its digits without leading or trailing zeros, and then an exponent unless
// that is 0. For example, 1.50 becomes 15e-1.

import { type Cursor, InvalidSyntax, toByte } from "./cursor.ts";

const ZERO = toByte("0");
const NINE = toByte("9");
const MINUS = toByte("-");
const PLUS = toByte("+");
const DOT = toByte(".");
const LOWERCASE_E = toByte("e");
const UPPERCASE_E = toByte("E");

/** A larger exponent could be rounded as a JavaScript number. */
const MAX_EXPONENT = 1e15;

/** Holds the state of the current number, because any of its three parts can span several chunks. */
export class NumberCanonicalizer {
  readonly #cursor: Cursor;
  #part: "integer" | "fraction" | "exponent" = "integer";
  /** The range of the digits in the output, excluding trailing zeros. */
  #digitsStart = 0;
  #digitsEnd = 0;
  #fractionLength = 0;
  #exponent = 0;
  #exponentSign = 1;

  constructor(cursor: Cursor) {
    this.#cursor = cursor;
  }

  /** Returns `false` if no number starts at the cursor. */
  tryStart(): boolean {
    const cursor = this.#cursor;
    if (cursor.peek() === MINUS && isDigit(cursor.peek(1))) cursor.copyByte();
    if (!isDigit(cursor.peek())) return false;
    if (cursor.peek() === ZERO && isDigit(cursor.peek(1))) throw new InvalidSyntax();
    this.#part = "integer";
    this.#digitsStart = cursor.writeIndex;
    this.#digitsEnd = cursor.writeIndex;
    this.#fractionLength = 0;
    this.#exponent = 0;
    return true;
  }

  /** Returns `true` after the number's last digit, or `false` at the end of the chunk. */
  continue(): boolean {
    const cursor = this.#cursor;
    while (true) {
      if (this.#part === "exponent") this.#readExponent();
      else this.#copyDigits();

      const next = cursor.peek();
      if (isDigit(next)) return false;
      if (next === DOT && this.#part === "integer") {
        cursor.readIndex++;
        this.#part = "fraction";
      } else if ((next === LOWERCASE_E || next === UPPERCASE_E) && this.#part !== "exponent") {
        const sign = cursor.peek(1);
        cursor.readIndex += sign === MINUS || sign === PLUS ? 2 : 1;
        this.#exponentSign = sign === MINUS ? -1 : 1;
        this.#part = "exponent";
      } else {
        this.#writeExponent();
        return true;
      }
      if (!isDigit(cursor.peek())) throw new InvalidSyntax();
    }
  }

  #copyDigits(): void {
    const cursor = this.#cursor;
    const { input, output, chunkEnd } = cursor;
    let { readIndex, writeIndex } = cursor;
    for (; readIndex < chunkEnd && isDigit(input[readIndex]!); readIndex++) {
      const digit = input[readIndex]!;
      const isLeadingZero = digit === ZERO && writeIndex === this.#digitsStart;
      if (!isLeadingZero) output[writeIndex++] = digit;
      if (digit !== ZERO) this.#digitsEnd = writeIndex;
    }
    if (this.#part === "fraction") this.#fractionLength += readIndex - cursor.readIndex;
    cursor.readIndex = readIndex;
    cursor.writeIndex = writeIndex;
  }

  #readExponent(): void {
    const cursor = this.#cursor;
    for (; cursor.readIndex < cursor.chunkEnd && isDigit(cursor.peek()); cursor.readIndex++) {
      this.#exponent = this.#exponent * 10 + (cursor.peek() - ZERO);
      if (this.#exponent > MAX_EXPONENT) throw new InvalidSyntax();
    }
  }

  /** Replaces the trailing zeros in the output with the adjusted exponent. */
  #writeExponent(): void {
    const cursor = this.#cursor;
    let exponent = cursor.writeIndex - this.#digitsEnd - this.#fractionLength;
    if (this.#part === "exponent") exponent += this.#exponentSign * this.#exponent;
    cursor.writeIndex = this.#digitsEnd;
    if (this.#digitsEnd === this.#digitsStart) {
      cursor.writeByte(ZERO);
    } else if (exponent !== 0) {
      cursor.writeByte(LOWERCASE_E);
      cursor.writeAscii(String(exponent));
    }
  }
}

export function isDigit(byte: number): boolean {
  return byte >= ZERO && byte <= NINE;
}
