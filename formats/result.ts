// Encodes the result of a finished record. The stored format is ASCII text that starts with a tag:
//
//   1u    the handler threw or timed out, so the outcome is unknown
//   1x    the handler finished, but its result cannot be replayed
//   1v    followed by the value of a `once` function, as value.ts serializes it
//   1h    followed by the JSON [status, status text, headers, encoding, length], "\n" and the body
//   2v    followed by an encrypted "1v" result
//   2h    followed by an encrypted "1h" result
//
// The body's encoding is "text", "base64" or, inside a ciphertext, "bytes". The length is that of the
// encoded body, and detects truncation. The associated data of a ciphertext is its tag and record id.

import {
  type Bytes,
  concatBytes,
  encodeUtf8,
  escapeToAscii,
  fromBase64,
  NON_ASCII,
  toBase64,
  toText,
} from "../internal/bytes.ts";
import { type Keyring, requireKeyring } from "./encryption.ts";
import { hasEncryptionFlag } from "./labels.ts";

/** A response without its body. Header names are in lowercase. */
export interface Head {
  status: number;
  statusText: string;
  headers: [string, string][];
}

/** A response as it is recorded. A body that is a string stands for its UTF-8 encoding. */
export interface ResponseResult {
  readonly kind: "response";
  readonly head: Head;
  readonly body: string | Bytes | null;
}

export type Result =
  | { readonly kind: "unknown" }
  | { readonly kind: "unavailable" }
  | { readonly kind: "value"; readonly text: string }
  | ResponseResult;

export const UNKNOWN: Result = { kind: "unknown" };
export const UNAVAILABLE: Result = { kind: "unavailable" };

const TAGS = { unknown: "1u", unavailable: "1x", value: "1v", response: "1h" };
const ENCRYPTED_TAGS = { value: "2v", response: "2h" };
const TAG_LENGTH = 2;
const LINE_FEED = 10;

/** The text to store for `result`. With a keyring, a response or value is encrypted. */
export function serializeResult(
  result: Result,
  id: string,
  keyring: Keyring | undefined,
): string | Promise<string> {
  if (!keyring || result.kind === "unknown" || result.kind === "unavailable") {
    return encodeResult(result);
  }
  const tag = ENCRYPTED_TAGS[result.kind];
  return keyring.encrypt(encodePlaintext(result), tag + id).then((ciphertext) => tag + ciphertext);
}

/** Throws a `SyntaxError` if `text` is malformed, and a `DecryptionError` if no key decrypts it. */
export async function deserializeResult(
  text: string,
  id: string,
  keyring: Keyring | undefined,
): Promise<Result> {
  if (!isEncryptedResult(text)) return decodeResult(text);
  const tag = text.slice(0, TAG_LENGTH);
  const plaintext = await requireKeyring(keyring).decrypt(text.slice(TAG_LENGTH), tag + id);
  if (tag === ENCRYPTED_TAGS.value) return decodeResult(toText(plaintext, "latin1"));
  const bodyStart = plaintext.indexOf(LINE_FEED) + 1;
  const line = toText(plaintext.subarray(0, bodyStart), "latin1");
  return decodeResponse(line, plaintext.subarray(bodyStart));
}

/** Reads the start of a result without a key. Only a plaintext response has a `status`. */
export function peekResult(text: string): { kind?: Result["kind"]; status?: number } {
  const tags = Object.entries(isEncryptedResult(text) ? ENCRYPTED_TAGS : TAGS);
  const kind = tags.find(([, tag]) => text.startsWith(tag))?.[0] as Result["kind"] | undefined;
  const status = /^1h\[(\d+),/.exec(text)?.[1];
  return status ? { kind, status: Number(status) } : { kind };
}

/** Whether a record that was created with `encryption` has a plaintext response or value: it is corrupt. */
export function hasUnexpectedPlaintext(record: { result: string; labels?: string }): boolean {
  const { result, labels } = record;
  return hasEncryptionFlag(labels) &&
    (result.startsWith(TAGS.response) || result.startsWith(TAGS.value));
}

export function isEncryptedResult(text: string): boolean {
  return text.startsWith(ENCRYPTED_TAGS.response) || text.startsWith(ENCRYPTED_TAGS.value);
}

/** Encodes `result` as plaintext. */
export function encodeResult(result: Result): string {
  if (result.kind === "value") return TAGS.value + result.text;
  if (result.kind !== "response") return TAGS[result.kind];
  const { head, body } = result;
  if (isAsciiText(body)) return encodeHead(head, "text", body ?? "") + (body ?? "");
  const encoded = toBase64(body!);
  return encodeHead(head, "base64", encoded) + encoded;
}

/** Throws a `SyntaxError` unless `text` is a complete plaintext result. */
export function decodeResult(text: string): Result {
  if (text.startsWith(TAGS.response)) {
    const bodyStart = text.indexOf("\n") + 1;
    return decodeResponse(text.slice(0, bodyStart), text.slice(bodyStart));
  }
  if (text.startsWith(TAGS.value)) return { kind: "value", text: text.slice(TAG_LENGTH) };
  if (text === TAGS.unknown) return UNKNOWN;
  if (text === TAGS.unavailable) return UNAVAILABLE;
  throw new SyntaxError("Not a result");
}

/** The plaintext to encrypt. The ciphertext is stored as base64, so the body can stay binary. */
function encodePlaintext(result: Result): Bytes {
  if (result.kind !== "response" || isAsciiText(result.body)) {
    return encodeUtf8(encodeResult(result));
  }
  const body = typeof result.body === "string" ? encodeUtf8(result.body) : result.body!;
  return concatBytes([encodeUtf8(encodeHead(result.head, "bytes", body)), body]);
}

function isAsciiText(body: ResponseResult["body"]): boolean {
  return body === null || typeof body === "string" && !NON_ASCII.test(body);
}

function encodeHead(head: Head, encoding: string, encoded: string | Bytes): string {
  const fields = [head.status, head.statusText, head.headers, encoding, encoded.length];
  return `${TAGS.response}${escapeToAscii(JSON.stringify(fields))}\n`;
}

function decodeResponse(line: string, encoded: string | Bytes): ResponseResult {
  const lengthStart = line.lastIndexOf(",") + 1;
  const fieldsText = line.slice(TAG_LENGTH, lengthStart);
  if (latestDecoded?.fieldsText !== fieldsText) latestDecoded = decodeFields(fieldsText);
  const { head, encoding } = latestDecoded;
  if (line.slice(lengthStart) !== `${encoded.length}]\n`) throw new SyntaxError("Not a response");
  return { kind: "response", head, body: decodeBody(encoding, encoded) };
}

/** The replays of one endpoint mostly differ only in their bodies, so they share a head. */
let latestDecoded: { fieldsText: string; head: Head; encoding: unknown } | undefined;

/** `fieldsText` is the JSON array up to the body's length. */
function decodeFields(fieldsText: string): NonNullable<typeof latestDecoded> {
  const [status, statusText, headers, encoding] = JSON.parse(`${fieldsText}0]`);
  const isValid = status >= 200 && status <= 599 && Array.isArray(headers);
  if (!isValid) throw new SyntaxError("Not a response");
  return { fieldsText, head: { status, statusText, headers }, encoding };
}

function decodeBody(encoding: unknown, encoded: string | Bytes): ResponseResult["body"] {
  const isText = typeof encoded === "string";
  if (encoding === "text") return (isText ? encoded : toText(encoded, "latin1")) || null;
  if (encoding === "base64" && isText) return fromBase64(encoded);
  if (encoding === "bytes" && !isText) return encoded;
  throw new SyntaxError("Not a body");
}
