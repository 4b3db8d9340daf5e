// Tracks the members of open JSON objects, or the fields of a form, and sorts them in the output buffer.

import type { Cursor } from "./cursor.ts";
import { allocateBytes, allocateIntegers } from "./slab.ts";
import { SCAN_COST, SLICE_COST, type Work } from "./work_budget.ts";

const INITIAL_CAPACITY = 16;
/** Up to this number and total size of entries, an insertion sort is fast and need not yield. */
const MAX_SMALL_COUNT = 24;
const MAX_SMALL_BYTES = 16 * 1024;
const RADIX = 256;
/** The number of names between two checks of the budget. */
const BATCH_SIZE = 4096;
/** From this length on, `copyWithin` is faster than a loop. */
const MIN_NATIVE_COPY_BYTES = 48;
/** Reading one byte of a name, or an entry at its unsorted position, is usually a cache miss. */
const LOOKUP_COST = 4;
const ENTRY_COST = 16;

/** All requests share this array, because `trySortSmall` never yields. */
const smallOrder = new Int32Array(MAX_SMALL_COUNT);

/**
 * An entry is a name, a value and a separator. It ends where the next one starts, or at the cursor. A
 * name includes a terminator, such as its closing quote, so no name is a proper prefix of another.
 *
 * A sort copies the entries in order to the unused part of the output buffer, and then copies them back.
 * It is stable, because the order of equal names is significant.
 */
export class EntryStack {
  readonly #cursor: Cursor;
  /** The range of each entry's name in the output buffer. */
  #starts = allocateIntegers(INITIAL_CAPACITY);
  #ends = allocateIntegers(INITIAL_CAPACITY);
  count = 0;

  constructor(cursor: Cursor) {
    this.#cursor = cursor;
  }

  startName(): void {
    if (this.count === this.#starts.length) {
      this.#starts = doubleCapacity(this.#starts);
      this.#ends = doubleCapacity(this.#ends);
    }
    this.#starts[this.count++] = this.#cursor.writeIndex;
  }

  endName(): void {
    this.#ends[this.count - 1] = this.#cursor.writeIndex;
  }

  /** The fast path of `sort`, without generators. Returns `false` if the entries are too large for it. */
  trySortSmall(firstEntry: number): boolean {
    const count = this.count - firstEntry;
    if (count < 2) return true;
    const start = this.#starts[firstEntry]!;
    const end = this.#cursor.writeIndex;
    if (count > MAX_SMALL_COUNT || end - start > MAX_SMALL_BYTES) return false;

    this.#cursor.budget.spend(count + (end - start) * SCAN_COST);
    for (let index = 0; index < count; index++) smallOrder[index] = firstEntry + index;
    if (!this.#insertionSort(smallOrder, 0, count)) return true;

    let target = end;
    for (let index = 0; index < count; index++) {
      const entry = smallOrder[index]!;
      target = this.#copy(this.#starts[entry]!, this.#getEntryEnd(entry), target);
    }
    this.#cursor.output.copyWithin(start, end, target);
    return true;
  }

  /** Sorts the entries from index `firstEntry` to the top of the stack by name. */
  *sort(firstEntry: number): Work {
    const { budget } = this.#cursor;
    const order = yield* this.#radixSort(firstEntry);
    let target = this.#cursor.writeIndex;
    for (let index = 0; index < order.length; index++) {
      const start = this.#starts[order[index]!]!;
      const end = this.#getEntryEnd(order[index]!);
      if (end - start < MIN_NATIVE_COPY_BYTES) this.#copy(start, end, target);
      else yield* this.#copyInSlices(start, end, target);
      target += end - start;
      budget.spend(ENTRY_COST);
      if (budget.isExhausted) yield;
    }
    yield* this.#copyInSlices(this.#cursor.writeIndex, target, this.#starts[firstEntry]!);
  }

  /** Sorts the entry indexes in a range of `order`. Returns whether the order has changed. */
  #insertionSort(order: Int32Array, start: number, end: number): boolean {
    let hasChanged = false;
    for (let next = start + 1; next < end; next++) {
      const entry = order[next]!;
      let index = next;
      for (; index > start && this.#isNameLess(entry, order[index - 1]!); index--) {
        order[index] = order[index - 1]!;
        hasChanged = true;
      }
      order[index] = entry;
    }
    return hasChanged;
  }

  #isNameLess(entry: number, other: number): boolean {
    const bytes = this.#cursor.output;
    const end = this.#ends[entry]!;
    let otherIndex = this.#starts[other]!;
    for (let index = this.#starts[entry]!; index < end; index++, otherIndex++) {
      if (bytes[index] !== bytes[otherIndex]) return bytes[index]! < bytes[otherIndex]!;
    }
    return false;
  }

  /** Returns the sorted entry indexes. An MSD radix sort is linear in the total length of any names. */
  *#radixSort(firstEntry: number): Work<Int32Array> {
    const { output, budget } = this.#cursor;
    const starts = this.#starts;
    const count = this.count - firstEntry;
    const order = allocateIntegers(count);
    /** For each index in `order` before a pass: the name, and its byte at the current depth. */
    const previousOrder = allocateIntegers(count);
    const digits = allocateBytes(count);
    /** For each byte value: first the number of names with it, then the index for the next such name. */
    const counts = allocateIntegers(RADIX);

    function countDigits(start: number, end: number, depth: number): void {
      // In a loop that does nothing else, the processor overlaps the cache misses.
      for (let index = start; index < end; index++) {
        digits[index] = output[starts[order[index]!]! + depth]!;
      }
      for (let index = start; index < end; index++) {
        previousOrder[index] = order[index]!;
        counts[digits[index]!]!++;
      }
      budget.spend((end - start) * LOOKUP_COST);
    }

    function distributeNames(start: number, end: number): void {
      for (let index = start; index < end; index++) {
        const digit = digits[index]!;
        order[counts[digit]!] = previousOrder[index]!;
        counts[digit]!++;
      }
      budget.spend(end - start);
    }

    for (let index = 0; index < count; index++) {
      order[index] = firstEntry + index;
      budget.spend(1);
      if (budget.isExhausted) yield;
    }

    // Each bucket is a range of `order` whose names share their first `depth` bytes.
    const buckets = [{ start: 0, end: count, depth: 0 }];
    while (buckets.length > 0) {
      if (budget.isExhausted) yield;
      let { start, end, depth } = buckets.pop()!;
      const size = end - start;
      const byteLength = size <= MAX_SMALL_COUNT
        ? this.#sumNameLengths(order, start, end)
        : Infinity;
      if (byteLength <= MAX_SMALL_BYTES) {
        this.#insertionSort(order, start, end);
        budget.spend(byteLength * size * SCAN_COST);
        continue;
      }

      // Advance `depth` to the first byte in which the names differ. If there is none, they are equal.
      const nameLength = this.#ends[order[start]!]! - starts[order[start]!]!;
      for (counts.fill(0); depth < nameLength; depth++) {
        for (let index = start; index < end; index += BATCH_SIZE) {
          countDigits(index, Math.min(index + BATCH_SIZE, end), depth);
          if (budget.isExhausted) yield;
        }
        if (counts[digits[start]!]! < size) break;
        counts[digits[start]!] = 0;
      }
      if (depth === nameLength) continue;

      for (let digit = 0, index = start; digit < RADIX; digit++) {
        const bucketEnd = index + counts[digit]!;
        if (bucketEnd - index > 1) buckets.push({ start: index, end: bucketEnd, depth: depth + 1 });
        counts[digit] = index;
        index = bucketEnd;
      }
      budget.spend(RADIX);
      for (let index = start; index < end; index += BATCH_SIZE) {
        distributeNames(index, Math.min(index + BATCH_SIZE, end));
        if (budget.isExhausted) yield;
      }
    }
    return order;
  }

  #sumNameLengths(order: Int32Array, start: number, end: number): number {
    let sum = 0;
    for (let index = start; index < end; index++) {
      sum += this.#ends[order[index]!]! - this.#starts[order[index]!]!;
    }
    return sum;
  }

  #getEntryEnd(entry: number): number {
    return entry + 1 < this.count ? this.#starts[entry + 1]! : this.#cursor.writeIndex;
  }

  /** Copies within the output buffer, and returns the end index of the copy. */
  #copy(start: number, end: number, target: number): number {
    const bytes = this.#cursor.output;
    if (end - start >= MIN_NATIVE_COPY_BYTES) {
      bytes.copyWithin(target, start, end);
      return target + (end - start);
    }
    while (start < end) bytes[target++] = bytes[start++]!;
    return target;
  }

  *#copyInSlices(start: number, end: number, target: number): Work {
    for (; start < end; start += SLICE_COST) {
      const length = Math.min(end - start, SLICE_COST);
      target = this.#copy(start, start + length, target);
      this.#cursor.budget.spend(length * SCAN_COST);
      if (this.#cursor.budget.isExhausted) yield;
    }
  }
}

function doubleCapacity(integers: Int32Array): Int32Array {
  const doubled = allocateIntegers(integers.length * 2);
  doubled.set(integers);
  return doubled;
}
