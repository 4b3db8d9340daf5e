// The input and output buffers of a canonicalizer, with a read index and a write index.

import type { Bytes } from "../../internal/bytes.ts";
import { allocateBytes } from "./slab.ts";
import type { WorkBudget } from "./work_budget.ts";

/** A canonicalizer checks its budget once per chunk. */
export const CHUNK_BYTES = 16 * 1024;
/** The output is at most 1.5 times the input, as for `1.5,` and `a&`. Sorting needs a copy of it. */
const OUTPUT_BYTES_PER_INPUT_BYTE = 3;
/** The last value has no separator, so it can grow by more than that ratio. */
const EXTRA_OUTPUT_BYTES = 16;

const HEX_VALUES = Int8Array.from({ length: 256 }, (_, byte) => {
  return "0123456789abcdef".indexOf(String.fromCharCode(byte).toLowerCase());
});

/** Thrown for input that has no canonical form. It is not an `Error`, to avoid capturing a stack. */
export class InvalidSyntax {}

export function toByte(character: string): number {
  return character.charCodeAt(0);
}

export class Cursor {
  readonly input: Bytes;
  readonly output: Bytes;
  readonly budget: WorkBudget;
  readIndex = 0;
  writeIndex = 0;
  /** Reading pauses at this index, even inside a token. */
  chunkEnd = 0;

  constructor(input: Bytes, budget: WorkBudget) {
    this.budget = budget;
    this.input = input;
    this.output = allocateBytes(input.length * OUTPUT_BYTES_PER_INPUT_BYTE + EXTRA_OUTPUT_BYTES);
  }

  get lastWrittenByte(): number | undefined {
    return this.output[this.writeIndex - 1];
  }

  /** Starts the next chunk if the current one has been read. Returns `false` at the end of the input. */
  ensureChunk(): boolean {
    if (this.readIndex < this.chunkEnd) return true;
    this.chunkEnd = Math.min(this.readIndex + CHUNK_BYTES, this.input.length);
    this.budget.spend(this.chunkEnd - this.readIndex);
    return this.readIndex < this.chunkEnd;
  }

  /** Returns -1 beyond the end of the input. */
  peek(offset = 0): number {
    return this.readIndex + offset < this.input.length ? this.input[this.readIndex + offset]! : -1;
  }

  peekHex(offset: number, digitCount: number): number {
    let value = 0;
    for (let index = 0; index < digitCount; index++) {
      const digit = HEX_VALUES[this.peek(offset + index)] ?? -1;
      if (digit === -1) throw new InvalidSyntax();
      value = value * 16 + digit;
    }
    return value;
  }

  copyByte(): void {
    this.output[this.writeIndex++] = this.input[this.readIndex++]!;
  }

  writeByte(byte: number): void {
    this.output[this.writeIndex++] = byte;
  }

  writeAscii(text: string): void {
    for (let index = 0; index < text.length; index++) this.writeByte(text.charCodeAt(index));
  }
}
