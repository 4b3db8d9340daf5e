// Record ids, fingerprints and step ids. The hash inputs are a stored format: changing one would make
// every stored key new again.

import { type Hasher, hashSynchronously, type Payload } from "../internal/sha256.ts";
import { checkType } from "../internal/validation.ts";

/** What identifies a record: the scope, method, path and key of a request, or those of a `once` call. */
export type Identity =
  | { scope: string; method: string; path: string; key: string }
  | { scope?: string; name: string; key: string };

/** The characters that a path's segment may hold unescaped: RFC 3986's `pchar`. */
const PCHAR = /[\w.~!$&'()*+,;=:@-]/;
/** A percent-escape, or a character that needs one. Runtimes differ in which of those they escape. */
const ESCAPE_OR_UNSAFE = /%[\dA-Fa-f]{2}|[^\w.~!$&'()*+,;=:@/-]/gu;
const MAY_NEED_NORMALIZING = /[^\w.~!$&'()*+,;=:@/-]/;
const MAY_NEED_ESCAPE = /[^ !#-[\]-~]/;
/** The last character of a fingerprint. A whole SHA-256 in base64url, as in version 1, has neither. */
const SUFFIXES = { request: "2", call: "3" };
/** The fingerprint of a call when nothing is compared. */
export const NO_FINGERPRINT = "-";
/** No UTF-8 text starts with this byte. */
const NOT_UTF8 = Uint8Array.of(0xff);

/**
 * The id of a record, for a store's `inspect` and `forget`. The key is given without quotes.
 *
 * @example
 * ```ts
 * import { idOf, MemoryStore } from "@oncekey/idempotency";
 *
 * const store = new MemoryStore();
 * const id = await idOf({ scope: "user-7", method: "POST", path: "/orders", key: "abc" });
 * console.log(await store.inspect(id));
 * ```
 */
export async function idOf(identity: Identity): Promise<string> {
  const normalized = normalizeIdentity(parseIdentity(identity));
  return await computeId(hashSynchronously, encodeIdentity(normalized));
}

/** Validates an identity that a person gave, and converts it to what a server would have received. */
export function parseIdentity(identity: Identity): Identity {
  const read = (field: string, fallback?: string): string =>
    checkType(field, (identity as Record<string, string>)[field] ?? fallback, "string")!;
  if ("name" in identity) return { scope: read("scope", ""), name: read("name"), key: read("key") };

  const scope = read("scope");
  const method = read("method").toUpperCase();
  // A path that starts with two slashes must not be parsed as a host.
  const { pathname } = new URL(read("path").replace(/^\//, "http://host/"), "http://host");
  return { scope, method, path: pathname, key: read("key") };
}

/** Returns `identity` itself if it is normalized, and otherwise a copy with the normalized path. */
export function normalizeIdentity(identity: Identity): Identity {
  if ("name" in identity) return identity;
  const path = normalizePath(identity.path);
  return path === identity.path ? identity : { ...identity, path };
}

/** The hash input of the id. JSON escapes quotes and lone surrogates, so the encoding is injective. */
export function encodeIdentity(identity: Identity): string {
  const { scope = "", key } = identity;
  if ("name" in identity) return JSON.stringify(["once", scope, identity.name, key]);
  const { method, path } = identity;
  // A template gives the same text for less than half of the cost.
  if (!MAY_NEED_ESCAPE.test(scope + method + path + key)) {
    return `["http","${scope}","${method}","${path}","${key}"]`;
  }
  return JSON.stringify(["http", scope, method, path, key]);
}

/** Gives equivalent paths one form. An escaped `/` stays escaped, because it is not a separator. */
function normalizePath(path: string): string {
  if (!MAY_NEED_NORMALIZING.test(path)) return path;
  return path.replace(ESCAPE_OR_UNSAFE, (match) => {
    const isEscape = match.length === 3;
    if (!isEscape) return encodeURIComponent(match.toWellFormed());
    const char = String.fromCharCode(parseInt(match.slice(1), 16));
    return PCHAR.test(char) ? char : match.toUpperCase();
  });
}

/** The payload for the return value of the `fingerprint` option. */
export function encodeCustomPayload(value: unknown): Payload {
  // The bytes are copied, since the application may reuse them before they are hashed.
  if (value instanceof Uint8Array) return [new Uint8Array(value)];
  if (value instanceof ArrayBuffer) return [new Uint8Array(value.slice(0))];
  if (typeof value !== "string") throw new TypeError('"fingerprint" must return a string or bytes');
  // UTF-8 would turn every lone surrogate into the same character.
  return value.isWellFormed() ? [value] : [NOT_UTF8, JSON.stringify(value)];
}

export function computeId(hash: Hasher, encodedIdentity: string): string | Promise<string> {
  return hash([encodedIdentity], "hex");
}

/**
 * The salt is the identity, which the store never sees. Without it, a reader of the store could
 * confirm a guessed body, and see that two callers sent the same one.
 */
export function computeSaltedDigest(
  hash: Hasher,
  encodedIdentity: string,
  payload: Payload,
): string | Promise<string> {
  const salt = `${encodedIdentity}\n`;
  const first = payload[0];
  // Each text takes a call into the runtime to encode, so two are joined.
  return hash(
    typeof first === "string" ? payload.with(0, salt + first) : [salt, ...payload],
    "base64url",
  );
}

export function toFingerprint(saltedDigest: string, identity: Identity): string {
  return saltedDigest.slice(0, -1) + ("name" in identity ? SUFFIXES.call : SUFFIXES.request);
}

/**
 * A step's id: a version 8 UUID (RFC 9562) from a SHA-256. The input is short and the step waits for
 * it, so it is hashed synchronously.
 */
export function computeStepId(
  { id, fingerprint }: { id: string; fingerprint: string },
  name: string,
): string {
  const hex = hashSynchronously([JSON.stringify(["step", id, fingerprint, name])], "hex");
  const groups = [
    hex.slice(0, 8),
    hex.slice(8, 12),
    `8${hex.slice(13, 16)}`,
    `8${hex.slice(17, 20)}`,
  ];
  return `${groups.join("-")}-${hex.slice(20, 32)}`;
}

/** Whether a request or a `once` call has this fingerprint. It may be unknown in version 1. */
export function getFingerprintKind(fingerprint: string): "request" | "call" | undefined {
  if (fingerprint.endsWith(SUFFIXES.request)) return "request";
  return fingerprint.endsWith(SUFFIXES.call) || fingerprint === NO_FINGERPRINT ? "call" : undefined;
}

export function isKey(key: unknown): key is string {
  return typeof key === "string" && key.length >= 1 && key.length <= 255;
}

/** False if `scope` is empty. It throws for a non-string, since all objects would be one caller. */
export function isScope(scope: unknown): scope is string {
  if (typeof scope === "string") return scope !== "";
  if (scope === undefined || scope === null) return false;
  throw new TypeError(`"scope" must return a string, not a value of type ${typeof scope}`);
}
