// A bump allocator for short-lived typed arrays. On Deno, allocating an `ArrayBuffer` takes longer than
// canonicalizing a small body, so small arrays are views of a shared slab. No range is ever reused.

import { type Bytes, MAX_BYTES_PER_UNIT } from "../../internal/bytes.ts";

const SLAB_BYTES = 64 * 1024;
const MAX_VIEW_BYTES = 8 * 1024;
const INTEGER_BYTES = Int32Array.BYTES_PER_ELEMENT;

const encoder = new TextEncoder();
let slab = new ArrayBuffer(0);
let usedBytes = SLAB_BYTES;

export function allocateBytes(length: number): Bytes {
  if (length > MAX_VIEW_BYTES) return new Uint8Array(length);
  const offset = reserveRange(length);
  return new Uint8Array(slab, offset, length);
}

export function allocateIntegers(length: number): Int32Array {
  if (length * INTEGER_BYTES > MAX_VIEW_BYTES) return new Int32Array(length);
  const offset = reserveRange(length * INTEGER_BYTES);
  return new Int32Array(slab, offset, length);
}

export function encodeIntoSlab(text: string): Bytes {
  const bytes = allocateBytes(text.length * MAX_BYTES_PER_UNIT);
  return bytes.subarray(0, encoder.encodeInto(text, bytes).written);
}

/** Returns an offset that is aligned for an `Int32Array`. It replaces `slab` when that is full. */
function reserveRange(byteLength: number): number {
  if (usedBytes + byteLength >= SLAB_BYTES) {
    slab = new ArrayBuffer(SLAB_BYTES);
    usedBytes = 0;
  }
  const offset = usedBytes;
  usedBytes += Math.ceil(byteLength / INTEGER_BYTES) * INTEGER_BYTES;
  return offset;
}
