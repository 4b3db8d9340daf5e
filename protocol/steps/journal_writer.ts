// Appends to an attempt's journal. One write is in flight at a time, and takes all queued entries. No
// other module of the steps depends on how a store keeps them.

import {
  encodeEntry,
  ERASED_JOURNAL,
  hasValueEntry,
  type Journal,
  type JournalEntry,
  serializeEntry,
} from "../../formats/journal.ts";
import { LockTimeoutError } from "../../internal/read_write_lock.ts";
import type { StoreError } from "../../stores/errors.ts";
import type { Transaction } from "../../stores/types.ts";
import { IdempotencyError } from "../errors.ts";
import type { Attempt } from "../types.ts";
import { WriteGate } from "../write_gate.ts";

/**
 * - `lost`: another owner has the record, or the attempt has stopped.
 * - `locked`: a transaction has held the record's lock for `storeTimeoutMs`.
 * - `failed`: all retries have failed, for example because the store is full.
 */
type WriteStatus = "stored" | "lost" | "locked" | "failed";

/** How many leases a write is retried for. An unreachable owner presumes its lease lost before that. */
const RETRY_LEASE_COUNT = 2;
/** The limit on all values of one operation. Escapes can make 1 MiB of text six times as long. */
const MAX_VALUE_BYTES = 8 * 1024 * 1024;

export class JournalWriter {
  /** The journal as the store last returned it. */
  #storedText: string;
  #valueBytes = 0;
  readonly #attempt: Attempt;
  readonly #gate: WriteGate;
  /** The entries of finished steps whose write has failed. */
  #unsavedEntries = "";
  #nextBatch: { entries: string; readonly done: Promise<void> } | undefined;
  #previousWrite: Promise<unknown> = Promise.resolve();

  constructor(attempt: Attempt, storedText: string, journal: Journal) {
    this.#attempt = attempt;
    this.#gate = new WriteGate(attempt.client, attempt.renewer);
    this.#storedText = storedText;
    for (const { text } of journal) this.#valueBytes += text.length;
  }

  get isEmpty(): boolean {
    return this.#storedText === "";
  }

  /** Whether the store's latest reply showed a value that this attempt wrote in a transaction. */
  hasValue(name: string): boolean {
    return hasValueEntry(this.#storedText, name);
  }

  /** Counts a value of `byteCount` bytes, or throws if it would exceed the limit of the operation. */
  reserveBytes(byteCount: number): void {
    if (this.#valueBytes + byteCount > MAX_VALUE_BYTES) {
      throw new TypeError(
        `value is too large: all steps together may store ${MAX_VALUE_BYTES} bytes`,
      );
    }
    this.#valueBytes += byteCount;
  }

  /** The line for a step's result. An erased record gets only the name, which confirms a commit. */
  serialize(entry: JournalEntry): Promise<string> {
    const { renewer: { lease }, context: { keyring } } = this.#attempt;
    const text = this.#storedText.startsWith(ERASED_JOURNAL) ? "" : entry.text;
    const stamped = { attempt: lease.attempt, time: Date.now(), ...entry, text };
    return serializeEntry(stamped, lease.id, keyring);
  }

  encodeStartMarker(name: string): string {
    const { attempt } = this.#attempt.renewer.lease;
    return encodeEntry({ kind: "begun", name, text: "", attempt, time: Date.now() });
  }

  /** Resolves once no transaction holds the record. Unlike a read, an empty write waits for that. */
  waitForTransactions(): Promise<void> {
    return this.append("");
  }

  /** Locks the record in `transaction`, which also blocks an erasure until the transaction ends. */
  async lock(transaction: Transaction): Promise<void> {
    const { renewer } = this.#attempt;
    this.#attempt.throwIfFinalizing();
    const text = await renewer.runWithoutRenewals(() => transaction.lockForStep!(renewer.lease));
    if (text === undefined) throw this.#attempt.loseLease();
    this.#storedText = text;
  }

  async appendInTransaction(transaction: Transaction, entry: JournalEntry): Promise<void> {
    const { renewer } = this.#attempt;
    const line = await this.serialize(entry);
    this.#attempt.throwIfFinalizing();
    await transaction.checkpoint!(renewer.lease, line);
    renewer.bindKey();
  }

  /** Resolves once `entries` are stored. */
  append(entries: string): Promise<void> {
    if (!this.#nextBatch) {
      const done = this.#previousWrite.then(() => this.#writeNextBatch());
      this.#previousWrite = done.catch(() => {});
      this.#nextBatch = { entries: "", done };
    }
    this.#nextBatch.entries += entries;
    return this.#nextBatch.done;
  }

  /** Appends the entry of a finished step. If that fails, it is kept for `flushUnsavedEntries`. */
  async appendFinished(entry: string): Promise<void> {
    try {
      await this.append(entry);
    } catch (error) {
      this.#unsavedEntries += entry;
      throw error;
    }
  }

  /** Makes one try, for entries that may be lost. It never rejects. */
  async tryAppend(entries: string): Promise<void> {
    await this.#write(entries).catch(() => {});
  }

  /**
   * Runs before a release, and stores the steps that finished during an outage, which would otherwise
   * run again. The store rejects the write if the key was taken over.
   */
  async flushUnsavedEntries(): Promise<void> {
    if (!this.#unsavedEntries) return;
    const { context: { store }, renewer } = this.#attempt;
    try {
      await store.checkpoint!(renewer.lease, this.#storedText, this.#unsavedEntries);
    } catch (error) {
      // A full store must not prevent the release.
      if ((error as StoreError).code !== "full") throw error;
    }
    this.#unsavedEntries = "";
  }

  async #writeNextBatch(): Promise<void> {
    const { entries } = this.#nextBatch!;
    this.#nextBatch = undefined;
    this.#attempt.throwIfFinalizing();
    const status = await this.#write(entries).catch(() => this.#retryWrite(entries));
    if (status === "stored") return;
    this.#attempt.throwIfFinalizing();
    if (status === "lost") throw this.#attempt.loseLease();
    if (status === "failed") throw new IdempotencyError("store_unavailable");
    throw new LockTimeoutError(
      "An open transaction holds this operation's record. A step in a transaction must be alone " +
        "there: end the transaction before the next step",
    );
  }

  async #retryWrite(entries: string): Promise<WriteStatus> {
    const { client, context: { clock, leaseMs, storeTimeoutMs } } = this.#attempt;
    const lockDeadline = clock.now() + storeTimeoutMs;
    const timeoutMs = RETRY_LEASE_COUNT * leaseMs + storeTimeoutMs;
    const status = await client.retry<WriteStatus>(timeoutMs, async () => {
      if (this.#attempt.isStopped) return "lost";
      // A commit may be in flight. A lock that lasts longer is waiting for this write: a deadlock.
      const isLocked = (this.#gate.latestError as StoreError | undefined)?.code === "locked";
      if (isLocked && clock.now() > lockDeadline) return "locked";
      return this.#gate.isOpen ? await this.#write(entries) : undefined;
    });
    return status ?? "failed";
  }

  async #write(entries: string): Promise<WriteStatus> {
    const { context: { store, clock }, renewer } = this.#attempt;
    const sentAt = clock.now();
    const storedText = await this.#gate.send(
      entries.length,
      () => store.checkpoint!(renewer.lease, this.#storedText, entries),
    );
    if (storedText === undefined) return "lost";
    this.#storedText = storedText;
    renewer.bindKey();
    renewer.confirmRenewal(sentAt);
    return "stored";
  }
}
