// Negotiates the Content-Encoding of a replay. The recorded coding was chosen for the first request,
// and a retry may come through another client or proxy.

import { promisify } from "node:util";
import zlib from "node:zlib";
import type { Bytes } from "../internal/bytes.ts";
import { MAX_BODY_BYTES } from "../protocol/options.ts";
import type { Head, ResponseResult } from "../formats/result.ts";
import { findHeader } from "./headers.ts";

/** The `node:zlib` function for each coding. */
const DECOMPRESSORS = {
  gzip: "gunzip",
  deflate: "inflate",
  br: "brotliDecompress",
  zstd: "zstdDecompress",
} as const;

type Coding = keyof typeof DECOMPRESSORS;
type Decompressor = (
  input: string | Bytes,
  options: { maxOutputLength: number },
  callback: (error: Error | null, output: Bytes) => void,
) => void;

/** The headers that describe the encoded bytes, and are wrong for the decoded ones. */
const ENCODED_BODY_HEADERS = ["content-encoding", "content-digest", "repr-digest", "content-md5"];

/** Concurrent replays share one result object, and so one decompression. */
const decodedResponses = new WeakMap<ResponseResult, Promise<ResponseResult>>();

/** Returns `response`, decompressed if the `Accept-Encoding` of `request` excludes its coding. */
export function negotiateCoding(
  response: ResponseResult,
  request: { getHeader(name: string): string | null },
): ResponseResult | Promise<ResponseResult> {
  const contentEncoding = findHeader(response.head.headers, "content-encoding");
  if (contentEncoding === undefined) return response;
  const codings = parseList(contentEncoding);
  const acceptEncoding = request.getHeader("accept-encoding");
  if (codings.every((coding) => isAccepted(coding, acceptEncoding, response.head))) return response;

  if (!decodedResponses.has(response)) {
    // An unknown coding, or a range of the encoded bytes, can only be sent as it was recorded.
    decodedResponses.set(response, decompress(response, codings).catch(() => response));
  }
  return decodedResponses.get(response)!;
}

function isAccepted(coding: string, acceptEncoding: string | null, head: Head): boolean {
  // Without the header any coding is allowed, but a server that negotiates would have used none.
  if (acceptEncoding === null) {
    return !parseList(findHeader(head.headers, "vary")).includes("accept-encoding");
  }
  const entries = parseList(acceptEncoding).map((entry) => entry.split(/\s*;\s*q=/));
  const match = entries.find(([name]) => name === coding) ?? entries.find(([name]) => name === "*");
  return match !== undefined && Number(match[1] ?? 1) > 0;
}

async function decompress(response: ResponseResult, codings: string[]): Promise<ResponseResult> {
  let body = response.body!;
  for (const coding of codings.toReversed()) {
    const decompressor = zlib[DECOMPRESSORS[coding as Coding]] as Decompressor;
    body = await promisify(decompressor)(body, { maxOutputLength: MAX_BODY_BYTES });
  }
  const headers = response.head.headers.filter(([name]) => !ENCODED_BODY_HEADERS.includes(name));
  return { kind: "response", head: { ...response.head, headers }, body };
}

function parseList(value: string | undefined): string[] {
  return value?.toLowerCase().split(",").map((item) => item.trim()).filter(Boolean) ?? [];
}
