// Detects a static response body (a string, bytes or a file), which can be recorded while the handler's
// own `Response` is sent unchanged. No standard API distinguishes it from a stream, and cloning a stream
// is unsafe: the clone reads ahead of a producer that reuses its buffer. So this reads Deno's internal
// response and parses `Bun.inspect` output. Fallback: the body is read as a stream, which is slower.

import process from "node:process";
import type { Bytes } from "../../internal/bytes.ts";
import { BUN, type BunJscApi, IS_BUN_1_5_OR_LATER } from "../../internal/platform.ts";

/** Deno exposes the content. Bun exposes only the kind, and a description of a file. */
export type StaticBody =
  | { readonly kind: "content"; readonly content: string | Bytes }
  | { readonly kind: "blob" }
  | { readonly kind: "file"; readonly description: string };

const BLOB: StaticBody = { kind: "blob" };

/** Caches the result on a response or a stream. A `WeakMap` entry for each request slows the GC. */
const STATIC_BODY = Symbol("static body");
type Cached<T> = T & { [STATIC_BODY]?: StaticBody };

/** In `Bun.inspect(response)`, the body follows this text. A header cannot contain a line break. */
const BUN_BODY_PREFIX = "\n  bodyUsed: false,\n  ";
const estimateBunSize = IS_BUN_1_5_OR_LATER
  ? (process.getBuiltinModule("bun:jsc") as BunJscApi).estimateShallowMemoryUsageOf
  : undefined;
const EMPTY_BUN_RESPONSE_SIZE = estimateBunSize?.(new Response(null)) ?? 0;
const MIN_ESTIMATED_BYTES = 10;
/** For a longer body, the cost of `Bun.inspect` does not matter. */
const MAX_ESTIMATED_BYTES = 64 * 1024;
const DENO_INNER_RESPONSE = Object.getOwnPropertySymbols(new Response(""))
  .find((symbol) => symbol.description === "response");

export function findStaticBody(response: Cached<Response>): StaticBody | undefined {
  // Reading `bodyUsed` also makes Deno initialize its internal response.
  if (response.bodyUsed) return undefined;
  if (estimateBunSize && isShortBunBuffer(response)) return BLOB;
  response[STATIC_BODY] ??= BUN ? inspectOnBun(response) : inspectOnDeno(response);
  if (response[STATIC_BODY]) return response[STATIC_BODY];
  const stream: Cached<ReadableStream> | null = response.body;
  return stream && !stream.locked ? stream[STATIC_BODY] : undefined;
}

/** Marks the result of `new Response(other.body)`, which would otherwise look like a stream. */
export function markStaticBody(response: Cached<Response>, otherBody: StaticBody): void {
  // A `File` loses its name in the new response, unlike a file on disk.
  const losesName = otherBody.kind === "file" && !otherBody.description.startsWith("FileRef");
  const stream: Cached<ReadableStream> = response.body!;
  response[STATIC_BODY] = losesName ? BLOB : otherBody;
  stream[STATIC_BODY] = response[STATIC_BODY];
}

function inspectOnBun(response: Response): StaticBody | undefined {
  const text = BUN!.inspect(response);
  const description = text.slice(text.indexOf(BUN_BODY_PREFIX) + BUN_BODY_PREFIX.length);
  if (description.startsWith("Blob (")) return BLOB;
  if (description.startsWith("File")) return { kind: "file", description };
}

/**
 * `Bun.inspect` costs a fifth of a small request. A response's memory estimate is quick to get, and
 * counts a string or bytes, but neither a stream nor a file. It also counts the status text, the URL,
 * and a byte for each property that code has added, even a private or deleted one.
 */
function isShortBunBuffer(response: Response): boolean {
  const extraBytes = estimateBunSize!(response) - EMPTY_BUN_RESPONSE_SIZE;
  if (extraBytes < MIN_ESTIMATED_BYTES || extraBytes > MAX_ESTIMATED_BYTES) return false;
  return response.constructor === Response && response.statusText === "" && response.url === "" &&
    Reflect.ownKeys(response).length === 0;
}

function inspectOnDeno(response: Response): StaticBody | undefined {
  const inner = DENO_INNER_RESPONSE && Reflect.get(response, DENO_INNER_RESPONSE);
  const content = inner?.body?.streamOrStatic?.body;
  const isStatic = typeof content === "string" || content instanceof Uint8Array;
  return isStatic ? { kind: "content", content: content as string | Bytes } : undefined;
}
