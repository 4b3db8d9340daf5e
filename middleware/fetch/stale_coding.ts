// `fetch` decompresses a body but keeps its Content-Encoding and Content-Length. If a handler forwards
// such a body, those stale headers must be removed, or no client can decode the response.

import { brotliDecompressSync, constants, inflateRawSync, inflateSync } from "node:zlib";
import type { Head } from "../../formats/result.ts";
import { findHeader } from "../../http/headers.ts";
import { IS_DENO } from "../../internal/platform.ts";

const DECODED_BY_FETCH = IS_DENO ? ["gzip", "br"] : ["gzip", "br", "deflate", "zstd"];
const SIGNATURES: Record<string, number[]> = { gzip: [0x1f, 0x8b], zstd: [0x28, 0xb5, 0x2f, 0xfd] };
/** Brotli and deflate have no signature, so a sample of this size is decompressed as a test. */
const SAMPLE_BYTES = 1024;
const MAX_SAMPLE_OUTPUT_BYTES = 64 * 1024;
// deno-lint-ignore no-control-regex
const NON_TEXT = /[\0-\x08\v\f\x0e-\x1f\ufffd]/;

export function mayHaveStaleCoding(head: Head): boolean {
  return DECODED_BY_FETCH.includes(getLowercaseHeader(head, "content-encoding"));
}

/** Returns `head` without the stale headers, if `firstBytes` of the body are not compressed. */
export function removeStaleCoding(head: Head, response: Response, firstBytes: Uint8Array): Head {
  // `fetch` does not decompress a range.
  if (head.status === 206 || firstBytes.length === 0) return head;
  const coding = getLowercaseHeader(head, "content-encoding");
  // A response from `fetch` stays compressed if decompression is disabled, or for zstd on Node 22. Only
  // a signature proves that, and not if the decompressed content is itself a compressed file.
  const mayBeCompressed = response.url === "" ||
    (coding in SIGNATURES && !getLowercaseHeader(head, "content-type").includes(coding));
  if (mayBeCompressed && isCompressed(coding, firstBytes.subarray(0, SAMPLE_BYTES))) return head;
  const staleNames = ["content-encoding", "content-length"];
  return { ...head, headers: head.headers.filter(([name]) => !staleNames.includes(name)) };
}

function getLowercaseHeader(head: Head, name: string): string {
  return findHeader(head.headers, name)?.toLowerCase() ?? "";
}

function isCompressed(coding: string, sample: Uint8Array): boolean {
  // The sample may be shorter than the signature.
  const signature = SIGNATURES[coding]?.slice(0, sample.length);
  if (signature) return signature.every((byte, index) => sample[index] === byte);
  // Short text can decompress without an error, whereas compressed bytes are not valid text.
  const isText = !NON_TEXT.test(new TextDecoder().decode(sample, { stream: true }));
  if (sample.length > 1 && isText) return false;

  function canDecompress(decompress: typeof inflateSync, finishFlush: number): boolean {
    try {
      decompress(sample, { finishFlush, maxOutputLength: MAX_SAMPLE_OUTPUT_BYTES });
      return true;
    } catch (error) {
      return (error as { code?: string }).code === "ERR_BUFFER_TOO_LARGE";
    }
  }
  if (coding === "br") return canDecompress(brotliDecompressSync, constants.BROTLI_OPERATION_FLUSH);
  // Servers send "deflate" both with and without the zlib wrapper.
  return [inflateSync, inflateRawSync].some((inflate) =>
    canDecompress(inflate, constants.Z_SYNC_FLUSH)
  );
}
