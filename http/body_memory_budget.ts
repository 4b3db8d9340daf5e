// Limits the total size of the request bodies that this process holds in memory.

import { MAX_BODY_BYTES } from "../protocol/options.ts";

export type BodyRejection = "request_too_large" | "overloaded" | "request_incomplete";

const SMALL_BODY_BYTES = 64 * 1024;
/** Only small bodies may use this extra capacity, so that stalled large uploads cannot block them. */
const SMALL_BODY_RESERVE_BYTES = 64 * 1024 * 1024;

let totalReservedBytes = 0;

/** One request's part of the total. It counts the bytes received, not the declared length. */
export class BodyMemoryBudget {
  readonly #maxBytes: number;
  #reservedBytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** Returns the rejection that `reserve(length)` would return now. */
  check(length: number): BodyRejection | undefined {
    if (length > this.#maxBytes) return "request_too_large";
    const capacity = MAX_BODY_BYTES + (length <= SMALL_BODY_BYTES ? SMALL_BODY_RESERVE_BYTES : 0);
    if (totalReservedBytes - this.#reservedBytes + length > capacity) return "overloaded";
  }

  /** Sets this request's reservation to `length` bytes, or returns a rejection. */
  reserve(length: number): BodyRejection | undefined {
    const rejection = this.check(length);
    if (rejection) return rejection;
    totalReservedBytes += length - this.#reservedBytes;
    this.#reservedBytes = length;
  }

  release(): void {
    totalReservedBytes -= this.#reservedBytes;
    this.#reservedBytes = 0;
  }
}
