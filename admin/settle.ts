import { DecryptionError, type Encryption, Keyring } from "../formats/encryption.ts";
import { encodeFlags } from "../formats/flags.ts";
import { getFingerprintKind } from "../formats/identity.ts";
import { decodeJournal, decryptJournal } from "../formats/journal.ts";
import { hasEncryptionFlag } from "../formats/labels.ts";
import {
  deserializeResult,
  isEncryptedResult,
  type Result,
  serializeResult,
} from "../formats/result.ts";
import { ResponseRecorder } from "../http/response_recorder.ts";
import { getBackoffMs } from "../internal/backoff.ts";
import { sleep } from "../internal/clock.ts";
import { checkNoOthers, checkType } from "../internal/validation.ts";
import { captureResponse } from "../middleware/fetch/capture.ts";
import type { Recorder } from "../protocol/types.ts";
import { planGracePeriod, readFlags } from "../stores/state_machine.ts";
import type { Changes, Store, StoredRecord } from "../stores/types.ts";
import { summarizeRecord } from "./summary.ts";
import { checkId, checkMethod } from "./validation.ts";

/** Options of {@linkcode settle}. */
export interface SettleOptions {
  /** The application's keys. The first encrypts the outcome, so the application must have it. */
  encryption?: Encryption;
  /** Called with the duration of the grace period that `settle` starts for an abandoned operation. */
  onNotice?: (ms: number) => unknown;
}

/** Why {@linkcode settle} left a record unchanged. */
export type SettleErrorCode =
  /** There is no such record. */
  | "absent"
  /** Its owner is alive, or a retry has taken it over. */
  | "running"
  /** It has an outcome other than a 5xx, was erased, is free for a retry, or is corrupt. */
  | "not_open"
  /** A request's record was given a value, or a `once` call's record was given a response. */
  | "wrong_kind"
  /** It was written with `encryption`, and the keys are missing or do not decrypt it. */
  | "sealed";

/** {@linkcode settle} rejected a record. */
export class SettleError extends Error {
  /** Always `"SettleError"`. */
  override readonly name: string = "SettleError";
  /** The reason for the rejection. */
  readonly code: SettleErrorCode;

  /** Creates an error with the given code. */
  constructor(code: SettleErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}

const GRACE_PERIOD_POLLING = { firstMs: 10, maxMs: 250 };

/**
 * Starts the owner token of an outcome whose key or kind the record could not confirm. If either was
 * wrong, retries get 503, so such an outcome can be replaced.
 */
const UNVERIFIED_PREFIX = "unverified-";

/**
 * Records the result of an `unknown`, `abandoned` or `waiting` operation, or replaces a 5xx. Retries
 * then replay it: a `Response` for a request, or a value for a `once` call. The owner of an abandoned
 * operation first gets a grace period of half its lease. Any other record is rejected with a
 * {@linkcode SettleError}.
 *
 * A record with no encrypted data cannot show that the key is wrong. In that case, call this again with
 * the correct key.
 */
export async function settle(
  store: Store,
  id: string,
  responseOrValue: unknown,
  { encryption, onNotice = () => {}, ...others }: SettleOptions = {},
): Promise<void> {
  checkMethod(store, "amend", "settle");
  checkId(id);
  checkNoOthers(others);
  checkType("onNotice", onNotice, "function");
  const keyring = encryption === undefined ? undefined : new Keyring(encryption);
  const result = await toResult(responseOrValue);
  // A new owner token fences late writes of the previous owner.
  const token = crypto.randomUUID();
  const finished: Changes = {
    state: "finished",
    result: await serializeResult(result, id, keyring),
    progress: "",
    marks: encodeFlags({ leaseMs: 0 }),
  };

  for (let pollCount = 1;; pollCount++) {
    const record = await store.inspect(id);
    if (!record) throw new SettleError("absent", `There is no record ${id}`);
    // A driver may have resent the write, and returned the result of the second copy.
    if (record.owner.endsWith(token)) return;
    const { outcome, notice: hasGracePeriod } = summarizeRecord(id, record);
    if (outcome === "response" || outcome === "value") {
      await checkResultReplaceable(id, record, result, keyring);
    } else if (outcome === "running" && !hasGracePeriod) {
      throw new SettleError("running", `Record ${id} is running`);
    } else if (!["unknown", "abandoned", "waiting", "running"].includes(outcome)) {
      throw createNotOpenError(id, outcome);
    }
    checkKind(id, record, result);
    await checkKeys(id, record, keyring);

    if (outcome === "running") {
      // The grace period ends either with the owner's renewal or with an abandoned record.
      await sleep(getBackoffMs(pollCount, GRACE_PERIOD_POLLING));
    } else if (outcome === "abandoned" && !hasGracePeriod) {
      const gracePeriod = planGracePeriod(readFlags(id, record), token);
      if (await store.amend!(id, record, gracePeriod)) await onNotice(gracePeriod.leaseMs);
    } else {
      const owner = await isVerified(id, record, encryption) ? token : UNVERIFIED_PREFIX + token;
      if (await store.amend!(id, record, { ...finished, owner })) return;
    }
  }
}

/** Applies the rules for a handler's result, and throws a `TypeError` if it could not be replayed. */
async function toResult(responseOrValue: unknown): Promise<Result> {
  if (!(responseOrValue instanceof Response)) {
    const { encodeValue } = await import("../formats/value.ts");
    return { kind: "value", text: encodeValue(responseOrValue) };
  }
  const results: Result[] = [];
  // With `isAtomic`, a stream is read to its end before it is recorded.
  const recorder: Recorder = {
    isAtomic: true,
    record: (result) => Promise.resolve(results.push(result)),
    abortStream: () => Promise.resolve(),
    startStream() {},
  };
  // The caller's response stays unread, so that it can settle many records.
  const response = responseOrValue.clone() as Response;
  await captureResponse(response, new ResponseRecorder(recorder, Infinity, []));
  if (results[0]?.kind !== "response") throw new TypeError("This response could not be replayed");
  return results[0];
}

async function checkResultReplaceable(
  id: string,
  record: StoredRecord,
  replacement: Result,
  keyring: Keyring | undefined,
): Promise<void> {
  const stored = await deserializeResult(record.result, id, keyring).catch((error) => {
    if (error instanceof DecryptionError) return undefined;
    throw createNotOpenError(id, "corrupt");
  });
  if (record.owner.startsWith(UNVERIFIED_PREFIX) && stored?.kind !== replacement.kind) return;
  if (!stored) throw new SettleError("sealed", `No key decrypts the result of record ${id}`);
  const isServerError = stored.kind === "response" && stored.head.status >= 500;
  if (!isServerError) throw createNotOpenError(id, stored.kind);
}

function createNotOpenError(id: string, outcome: string): SettleError {
  const expected = '"unknown", "abandoned", "waiting" or a 5xx';
  return new SettleError("not_open", `Record ${id} is "${outcome}", not ${expected}`);
}

function checkKind(id: string, { fingerprint }: StoredRecord, result: Result): void {
  const kind = getFingerprintKind(fingerprint);
  if (kind === "request" && result.kind !== "response") {
    throw new SettleError("wrong_kind", `Record ${id} is for a request, and needs a response`);
  }
  if (kind === "call" && result.kind !== "value") {
    throw new SettleError("wrong_kind", `Record ${id} is for a once function, and needs a value`);
  }
}

async function checkKeys(id: string, record: StoredRecord, keyring?: Keyring): Promise<void> {
  if (hasEncryptionFlag(record.labels) && !keyring) {
    throw new SettleError("sealed", `Record ${id} is encrypted, and needs the application's keys`);
  }
  await decryptJournal(record.progress ?? "", id, keyring).catch((error) => {
    if (!(error instanceof DecryptionError)) throw error;
    throw new SettleError("sealed", `No key decrypts the steps of record ${id}`);
  });
}

/** Whether the record confirms its kind, and that the application has the key that encrypts. */
async function isVerified(
  id: string,
  record: StoredRecord,
  encryption: Encryption | undefined,
): Promise<boolean> {
  if (!getFingerprintKind(record.fingerprint)) return false;
  if (!encryption) return true;
  if (record.owner.startsWith(UNVERIFIED_PREFIX)) return false;

  const { result, progress = "" } = record;
  const firstKey = new Keyring({ keys: encryption.keys.slice(0, 1) });
  const hasEncryptedStep = decodeJournal(progress).some((entry) => entry.isEncrypted);
  if (!isEncryptedResult(result) && !hasEncryptedStep) return false;
  const decryption = isEncryptedResult(result)
    ? deserializeResult(result, id, firstKey)
    : decryptJournal(progress, id, firstKey);
  return await decryption.then(() => true, () => false);
}
