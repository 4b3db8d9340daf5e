// What `execute` needs to run in virtual time.

import type { Clock } from "../../internal/clock.ts";
import type { ResultAdapter } from "../../protocol/types.ts";
import { MemoryStore } from "../../stores/memory/store.ts";
import type { Draft, Expected, InspectedRecord, StoredRecord } from "../../stores/types.ts";

/** Values are strings, and a rejection is returned as its code. */
export const TEXT_ADAPTER: ResultAdapter<string> = {
  capture: (value, recorder) => recorder.record({ kind: "value", text: value }).then(() => value),
  replay: (result) => (result as { text: string }).text,
  reject: (code) => code,
  getStatusClass: () => "success",
  isRetryable: (outcome) => outcome instanceof Error && outcome.message === "retryable",
};

/** A `MemoryStore` that reads the time from `clock`. */
export class VirtualStore extends MemoryStore {
  readonly #now: () => number;

  constructor(clock: Clock) {
    super();
    this.#now = () => clock.now();
  }

  protected override swap(
    id: string,
    expected: Expected | undefined,
    draft: Draft,
  ): Promise<StoredRecord | undefined> {
    return this.#callInVirtualTime(() => super.swap(id, expected, draft));
  }

  override inspect(id: string): Promise<InspectedRecord | undefined> {
    return this.#callInVirtualTime(() => super.inspect(id));
  }

  /** `MemoryStore` reads the time synchronously, so no other code sees the patched `performance.now`. */
  #callInVirtualTime<T>(call: () => T): T {
    const { now } = performance;
    performance.now = this.#now;
    try {
      return call();
    } finally {
      performance.now = now;
    }
  }
}
