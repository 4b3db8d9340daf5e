import { ExpiryQueue, type QueueNode } from "../../internal/expiry_queue.ts";
import { checkInteger, checkNoOthers } from "../../internal/validation.ts";
import { StoreError } from "../errors.ts";
import { isExpected, readRow, type Row, toRow } from "../rows.ts";
import { ResumableStore } from "../swap_store.ts";
import type { Draft, Expected, InspectedRecord, ListedRecord, StoredRecord } from "../types.ts";

/** Options of {@linkcode MemoryStore}. */
export interface MemoryStoreOptions {
  /**
   * The maximum total size of the records. New keys are rejected above 90% of it, which leaves
   * capacity for the results of running requests. No live record is ever evicted.
   *
   * @default {256 * 1024 * 1024}
   */
  maxBytes?: number;
}

/** The heap size of a record without its result, rounded up. */
const RECORD_BYTES = 700;
/** The size of a result that `RECORD_BYTES` includes, so that "unavailable" can always be stored. */
const RESERVED_RESULT_BYTES = 8;
const PAGE_SIZE = 1000;

/**
 * Keeps records in this process: for tests, and for one server whose keys may be lost when it
 * restarts.
 *
 * @example
 * ```ts
 * import { MemoryStore } from "@oncekey/idempotency";
 *
 * const store = new MemoryStore({ maxBytes: 64 * 1024 * 1024 });
 * ```
 */
export class MemoryStore extends ResumableStore {
  readonly #maxBytes: number;
  readonly #entries = new Map<string, QueueNode<{ id: string; row: Row }>>();
  readonly #expiries = new ExpiryQueue<{ id: string; row: Row }>();
  #usedBytes = 0;

  /** Creates an empty store. */
  constructor({ maxBytes = 256 * 1024 * 1024, ...others }: MemoryStoreOptions = {}) {
    super();
    checkNoOthers(others);
    this.#maxBytes = checkInteger("maxBytes", maxBytes, 1024);
  }

  /** See {@linkcode ResumableStore}. */
  protected swap(
    id: string,
    expected: Expected | undefined,
    draft: Draft,
  ): Promise<StoredRecord | undefined> {
    const now = readTime();
    // Each call frees more records than it can add, so expired ones do not accumulate.
    this.#deleteExpired(now, 2);
    const record = this.#read(id, now);
    if (!isExpected(record, expected)) return Promise.resolve(record);

    const row = toRow(draft, record, now);
    const growth = countBytes(row) - (record ? countBytes(record) : 0);
    const isNewKey = !record && draft.state !== "finished";
    const limit = isNewKey ? this.#maxBytes * 0.9 : this.#maxBytes;
    while (growth > 0 && this.#usedBytes + growth > limit) {
      if (this.#deleteExpired(now, 1)) continue;
      const message = `The memory store is full ("maxBytes" is ${this.#maxBytes})`;
      return Promise.reject(new StoreError("full", message));
    }
    this.#delete(id);
    const value = { id, row };
    this.#entries.set(id, this.#expiries.add(now, draft.leaseMs + draft.retentionMs, value));
    this.#usedBytes += countBytes(row);
    return Promise.resolve(draft);
  }

  /** See {@linkcode Store.inspect}. */
  inspect(id: string): Promise<InspectedRecord | undefined> {
    return Promise.resolve(this.#read(id, readTime()));
  }

  /** See {@linkcode Store.list}. */
  async *list(): AsyncIterable<ListedRecord[]> {
    // A write moves its record to the map's end, where a live iterator would visit it again.
    const ids = [...this.#entries.keys()];
    for (let start = 0; start < ids.length; start += PAGE_SIZE) {
      const now = readTime();
      yield ids.slice(start, start + PAGE_SIZE).flatMap((id) => {
        const record = this.#read(id, now);
        return record ? [{ id, ...record }] : [];
      });
    }
  }

  /** See {@linkcode Store.purge}. The store also frees expired records as it is used. */
  purge(limit = 1000): Promise<number> {
    return Promise.resolve(this.#deleteExpired(readTime(), limit));
  }

  #read(id: string, now: number): Required<InspectedRecord> | undefined {
    return readRow(this.#entries.get(id)?.value.row, now);
  }

  #deleteExpired(now: number, limit: number): number {
    for (let count = 0;; count++) {
      const first = this.#expiries.peek();
      if (count >= limit || !first || first.expiresAt > now) return count;
      this.#delete(first.value.id);
    }
  }

  #delete(id: string): void {
    const entry = this.#entries.get(id);
    if (!entry) return;
    entry.remove();
    this.#entries.delete(id);
    this.#usedBytes -= countBytes(entry.value.row);
  }
}

function countBytes({ result, progress, labels }: Row): number {
  return RECORD_BYTES + Math.max(0, result.length - RESERVED_RESULT_BYTES) + progress.length +
    labels.length;
}

const TIME_ORIGIN = performance.timeOrigin;

/** Unlike `Date.now()`, this does not jump when the system's clock is set. */
function readTime(): number {
  return TIME_ORIGIN + performance.now();
}
