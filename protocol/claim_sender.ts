// Sends one request's claims within the process's limits, and undoes a claim whose result is unknown.

import { encodeLabels } from "../formats/labels.ts";
import type { StoreError } from "../stores/errors.ts";
import { TRACKED_REQUEST, type TrackedClaim } from "../stores/in_flight.ts";
import { type Claim, isRunningUnder, type Lease, type StoredRecord } from "../stores/types.ts";
import type { StoreClient } from "./store_client.ts";
import type { Job } from "./types.ts";

/** Beyond this, a failed reservation is not released, and its key is blocked until the lease expires. */
const MAX_PENDING_RELEASES = 1024;

/** All of its claims have one owner token. If `reserve` throws, it holds no lease. */
export class ClaimSender {
  readonly client: StoreClient;
  claim: TrackedClaim;
  /** At or before the first claim: a resent copy of any later one may be the one that is granted. */
  acquiredAt: number;
  /** At or before the latest claim. */
  sentAt: number;
  /** When the latest grant arrived. */
  grantedAt: number;

  constructor(
    client: StoreClient,
    { fingerprint, labels }: Pick<Job<never>, "fingerprint" | "labels">,
  ) {
    const { leaseMs, retentionMs, keyring, watchlist } = client.context;
    this.client = client;
    this.acquiredAt = this.sentAt = this.grantedAt = watchlist.getCoarseTime();
    this.claim = {
      id: client.id,
      fingerprint,
      owner: crypto.randomUUID(),
      leaseMs,
      retentionMs,
      takeover: false,
      labels: encodeLabels(labels, keyring !== undefined),
      // A free record that has a journal is not granted until this process has decrypted the journal.
      stopsAtProgress: true,
      [TRACKED_REQUEST]: client.tracked,
    };
  }

  /** Sends `claim`, which is `this.claim` or a variant of it. */
  async reserve(claim: Claim): Promise<StoredRecord> {
    const { client } = this;
    const { store, clock, watchlist, load, storeTimeoutMs, leaseMs } = client.context;
    if (load.isOverBudget) return await this.#readFinishedRecord();
    const sentAt = watchlist.getCoarseTime();
    if (!load.reservations.tryAcquire(clock, sentAt, storeTimeoutMs)) {
      throw client.reportFailure("Too many calls are waiting for the store");
    }
    this.sentAt = sentAt;

    const call = client.start(() =>
      client.tracked.interceptReserve(store, claim) ?? store.reserve(claim)
    );
    let record: StoredRecord;
    try {
      record = await call.result;
    } catch (cause) {
      load.reservations.release(clock.now(), storeTimeoutMs, false);
      throw this.#undoClaim(client.reportCallFailure(cause), call.reply);
    }
    // Only the exact time shows a pause of this process, which does not matter to a replay.
    const returnedAt = record.state === "finished" ? watchlist.getCoarseTime() : clock.now();
    load.reservations.release(returnedAt, storeTimeoutMs, true);
    // A reply this slow may have waited through an outage as long as a grace period.
    if (returnedAt - sentAt > leaseMs / 2) load.unreachableAt = returnedAt;
    client.attempt = record.attempt;
    this.grantedAt = returnedAt;
    const isStale = returnedAt - this.acquiredAt > leaseMs / 2;
    if (isStale && isRunningUnder(record, claim)) await this.#renewStaleLease(record);
    return record;
  }

  /** A literal is several times faster than a spread of the claim. */
  toLease(attempt: number, bound?: boolean): Lease {
    const { id, fingerprint, owner, leaseMs, retentionMs, labels } = this.claim;
    return {
      id,
      fingerprint,
      owner,
      leaseMs,
      retentionMs,
      takeover: false,
      labels,
      attempt,
      bound,
    };
  }

  /** Releases the claim, which may have been granted or may still be. */
  releaseInBackground(): void {
    const { client } = this;
    const { store, load, leaseMs, retentionMs, onAbandoned } = client.context;
    if (load.pendingReleaseCount === MAX_PENDING_RELEASES) return;
    // An unreleased claim is taken over after `leaseMs`. Under "refuse" it would block the key until the
    // record expires, so the retries must last that long.
    const timeoutMs = onAbandoned === "refuse" ? leaseMs + retentionMs : leaseMs;
    const lease = this.toLease(0);
    const release = (): Promise<unknown> => client.send(() => store.release(lease));

    load.pendingReleaseCount++;
    client.tracked.retain();
    release().catch(() => client.retry(timeoutMs, release)).finally(() => {
      load.pendingReleaseCount--;
      client.tracked.release();
    });
  }

  /** Releases a claim that has failed with `error`, and returns that. */
  #undoClaim(error: StoreError, lateReply?: Promise<StoredRecord>): StoreError {
    // An intercepted claim was never sent, and its release could displace the local attempt.
    if (error.code !== "unavailable" || this.client.tracked.wasIntercepted) return error;
    // A release undoes the claim or fences it, except while another owner has the record. So a grant
    // that arrives after the timeout is released as well.
    this.releaseInBackground();
    lateReply?.then((record) => {
      if (isRunningUnder(record, this.claim)) this.releaseInBackground();
    }, () => {});
    return error;
  }

  /** Serves replays while pending writes are over their budget, when no attempt may start. */
  async #readFinishedRecord(): Promise<StoredRecord> {
    const { client } = this;
    const { store, clock, load, storeTimeoutMs } = client.context;
    // During an outage the reads would accumulate too.
    const isStoreUp = clock.now() - load.unreachableAt > storeTimeoutMs;
    const record = isStoreUp ? await client.send(() => store.inspect(client.id)) : undefined;
    if (record?.state === "finished") return record;
    throw client.reportFailure("Too many results are waiting to be written");
  }

  /** A handler starts with at least `leaseMs / 2` of its lease left, so that it has time to renew. */
  async #renewStaleLease({ attempt }: StoredRecord): Promise<void> {
    const { client } = this;
    const { store, clock, leaseMs } = client.context;
    this.acquiredAt = clock.now();
    const isHeld = await client.send(() => store.renew(this.toLease(attempt))).catch(
      (error) => {
        throw this.#undoClaim(error);
      },
    );
    this.grantedAt = clock.now();
    if (isHeld && this.grantedAt - this.acquiredAt <= leaseMs / 2) return;
    throw this.#undoClaim(client.reportFailure(
      `reserve() returned after half of leaseMs (${leaseMs} ms); the lease was released`,
    ));
  }
}
