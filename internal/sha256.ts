// SHA-256 through WebCrypto, `node:crypto` or a custom function. All give the same digests.

import nodeCrypto from "node:crypto";
import {
  type Bytes,
  concatBytes,
  encodeUtf8,
  MAX_BYTES_PER_UNIT,
  toText,
} from "../internal/bytes.ts";

/** A SHA-256 of bytes, synchronous or not. */
export type Sha256 = (
  data: Uint8Array<ArrayBuffer>,
) => ArrayBuffer | Uint8Array | Promise<ArrayBuffer | Uint8Array>;

/** The input of a hash: the concatenation of these parts, with strings encoded as UTF-8. */
export type Payload = readonly (string | Uint8Array)[];

type DigestEncoding = "hex" | "base64url";

export type Hasher = (payload: Payload, encoding: DigestEncoding) => string | Promise<string>;

const SMALL_BYTES = 16 * 1024;
const MAX_SCRATCH_BYTES = 4 * 1024 * 1024;
/** WebCrypto copies its input before it returns, so one buffer is reused to avoid allocation. */
let scratch = new Uint8Array(SMALL_BYTES);
let latestShortDigest: Promise<unknown> | undefined;
const encoder = new TextEncoder();

export function createHasher(sha256: Sha256 | "sync" | undefined): Hasher {
  if (sha256 === undefined) return hashWithWebCrypto;
  if (sha256 === "sync") return hashSynchronously;
  if (typeof sha256 !== "function") throw new TypeError('"sha256" must be "sync" or a function');
  return async (payload, encoding) => formatDigest(await sha256(concatenate(payload)), encoding);
}

/**
 * Waking WebCrypto's worker thread costs more than a short digest. So digests that are requested while
 * a short one is in flight wait for it, and then start as a batch.
 */
async function hashWithWebCrypto(
  payload: Payload,
  encoding: DigestEncoding,
): Promise<string> {
  await latestShortDigest;
  const bytes = concatenateInScratch(payload);
  const digest = crypto.subtle.digest("SHA-256", bytes);
  if (bytes.length <= SMALL_BYTES) latestShortDigest = digest.catch(() => {});
  return formatDigest(await digest, encoding);
}

export function hashSynchronously(payload: Payload, encoding: DigestEncoding): string {
  if (payload.length === 1) return nodeCrypto.hash("sha256", payload[0]!, encoding);
  const isSmall = getMaxByteLength(payload) <= SMALL_BYTES;
  if (isSmall) return nodeCrypto.hash("sha256", concatenateInScratch(payload), encoding);
  const hash = nodeCrypto.createHash("sha256");
  for (const part of payload) hash.update(part);
  return hash.digest(encoding);
}

function concatenate(payload: Payload): Bytes {
  return concatBytes(payload.map((part) => typeof part === "string" ? encodeUtf8(part) : part));
}

/** As `concatenate`, but the next call may overwrite the result. */
function concatenateInScratch(payload: Payload): Bytes {
  const maxByteLength = getMaxByteLength(payload);
  if (maxByteLength > MAX_SCRATCH_BYTES) return concatenate(payload);
  if (maxByteLength > scratch.length) scratch = new Uint8Array(MAX_SCRATCH_BYTES);
  let length = 0;
  for (const part of payload) {
    if (typeof part === "string") {
      length += encoder.encodeInto(part, scratch.subarray(length)).written;
    } else {
      scratch.set(part, length);
      length += part.length;
    }
  }
  return scratch.subarray(0, length);
}

function getMaxByteLength(payload: Payload): number {
  let bytes = 0;
  for (const part of payload) {
    bytes += typeof part === "string" ? part.length * MAX_BYTES_PER_UNIT : part.length;
  }
  return bytes;
}

function formatDigest(digest: ArrayBuffer | Uint8Array, encoding: DigestEncoding): string {
  // A hex string would be read as zero bytes, and give every caller the same id.
  if (digest?.byteLength !== 32) {
    throw new TypeError('"sha256" must return the 32 bytes of a digest');
  }
  return toText(digest instanceof Uint8Array ? digest : new Uint8Array(digest), encoding);
}
