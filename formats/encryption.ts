// AES-256-GCM encryption. The stored format is base64 of a random 12-byte nonce, the ciphertext and its
// tag. The associated data, such as the record's id, binds a ciphertext to its location.

import { Buffer } from "node:buffer";
import { createCipheriv } from "node:crypto";
import { type Bytes, encodePooled, encodeUtf8, fromBase64, toText } from "../internal/bytes.ts";
import { checkNoOthers } from "../internal/validation.ts";

/** The keys that encrypt results and step values. */
export interface Encryption {
  /** Each is 32 bytes in base64, or an AES-GCM `CryptoKey`. The first encrypts, and any decrypts. */
  keys: readonly (string | CryptoKey)[];
}

const ALGORITHM = "AES-GCM";
const NONCE_BYTES = 12;
/** Up to this length, passing a plaintext to WebCrypto's thread costs more than encrypting it. */
const MAX_SYNC_BYTES = 16 * 1024;
/** 32 bytes, in either alphabet, padded or not. */
const BASE64_KEY = /^[\w+/-]{43}=?$/;

/** No key decrypts a ciphertext: it was modified or moved, or its key is missing. */
export class DecryptionError extends Error {}

export class Keyring {
  readonly #keys: Promise<CryptoKey>[];
  /** The first key, if it is a string. It is not a `KeyObject`, which Deno 2.5's ciphers reject. */
  readonly #syncKey: Bytes | undefined;

  /** Throws if a key is invalid. No error message contains a key. */
  constructor(encryption: Encryption) {
    const keys = encryption?.keys;
    if (!Array.isArray(keys) || keys.length === 0) {
      throw new TypeError('"encryption" must be { keys: [...] }, with one key or more');
    }
    const { keys: _, ...others } = encryption;
    checkNoOthers(others);
    this.#keys = Array.from(keys, importKey);
    if (typeof keys[0] === "string") this.#syncKey = decodeKey(keys[0]);
  }

  async encrypt(plaintext: Bytes, associatedData: string): Promise<string> {
    const iv = crypto.getRandomValues(new Uint8Array(NONCE_BYTES));
    if (this.#syncKey && plaintext.length <= MAX_SYNC_BYTES) {
      const cipher = createCipheriv("aes-256-gcm", this.#syncKey, iv);
      cipher.setAAD(encodePooled(associatedData));
      const parts = [iv, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()];
      return Buffer.concat(parts).toString("base64");
    }
    const algorithm = { name: ALGORITHM, iv, additionalData: encodeUtf8(associatedData) };
    const ciphertext = await crypto.subtle.encrypt(algorithm, await this.#keys[0]!, plaintext);
    // The nonce needs no base64 padding, so the two strings concatenate without copying the bytes.
    return toText(iv, "base64") + toText(new Uint8Array(ciphertext), "base64");
  }

  /** Rejects with a `DecryptionError` unless a key decrypts `text` with `associatedData`. */
  async decrypt(text: string, associatedData: string): Promise<Bytes> {
    const bytes = fromBase64(text);
    const iv = bytes.subarray(0, NONCE_BYTES);
    const algorithm = { name: ALGORITHM, iv, additionalData: encodeUtf8(associatedData) };
    for (const key of this.#keys) {
      const decryption = crypto.subtle.decrypt(algorithm, await key, bytes.subarray(NONCE_BYTES));
      const plaintext = await decryption.catch(() => undefined);
      if (plaintext) return new Uint8Array(plaintext);
    }
    throw new DecryptionError('no key in "encryption" decrypts it');
  }
}

/** Returns `keyring`, or throws a `DecryptionError` if there is none. */
export function requireKeyring(keyring: Keyring | undefined): Keyring {
  if (!keyring) throw new DecryptionError('the "encryption" option is not set');
  return keyring;
}

function importKey(key: unknown, index: number): Promise<CryptoKey> {
  const keyName = `Key ${index + 1} of "encryption"`;
  if (key instanceof CryptoKey) {
    const { name, length } = key.algorithm as { name: string; length?: number };
    const hasUsages = key.usages.includes("encrypt") && key.usages.includes("decrypt");
    if (name === ALGORITHM && length === 256 && hasUsages) return Promise.resolve(key);
    throw new TypeError(
      `${keyName} must be an AES-GCM key of 256 bits that may encrypt and decrypt`,
    );
  }
  if (typeof key !== "string") {
    throw new TypeError(
      `${keyName} must be a string or a CryptoKey, not a value of type ${typeof key}`,
    );
  }
  // A key from a file or a secret store often ends in a line feed.
  if (!BASE64_KEY.test(key.trim())) {
    throw new RangeError(
      `${keyName} must be 32 bytes in base64, as from "openssl rand -base64 32"`,
    );
  }
  return crypto.subtle.importKey("raw", decodeKey(key), ALGORITHM, false, ["encrypt", "decrypt"]);
}

/** Returns a copy, because `Buffer.from` returns a view of a shared pool. */
function decodeKey(key: string): Bytes {
  return new Uint8Array(Buffer.from(key.trim(), "base64"));
}
