// The first phase: claims a key, and gets a lease, a finished record or a rejection.

import { requireKeyring } from "../formats/encryption.ts";
import { decryptJournal, type Journal } from "../formats/journal.ts";
import { hasEncryptionFlag } from "../formats/labels.ts";
import { isVersion1Fingerprint, isVersion1RecordInUse } from "../formats/legacy/version1.ts";
import { getBackoffMs } from "../internal/backoff.ts";
import { sleep } from "../internal/clock.ts";
import { StoreError } from "../stores/errors.ts";
import { getGracePeriodMs, isErased, readFlags } from "../stores/state_machine.ts";
import { type Claim, isRunningUnder, type Lease, type StoredRecord } from "../stores/types.ts";
import { ClaimSender } from "./claim_sender.ts";
import type { StoreClient } from "./store_client.ts";
import type { Job, RejectionCode } from "./types.ts";

export interface AcquiredLease {
  readonly kind: "acquired";
  readonly lease: Lease;
  readonly record: StoredRecord;
  /** The decrypted journal of earlier attempts, if any of them began a step. */
  readonly journal: Journal | undefined;
  /** The earliest time at which the lease can have started. */
  readonly acquiredAt: number;
  /** When the grant arrived, from which renewals and `maxRunMs` are counted. */
  readonly grantedAt: number;
}

/** Why a request does not run: it replays a finished record, or is rejected. */
export type NotAcquired =
  | { readonly kind: "finished"; readonly record: StoredRecord }
  | { readonly kind: "rejected"; readonly code: RejectionCode; readonly cause?: StoreError };

type AcquireResult = AcquiredLease | NotAcquired;

const IN_PROGRESS: NotAcquired = { kind: "rejected", code: "in_progress" };
const PAYLOAD_MISMATCH: NotAcquired = { kind: "rejected", code: "payload_mismatch" };
const WAIT_BACKOFF = { firstMs: 5, maxMs: 160 };

/** Claims the job's key, and waits up to `waitMs` for a running duplicate. */
export async function acquireLease<T>(client: StoreClient, job: Job<T>): Promise<AcquireResult> {
  const { clock, waitMs } = client.context;
  const waitDeadline = waitMs > 0 ? clock.now() + waitMs : -Infinity;
  try {
    if (job.version1Id) await selectVersion1Id(client, job.version1Id);
    let sender = new ClaimSender(client, job);
    for (let tryCount = 1;; tryCount++) {
      const record = await sender.reserve(sender.claim);
      const result = isNewOrFinished(record, sender.claim)
        ? interpretRecord(sender, record, undefined)
        : await resolveConflict(sender, job, record);

      if (result.kind === "acquired" && client.id !== job.id && !isTakeover(result)) {
        // The version 1 record has expired since it was read, so other retries use `job.id`.
        sender.releaseInBackground();
        client.id = job.id;
        sender = new ClaimSender(client, job);
        continue;
      }
      if (result !== IN_PROGRESS) return result;
      const remainingMs = Math.ceil(waitDeadline - clock.now());
      if (remainingMs <= 0) return result;
      await sleep(Math.min(getBackoffMs(tryCount, WAIT_BACKOFF), remainingMs), clock);
    }
  } catch (error) {
    return rejectUnavailable(error);
  }
}

/** What a replaced owner sends instead of its own result: what a retry would get, or `in_progress`. */
export async function readReplacement(client: StoreClient, lease: Lease): Promise<NotAcquired> {
  try {
    const record = await client.send(() => client.context.store.inspect(lease.id));
    return record?.state === "finished" ? interpretForeignRecord(record, lease) : IN_PROGRESS;
  } catch (error) {
    return rejectUnavailable(error);
  }
}

/** The two usual replies: a grant with no earlier attempt's data, and a record to replay. */
function isNewOrFinished(record: StoredRecord, claim: Claim): boolean {
  if (record.fingerprint !== claim.fingerprint) return false;
  if (record.state === "finished") return true;
  // Other labels are an earlier attempt's, and may have an encryption flag that needs a keyring.
  return record.owner === claim.owner && !record.progress && record.labels === claim.labels;
}

/** Handles every other reply, with further claims if the key is free or its lease has expired. */
async function resolveConflict<T>(
  sender: ClaimSender,
  job: Job<T>,
  record: StoredRecord,
): Promise<AcquireResult> {
  const { id, owner, fingerprint } = sender.claim;
  if (record.owner === owner || isErased(id, record)) return await readAndInterpret(sender, record);
  if (record.fingerprint !== fingerprint) {
    const isVersion1Match = isVersion1Fingerprint(record.fingerprint) &&
      record.fingerprint === await job.getVersion1Fingerprint?.();
    if (!isVersion1Match) return PAYLOAD_MISMATCH;
    sender.claim = { ...sender.claim, fingerprint: record.fingerprint };
  }
  if (record.state !== "free" && !record.lapsed) {
    return interpretForeignRecord(record, sender.claim);
  }

  // An earlier attempt has died or is suspended. A record that this process cannot read stays unchanged.
  await readJournal(sender.client, record);
  if (record.lapsed) return await handleExpiredLease(sender, record);
  const claim = { ...sender.claim, stopsAtProgress: false };
  return await readAndInterpret(sender, await sender.reserve(claim));
}

/**
 * A lease can expire during a store outage while its owner is still running. So the first claim that
 * finds an expired lease starts a grace period, and the owner counts as dead only after that. The
 * store contract calls a grace period a "notice", and the flags "marks".
 */
async function handleExpiredLease(
  sender: ClaimSender,
  record: StoredRecord,
): Promise<AcquireResult> {
  const { claim, client } = sender;
  const graceToken = findExpiredGraceToken(sender, record);
  if (!graceToken && record.marks !== undefined) {
    const extended = await sender.reserve({ ...claim, givesNotice: true });
    // A wrapper that drops `givesNotice` leaves the record unchanged.
    const wasIgnored = extended.lapsed && !readFlags(claim.id, extended).graceToken;
    if (!wasIgnored) return await readAndInterpret(sender, extended);
  }
  if (client.context.onAbandoned === "refuse") return { kind: "rejected", code: "outcome_unknown" };
  const takeover = { ...claim, takeover: true, afterNotice: graceToken };
  return await readAndInterpret(sender, await sender.reserve(takeover));
}

/** The token of the record's grace period, unless this process has seen an outage since its start. */
function findExpiredGraceToken(
  { client, claim, sentAt }: ClaimSender,
  record: StoredRecord,
): string | undefined {
  const { load, leaseMs } = client.context;
  const flags = readFlags(claim.id, record);
  const startedAt = sentAt - (record.lapsedForMs ?? 0) - getGracePeriodMs(flags, leaseMs);
  return load.unreachableAt < startedAt ? flags.graceToken : undefined;
}

/** As `interpretRecord`. It first decrypts the journal of a granted record, or else releases it. */
async function readAndInterpret(sender: ClaimSender, record: StoredRecord): Promise<AcquireResult> {
  if (!isRunningUnder(record, sender.claim)) return interpretForeignRecord(record, sender.claim);
  const journal = await readJournal(sender.client, record).catch((error) => {
    sender.releaseInBackground();
    throw error;
  });
  return interpretRecord(sender, record, record.progress ? journal : undefined);
}

/** Converts the reply to a claim into a result, without attempting a takeover. */
function interpretRecord(
  sender: ClaimSender,
  record: StoredRecord,
  journal: Journal | undefined,
): AcquireResult {
  const { client, claim, acquiredAt, grantedAt } = sender;
  if (!isRunningUnder(record, claim)) return interpretForeignRecord(record, claim);
  if (client.tracked.findAttempt(claim.id)) {
    // Another request of this process has started the id since this claim was sent.
    sender.releaseInBackground();
    return IN_PROGRESS;
  }
  const lease = sender.toLease(record.attempt, readFlags(claim.id, record).bound);
  return { kind: "acquired", lease, record, journal, acquiredAt, grantedAt };
}

/** The result for a record whose lease `claim` does not hold. */
function interpretForeignRecord(record: StoredRecord, claim: Claim): NotAcquired {
  if (isErased(claim.id, record)) return { kind: "rejected", code: "response_unavailable" };
  if (record.fingerprint !== claim.fingerprint) return PAYLOAD_MISMATCH;
  return record.state === "finished" ? { kind: "finished", record } : IN_PROGRESS;
}

async function readJournal(
  client: StoreClient,
  { labels, progress = "" }: StoredRecord,
): Promise<Journal> {
  const { keyring } = client.context;
  try {
    // A bound key keeps its encryption flag, under which a plaintext result would be corrupt.
    if (hasEncryptionFlag(labels)) requireKeyring(keyring);
    return await decryptJournal(progress, client.id, keyring);
  } catch (error) {
    throw client.reportUnreadable(error);
  }
}

/** Makes `client` use the id of format version 1, if an operation is stored under that. */
async function selectVersion1Id(client: StoreClient, version1Id: string): Promise<void> {
  const record = await client.send(() => client.context.store.inspect(version1Id));
  if (record && isVersion1RecordInUse(record, readFlags(version1Id, record))) {
    client.id = version1Id;
  }
}

function isTakeover({ lease, record }: AcquiredLease): boolean {
  // A store without flags binds no key.
  return record.marks === undefined ? lease.attempt > 1 : lease.bound === true;
}

function rejectUnavailable(error: unknown): NotAcquired {
  if (!(error instanceof StoreError)) throw error;
  return { kind: "rejected", code: "store_unavailable", cause: error };
}
