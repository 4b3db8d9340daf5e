// The last phase: the one write that ends an attempt, retried until it succeeds.

import { encodeResult, type Result, serializeResult, UNAVAILABLE } from "../formats/result.ts";
import type { StoreError } from "../stores/errors.ts";
import type { Lease, Store } from "../stores/types.ts";
import { type ResultSummary, summarizeResult } from "./events.ts";
import type { LeaseRenewer } from "./lease_renewer.ts";
import type { StoreCall } from "./store_call.ts";
import type { StoreClient } from "./store_client.ts";
import { LARGE_WRITE_BYTES, startWrite, WriteGate } from "./write_gate.ts";

/**
 * The result of the final write. A release is `recorded` if a transaction had finished the record.
 * `pending` means that the write has not succeeded.
 */
export type FinalizeStatus = "recorded" | "released" | "lost" | "pending";

/** What the final write needs of its attempt. */
export interface FinalizingAttempt {
  readonly client: StoreClient;
  readonly lease: Lease;
  /** Read only after a failure. */
  readonly renewer: LeaseRenewer;
  /**
   * Called once: when the write has succeeded, or with `pending` when the retries end. `written`
   * describes the result that was sent, which is `unavailable` if the handler's was too large.
   */
  end(status: FinalizeStatus, written: ResultSummary | undefined): void;
}

type FinalWrite =
  | { readonly kind: "release"; readonly beforeRelease?: () => Promise<void> }
  | { readonly kind: "record"; readonly text: string; readonly summary: ResultSummary };

/** The reply to `complete` or `release`. */
type Reply = boolean | "released" | "finished" | "lost";

/** Replaces a result that the store cannot hold. */
const RECORD_UNAVAILABLE = {
  kind: "record",
  text: encodeResult(UNAVAILABLE),
  summary: summarizeResult(UNAVAILABLE),
} as const;
/** A large result that fails more often than this while renewals succeed is too large for the store. */
const MAX_REJECTIONS = 3;

/**
 * Finishes the record. It resolves after one try; if the status is `pending`, the retries continue in
 * the background.
 */
export function recordResult(attempt: FinalizingAttempt, result: Result): Promise<FinalizeStatus> {
  const summary = summarizeResult(result);
  const text = serializeResult(result, attempt.lease.id, attempt.client.context.keyring);
  if (typeof text === "string") return finalize(attempt, { kind: "record", text, summary });
  return text.then(
    (text) => finalize(attempt, { kind: "record", text, summary }),
    () => finalize(attempt, RECORD_UNAVAILABLE),
  );
}

/** Frees the key, unless a transaction has finished the record. `beforeRelease` runs in each try. */
export function releaseKey(
  attempt: FinalizingAttempt,
  beforeRelease?: () => Promise<void>,
): Promise<FinalizeStatus> {
  return finalize(attempt, { kind: "release", beforeRelease });
}

function finalize(attempt: FinalizingAttempt, write: FinalWrite): Promise<FinalizeStatus> {
  const call = startFinalWrite(attempt, write);
  return call.result.then((reply) => endAttempt(attempt, write, reply), (cause) => {
    const gate = new WriteGate(attempt.client, attempt.renewer);
    if (isTooLarge(write, gate.reportFailure(call, cause))) {
      return finalize(attempt, RECORD_UNAVAILABLE);
    }
    retryInBackground(attempt, gate, write, call);
    return "pending";
  });
}

/** Renewals continue meanwhile, so that a key whose handler has run is not taken over. */
async function retryInBackground(
  attempt: FinalizingAttempt,
  gate: WriteGate,
  write: FinalWrite,
  firstCall: StoreCall<Reply>,
): Promise<void> {
  const { client, renewer } = attempt;
  const { load, leaseMs, retentionMs } = client.context;
  const byteCount = getBudgetedByteCount(write);
  let rejectionCount = 0;
  /** A reply to `complete`, even one that arrives after its timeout, needs no retry. */
  let outcome: { sent: FinalWrite; reply: Reply } | undefined;

  function acceptLateReply(sent: FinalWrite, call: StoreCall<Reply>): void {
    if (sent.kind === "record") call.reply.then((reply) => outcome ??= { sent, reply }, () => {});
  }

  async function send(sent: FinalWrite): Promise<typeof outcome> {
    const call = startFinalWrite(attempt, sent);
    try {
      return { sent, reply: await call.result };
    } catch (cause) {
      const error = gate.reportFailure(call, cause);
      acceptLateReply(sent, call);
      if (isTooLarge(sent, error)) return await send(RECORD_UNAVAILABLE);
      throw error;
    }
  }

  acceptLateReply(write, firstCall);
  load.pendingWriteCount++;
  load.pendingBytes += byteCount;
  const result = await client.retry(leaseMs + retentionMs, async () => {
    if (outcome || !gate.isOpen) return outcome;
    if (byteCount > LARGE_WRITE_BYTES) {
      rejectionCount = await renewer.renew() ? rejectionCount + 1 : 0;
    }
    return await send(rejectionCount > MAX_REJECTIONS ? RECORD_UNAVAILABLE : write);
  });
  load.pendingWriteCount--;
  load.pendingBytes -= byteCount;
  if (result) endAttempt(attempt, result.sent, result.reply);
  else attempt.end("pending", undefined);
}

function startFinalWrite(attempt: FinalizingAttempt, write: FinalWrite): StoreCall<Reply> {
  const { client } = attempt;
  const { store } = client.context;
  return startWrite(client, getBudgetedByteCount(write), () => callStore(store, attempt, write));
}

function callStore(store: Store, attempt: FinalizingAttempt, write: FinalWrite): Promise<Reply> {
  if (write.kind === "release") {
    const release = (): Promise<Reply> => store.release(attempt.lease);
    return write.beforeRelease ? write.beforeRelease().then(release) : release();
  }
  // An operator needs the journal to investigate an unknown outcome.
  const isUnknown = write.summary.result === "unknown";
  const { lease } = attempt;
  return store.complete(isUnknown ? { ...lease, keepsProgress: true } : lease, write.text);
}

function endAttempt(attempt: FinalizingAttempt, write: FinalWrite, reply: Reply): FinalizeStatus {
  const status = !reply || reply === "lost" ? "lost" : reply === "released" ? reply : "recorded";
  attempt.end(status, write.kind === "record" ? write.summary : undefined);
  return status;
}

function isTooLarge(write: FinalWrite, error: StoreError): boolean {
  return error.code === "full" && getBudgetedByteCount(write) > 0;
}

/** The size of `write`, or 0 if it fits in the space that every record has for a result's tag. */
function getBudgetedByteCount(write: FinalWrite): number {
  const isMinimal = write.kind === "release" || write.text.length <= RECORD_UNAVAILABLE.text.length;
  return isMinimal ? 0 : write.text.length;
}
