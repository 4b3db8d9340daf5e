import type { StoreError } from "../stores/errors.ts";
import type { LeaseRenewer } from "./lease_renewer.ts";
import type { StoreCall } from "./store_call.ts";
import type { StoreClient } from "./store_client.ts";

/** Stores queue writes of about this size or more behind each other. */
export const LARGE_WRITE_BYTES = 16 * 1024;

/**
 * Decides when a timed-out write may be sent again. A driver keeps a write in its queue after the
 * timeout, so while the store is unresponsive or busy, each retry would only add another copy.
 */
export class WriteGate {
  /** The error of the latest failed write, even if it arrived after the timeout. */
  latestError: unknown;
  readonly #client: StoreClient;
  readonly #renewer: LeaseRenewer;
  /** The write that has timed out and has no reply yet. */
  #inFlight: StoreCall<unknown> | undefined;
  #failedAt = -Infinity;

  constructor(client: StoreClient, renewer: LeaseRenewer) {
    this.#client = client;
    this.#renewer = renewer;
  }

  /** An in-flight write is presumed lost once a later renewal has got a reply, unless it is queued. */
  get isOpen(): boolean {
    if (!this.#inFlight) return true;
    const { clock, load: { latestLargeWrite }, storeTimeoutMs } = this.#client.context;
    const isQueued = latestLargeWrite.sentAt <= this.#inFlight.queuedAt &&
      clock.now() - latestLargeWrite.returnedAt < storeTimeoutMs;
    return this.#renewer.repliedRenewalSentAt > this.#failedAt && !isQueued;
  }

  /** As `StoreClient.send`. */
  send<T>(byteCount: number, write: () => Promise<T>): Promise<T> {
    const call = startWrite(this.#client, byteCount, write);
    this.latestError = undefined;
    this.#inFlight = undefined;
    return call.result.catch((cause) => {
      throw this.reportFailure(call, cause);
    });
  }

  /** As `StoreClient.reportCallFailure`. It closes the gate until `call` has a reply. */
  reportFailure(call: StoreCall<unknown>, cause: unknown): StoreError {
    const onReply = (error: unknown): void => {
      this.latestError = error;
      if (this.#inFlight === call) this.#inFlight = undefined;
    };
    this.#failedAt = this.#client.context.clock.now();
    this.#inFlight = call;
    call.reply.then(() => onReply(undefined), onReply);
    return this.#client.reportCallFailure(cause);
  }
}

/** As `StoreClient.start`. It also notes the progress of the store's queue of large writes. */
export function startWrite<T>(
  client: StoreClient,
  byteCount: number,
  write: () => Promise<T>,
): StoreCall<T> {
  const call = client.start(write);
  if (byteCount <= LARGE_WRITE_BYTES) return call;

  const { clock, load } = client.context;
  const sentAt = clock.now();
  call.queuedAt = sentAt;
  call.reply.then(() => {
    load.latestLargeWrite = { sentAt, returnedAt: clock.now() };
  }, () => {});
  return call;
}
