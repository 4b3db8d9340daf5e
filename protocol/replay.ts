// Responds to a request that does not run: with the recorded result, or with a rejection.

import type { Keyring } from "../formats/encryption.ts";
import {
  decodeResult,
  deserializeResult,
  hasUnexpectedPlaintext,
  isEncryptedResult,
  type Result,
} from "../formats/result.ts";
import { encodeUtf8 } from "../internal/bytes.ts";
import type { StoreError } from "../stores/errors.ts";
import type { NotAcquired } from "./acquire.ts";
import { summarizeResult } from "./events.ts";
import type { StoreClient } from "./store_client.ts";
import type { RejectionCode, ResultAdapter } from "./types.ts";

/** A shorter result costs less to decode again than to look up. */
const MIN_SHARED_LENGTH = 64 * 1024;

interface SharedResult {
  readonly text: string;
  readonly keyring: Keyring | undefined;
  readonly result: Promise<Result>;
}

/** By record id. The references are weak, so the cache holds no memory past a full collection. */
const sharedResults = new Map<string, WeakRef<SharedResult>>();
const cleanup = new FinalizationRegistry<string>((id) => {
  if (!sharedResults.get(id)?.deref()) sharedResults.delete(id);
});

/** It returns a promise only to reject, to decrypt or to decompress. */
export function replayOrReject<T>(
  client: StoreClient,
  adapter: ResultAdapter<T>,
  reason: NotAcquired,
): T | Promise<T> {
  if (reason.kind === "rejected") return reject(client, adapter, reason.code, reason.cause);
  let result: Result | Promise<Result>;
  try {
    if (hasUnexpectedPlaintext(reason.record)) {
      throw new SyntaxError("Plaintext result in an encrypted record");
    }
    result = deserializeShared(reason.record.result, client.id, client.context.keyring);
  } catch (error) {
    return rejectUnreadable(client, adapter, error);
  }
  if (!(result instanceof Promise)) return replay(client, adapter, result);
  return result.then(
    (decrypted) => replay(client, adapter, decrypted),
    (error) => rejectUnreadable(client, adapter, error),
  );
}

function replay<T>(client: StoreClient, adapter: ResultAdapter<T>, result: Result): T | Promise<T> {
  const { onDuplicate } = client.context;
  if (result.kind === "unknown") return reject(client, adapter, "outcome_unknown");
  if (onDuplicate === "conflict") return reject(client, adapter, "already_completed");
  if (result.kind === "unavailable") return reject(client, adapter, "response_unavailable");

  function emitReplayed(value: T): T {
    client.emit("replayed", summarizeResult(result));
    return value;
  }
  let value: T | Promise<T>;
  try {
    value = adapter.replay(result);
  } catch (error) {
    return rejectUnreadable(client, adapter, error);
  }
  if (!(value instanceof Promise)) return emitReplayed(value);
  return value.then(emitReplayed, (error) => rejectUnreadable(client, adapter, error));
}

function rejectUnreadable<T>(
  client: StoreClient,
  adapter: ResultAdapter<T>,
  error: unknown,
): T | Promise<T> {
  return reject(client, adapter, "store_unavailable", client.reportUnreadable(error));
}

function reject<T>(
  client: StoreClient,
  adapter: ResultAdapter<T>,
  code: RejectionCode,
  cause?: StoreError,
): T | Promise<T> {
  const status = adapter.getRejectionStatus?.(code);
  client.emit("refused", status ? { code, status } : { code });
  return adapter.reject(code, cause);
}

/** Concurrent replays of one large record get the same result object, which they must not modify. */
function deserializeShared(
  text: string,
  id: string,
  keyring: Keyring | undefined,
): Result | Promise<Result> {
  if (text.length < MIN_SHARED_LENGTH) {
    return isEncryptedResult(text) ? deserializeResult(text, id, keyring) : decodeResult(text);
  }
  const cached = sharedResults.get(id)?.deref();
  if (cached?.text === text && cached.keyring === keyring) return cached.result;

  const shared = {
    text,
    keyring,
    result: deserializeResult(text, id, keyring).then(encodeTextBody),
  };
  sharedResults.set(id, new WeakRef(shared));
  cleanup.register(shared, id);
  return shared.result;
}

/** A runtime would encode a text body once for each response. */
function encodeTextBody(result: Result): Result {
  if (result.kind !== "response" || typeof result.body !== "string") return result;
  return { ...result, body: encodeUtf8(result.body) };
}
