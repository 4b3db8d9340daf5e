// Bun adds some headers only while it sends a body. A replay is created from bytes, so its record must
// contain them. A file's details are parsed from `Bun.inspect` output (see static_body.ts).
// Fallback: a header whose details cannot be parsed is not added.

import { Buffer, isUtf8 } from "node:buffer";
import { findHeader, hasHeader } from "../../http/headers.ts";
import type { Body } from "../../http/response_recorder.ts";
import type { Head } from "../../formats/result.ts";
import { BUN } from "../../internal/platform.ts";

/** These match a file's path, a `File`'s name, its type and a slice's offset in a description. */
const PATH = /^FileRef \("(.*)"\)/;
const NAME = /^ +name: "(.*)",$/m;
const TYPE = /^ +type: "(.*)",?$/m;
const OFFSET = /^ +offset: (\d+)/m;
/** The last segment of a path, if it is valid in a quoted header value. */
const PLAIN_BASE_NAME = /(?:^|[/\\])([\t !#-.0-[\]-~\x80-\uffff]+)$/;
/** The media types for which Bun sends no Content-Disposition. */
const INLINE_TYPES =
  /^(?:(?:text|image|audio|video|font)\/|application\/(?:json|javascript|wasm)\b)/;

/** Adds Bun's default Content-Type. Whether the body was a string is inferred from its bytes. */
export function addDefaultType(head: Head, body: Uint8Array): Head {
  if (!BUN || body.length === 0 || hasHeader(head.headers, "content-type")) return head;
  const type = isUtf8(body) ? "text/plain;charset=utf-8" : "application/octet-stream";
  return addHeader(head, "content-type", type);
}

/** Converts `body` to the form for which Bun sends the type that `addDefaultType` records. */
export function toDefaultTypedBody(head: Head, body: Body): Body {
  if (!BUN || !(body instanceof Uint8Array) || hasHeader(head.headers, "content-type")) return body;
  return isUtf8(body) ? Buffer.from(body).toString() : body;
}

/** Adds a file's name, and the status that Bun gives to a file with a range. */
export function addFileHeaders(head: Head, description: string): Head {
  const path = PATH.exec(description)?.[1];
  const name = PLAIN_BASE_NAME.exec(path ?? NAME.exec(description)?.[1] ?? "")?.[1];
  if (name && !INLINE_TYPES.test(findHeader(head.headers, "content-type") ?? "")) {
    // Bun sends the name's UTF-8 bytes, and a header's value has one character for each byte.
    const encodedName = Buffer.from(name).toString("latin1");
    head = addHeader(head, "content-disposition", `inline; filename="${encodedName}"`);
  }
  const range = findHeader(head.headers, "content-range");
  const isPartial = path !== undefined && range !== undefined && !isFullRange(range);
  return isPartial ? { ...head, status: 206 } : head;
}

function isFullRange(range: string): boolean {
  const [, last, size] = /^bytes 0-(\d+)\/(\d+)$/.exec(range) ?? [];
  return Number(last) + 1 === Number(size);
}

/**
 * Bun sends a slice of a file as a range if its response has no headers, but not after `headers` has
 * been read. This therefore sets Content-Range explicitly, for the first client too.
 */
export function restoreRange(response: Response, description: string, length: number): void {
  const path = PATH.exec(description)?.[1];
  const ownType = TYPE.exec(description)?.[1];
  const hasHeaders = [...response.headers].some(([name, value]) =>
    name !== "content-type" || value !== ownType
  );
  if (path === undefined || hasHeaders || length === 0 || length >= BUN!.file(path).size) return;
  const start = Number(OFFSET.exec(description)?.[1] ?? 0);
  response.headers.set("content-range", `bytes ${start}-${start + length - 1}/*`);
}

function addHeader(head: Head, name: string, value: string): Head {
  if (hasHeader(head.headers, name)) return head;
  return { ...head, headers: [...head.headers, [name, value]] };
}
