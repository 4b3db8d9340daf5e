// Finds the records of format version 1. It hashed a path without normalizing it, so a request with an
// escape in its path may have a record under another id. Its fingerprints have no salt.

import { type Hasher, hashSynchronously, type Payload } from "../../internal/sha256.ts";
import type { Flags } from "../flags.ts";
import {
  computeId,
  encodeIdentity,
  getFingerprintKind,
  type Identity,
  normalizeIdentity,
  parseIdentity,
} from "../identity.ts";

/** Format version 2 has placeholder records with this fingerprint under version 1 ids. */
export const PLACEHOLDER_FINGERPRINT = "moved";
const FINGERPRINT_LENGTH = 43;

/** The version 1 id of an identity that a person gave, if it differs from the result of `idOf`. */
export async function findVersion1Id(identity: Identity): Promise<string | undefined> {
  const parsed = parseIdentity(identity);
  if (normalizeIdentity(parsed) === parsed) return undefined;
  return await computeId(hashSynchronously, encodeIdentity(parsed));
}

/** Whether a record under a version 1 id holds an operation that a retry must continue. */
export function isVersion1RecordInUse(
  { state, fingerprint }: { state: string; fingerprint: string },
  { bound = false }: Flags,
): boolean {
  return fingerprint !== PLACEHOLDER_FINGERPRINT && (state !== "free" || bound);
}

export function isVersion1Fingerprint(fingerprint: string): boolean {
  return fingerprint.length === FINGERPRINT_LENGTH && getFingerprintKind(fingerprint) === undefined;
}

export async function computeVersion1Fingerprint(hash: Hasher, payload: Payload): Promise<string> {
  return await hash(payload, "base64url");
}
