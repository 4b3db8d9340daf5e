// The protocol from top to bottom: hash, acquire the lease, run the handler, classify, finalize.

import {
  computeId,
  computeSaltedDigest,
  encodeIdentity,
  type Identity,
  NO_FINGERPRINT,
  normalizeIdentity,
  toFingerprint,
} from "../formats/identity.ts";
import type { Labels } from "../formats/labels.ts";
import { computeVersion1Fingerprint } from "../formats/legacy/version1.ts";
import { UNKNOWN } from "../formats/result.ts";
import type { Payload } from "../internal/sha256.ts";
import { acquireLease, readReplacement } from "./acquire.ts";
import { OwnerReplacedError, RunningAttempt } from "./attempt.ts";
import type { HandlerResult } from "./classify.ts";
import { IdempotencyError } from "./errors.ts";
import type { Context } from "./options.ts";
import { replayOrReject } from "./replay.ts";
import { RunningOperation } from "./running_operation.ts";
import { StoreClient } from "./store_client.ts";
import type { Job, ResultAdapter } from "./types.ts";

/** A request or a call, as its entry point has read it. */
export interface Submission<T> {
  /** A request's method is in upper case, and its path is as in its URL. */
  readonly identity: Identity;
  /** `undefined` if nothing is compared. */
  readonly payload: Payload | undefined;
  /** Encodes the payload as format version 1 did, if that differs. */
  readonly encodeVersion1Payload?: () => Payload | Promise<Payload>;
  readonly labels: Labels | undefined;
  readonly handle: Job<T>["handle"];
}

/** Computes the id and the fingerprint of a submission, and then calls `execute`. */
export function submit<T>(
  context: Context,
  adapter: ResultAdapter<T>,
  submission: Submission<T>,
): Promise<T> {
  const { hashId, hashPayload } = context;
  const { identity, payload } = submission;
  const normalized = normalizeIdentity(identity);
  const encodedIdentity = encodeIdentity(normalized);
  const id = computeId(hashId, encodedIdentity);
  const version1Id = normalized === identity
    ? undefined
    : computeId(hashId, encodeIdentity(identity));
  const digest = payload && computeSaltedDigest(hashPayload, encodedIdentity, payload);

  function executeJob(id: string, version1Id?: string, digest?: string): Promise<T> {
    return execute(context, adapter, {
      key: identity.key,
      id,
      fingerprint: digest ? toFingerprint(digest, identity) : NO_FINGERPRINT,
      version1Id,
      getVersion1Fingerprint: () => computeVersion1(context, submission),
      labels: submission.labels,
      handle: submission.handle,
    });
  }
  if (typeof id !== "string" || typeof version1Id === "object") {
    return Promise.all([id, version1Id, digest]).then((hashes) => executeJob(...hashes));
  }
  if (typeof digest === "object") return digest.then((text) => executeJob(id, version1Id, text));
  return executeJob(id, version1Id, digest);
}

async function computeVersion1<T>(
  { hashPayload }: Context,
  { payload, encodeVersion1Payload }: Submission<T>,
): Promise<string> {
  if (!payload) return NO_FINGERPRINT;
  return await computeVersion1Fingerprint(hashPayload, await encodeVersion1Payload?.() ?? payload);
}

/** Resolves with the handler's value, a replay or a rejection, or rejects with the handler's error. */
export async function execute<T>(
  context: Context,
  adapter: ResultAdapter<T>,
  job: Job<T>,
): Promise<T> {
  const client = new StoreClient(context, job.id, job.labels);
  client.tracked.retain();
  try {
    const acquired = await acquireLease(client, job);
    if (acquired.kind !== "acquired") return replayOrReject(client, adapter, acquired);

    const attempt = new RunningAttempt(client, adapter, acquired);
    const result = await attempt.run(() => job.handle(new RunningOperation(job.key, attempt)));

    const action = attempt.classifier.classify(result);
    if (action.kind === "record") {
      try {
        return await adapter.capture(action.value, attempt);
      } catch (error) {
        return await handleCaptureFailure(attempt, error);
      }
    }
    if (action.kind === "confirm") return await confirmCommit(attempt, result);
    if (action.kind === "unknown") await attempt.recordUnchecked(UNKNOWN);
    if (action.kind === "release") await attempt.release(result);
    if (action.kind === "suspend") await attempt.suspend(attempt.steps!, result);
    return await unwrapResult(adapter, result);
  } finally {
    client.tracked.release();
  }
}

/** Resolves with what a replaced owner sends, and rethrows any other `error`. */
async function handleCaptureFailure<T>(attempt: RunningAttempt<T>, error: unknown): Promise<T> {
  const { client, adapter, lease } = attempt;
  await attempt.abortStream();
  if (!(error instanceof OwnerReplacedError)) throw error;
  return await replayOrReject(client, adapter, await readReplacement(client, lease));
}

/** After `atomically`: withholds a success unless the store shows that the transaction committed. */
async function confirmCommit<T>(attempt: RunningAttempt<T>, result: HandlerResult<T>): Promise<T> {
  const { adapter, classifier, renewer } = attempt;
  // The handler may have had effects outside the transaction, so no other payload may reuse the key.
  renewer.bindKey();
  const status = await attempt.release(result);
  const isUnconfirmedSuccess = status !== "recorded" && result.kind === "returned" &&
    classifier.isSuccess(result.value);
  if (!isUnconfirmedSuccess) return await unwrapResult(adapter, result);
  if (status === "pending") return await adapter.reject("store_unavailable");
  throw new IdempotencyError("not_committed");
}

function unwrapResult<T>(adapter: ResultAdapter<T>, result: HandlerResult<T>): T | Promise<T> {
  if (result.kind === "threw") throw result.error;
  return result.kind === "returned" ? result.value : adapter.reject("outcome_unknown");
}
