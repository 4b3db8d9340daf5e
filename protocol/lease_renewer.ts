// Renews a lease from its acquisition until the final write has succeeded.

import { CancellableDelay, getRemainingMs, settlesWithin } from "../internal/clock.ts";
import type { Lease, StoredRecord } from "../stores/types.ts";
import type { StoreClient } from "./store_client.ts";

/** The store rejected a renewal, or has been unreachable for long enough to allow a takeover. */
export type LeaseLossReason = "rejected" | "unreachable";

/** A lease is renewed every `leaseMs / 4`. A failed renewal is repeated every tick, `leaseMs / 8`. */
export const RENEWALS_PER_LEASE = 4;
const TICKS_PER_LEASE = 2 * RENEWALS_PER_LEASE;
/** A lease and its grace period, as a multiple of `leaseMs`. */
const LEASES_WITH_GRACE_PERIOD = 1.5;
/** The wait for an in-flight renewal is short, since it may need the waiting transaction's connection. */
const RENEWAL_WAIT_MS = 50;

export class LeaseRenewer {
  lease: Lease;
  /** When the latest renewal that got a reply was sent. */
  repliedRenewalSentAt = -Infinity;
  readonly #client: StoreClient;
  readonly #onLeaseLoss: (reason: LeaseLossReason) => void;
  readonly #delay: CancellableDelay;
  /** How long after a confirmed renewal a takeover becomes possible. */
  readonly #takeoverDelayMs: number;
  /** When the latest successful renewal was sent. */
  #confirmedAt: number;
  /** `#confirmedAt` before the first transaction. A renewal of a locked record succeeds without a write. */
  #confirmedBeforeLocksAt: number | undefined;
  #pausedUntil = -Infinity;
  #latestRenewal: Promise<unknown> | undefined;

  constructor(
    client: StoreClient,
    { lease, record, acquiredAt }: { lease: Lease; record: StoredRecord; acquiredAt: number },
    onLeaseLoss: (reason: LeaseLossReason) => void,
  ) {
    const { clock, leaseMs } = client.context;
    this.lease = lease;
    this.#client = client;
    this.#confirmedAt = acquiredAt;
    this.#onLeaseLoss = onLeaseLoss;
    this.#delay = new CancellableDelay(clock);
    this.#takeoverDelayMs = leaseMs * (record.marks === undefined ? 1 : LEASES_WITH_GRACE_PERIOD);
  }

  /** Whether no renewal has succeeded for so long that another owner may have the key. */
  get mayBeTakenOver(): boolean {
    const { clock, onAbandoned } = this.#client.context;
    return onAbandoned === "rerun" && clock.now() - this.#confirmedAt >= this.#takeoverDelayMs;
  }

  /** Makes every later write bind the key to its payload. */
  bindKey(): void {
    if (!this.lease.bound) this.lease = { ...this.lease, bound: true };
  }

  /**
   * Renews until `stop`, for a lease that was granted `elapsedMs` ago. A renewal does not wait for the
   * previous one, whose connection may be dead.
   */
  async start(elapsedMs: number): Promise<void> {
    const { clock, leaseMs } = this.#client.context;
    const tickMs = leaseMs / TICKS_PER_LEASE;
    let delayMs = getRemainingMs(leaseMs / RENEWALS_PER_LEASE, elapsedMs);
    while (await this.#delay.wait(delayMs)) {
      const wasRenewedLastTick = clock.now() - this.#confirmedAt < 1.5 * tickMs;
      const isPaused = clock.now() < this.#pausedUntil;
      if (!wasRenewedLastTick && !isPaused) this.#latestRenewal = this.renew();
      delayMs = tickMs;
    }
  }

  stop(): void {
    this.#delay.cancel();
  }

  /** Renews once, and resolves with whether that succeeded. It never rejects. */
  async renew(): Promise<boolean> {
    const { store, clock } = this.#client.context;
    const sentAt = clock.now();
    const isHeld = await this.#client.send(() => store.renew(this.lease)).catch(() => undefined);
    if (isHeld === undefined) {
      if (this.mayBeTakenOver) this.#onLeaseLoss("unreachable");
      return false;
    }
    this.repliedRenewalSentAt = Math.max(this.repliedRenewalSentAt, sentAt);
    if (isHeld) this.confirmRenewal(sentAt);
    else this.#onLeaseLoss("rejected");
    return isHeld;
  }

  /** Notes that a call which was sent at `sentAt` has renewed the lease. */
  confirmRenewal(sentAt: number): void {
    this.#confirmedAt = Math.max(this.#confirmedAt, sentAt);
  }

  /**
   * Runs a transaction's `lock` with renewals paused: under REPEATABLE READ, a renewal that commits
   * concurrently makes the lock fail. A lock that hangs pauses renewals for one tick at most.
   */
  async runWithoutRenewals<T>(lock: () => Promise<T>): Promise<T> {
    const { clock, leaseMs } = this.#client.context;
    // `lock` clears the grace token inside the transaction, so a rollback restores it, possibly expired.
    // Renew outside the transaction first if `leaseMs / 2` has passed.
    this.#confirmedBeforeLocksAt ??= this.#confirmedAt;
    const mayHaveGraceToken = clock.now() - this.#confirmedBeforeLocksAt >= leaseMs / 2;
    if (mayHaveGraceToken) this.#latestRenewal = this.renew();
    const tickMs = leaseMs / TICKS_PER_LEASE;
    this.#pausedUntil = clock.now() + tickMs;
    try {
      const timeoutMs = mayHaveGraceToken ? tickMs : RENEWAL_WAIT_MS;
      if (this.#latestRenewal) await settlesWithin(this.#latestRenewal, timeoutMs, clock);
      return await lock();
    } finally {
      this.#pausedUntil = -Infinity;
    }
  }
}
