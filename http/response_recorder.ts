// Converts the response that the first client gets to the result that is stored.

import { Buffer } from "node:buffer";
import { type Head, type ResponseResult, UNAVAILABLE } from "../formats/result.ts";
import { type Bytes, encodeUtf8, MAX_BYTES_PER_UNIT, NON_ASCII } from "../internal/bytes.ts";
import type { Recorder } from "../protocol/types.ts";
import { hasHeader, type Header, listRecordedHeaders, listRemovedHeaders } from "./headers.ts";

export type Body = ResponseResult["body"];

/** A client reads no body with these statuses, even if the handler writes one. */
export const BODILESS_STATUSES = [204, 205, 304];

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
/** A longer body is sampled first, so that most binary bodies are never decoded in full. */
const LONG_BODY_BYTES = 1024;
const SAMPLE_BYTES = 64;

export class ResponseRecorder {
  /** The protocol's recorder, which stores the result. */
  readonly target: Recorder;
  readonly maxBytes: number;
  readonly #outerHeaders: readonly Header[];

  constructor(target: Recorder, maxBytes: number, outerHeaders: readonly Header[]) {
    this.target = target;
    this.maxBytes = maxBytes;
    this.#outerHeaders = outerHeaders;
  }

  /** Records a complete response, or `UNAVAILABLE`. It rejects as `Recorder.record` does. */
  record(head: Head, content: string | Bytes): Promise<unknown> {
    const { status, statusText } = head;
    if (BODILESS_STATUSES.includes(status)) content = "";
    if (!isReplayable(status) || isLongerThan(content, this.maxBytes)) {
      return this.target.record(UNAVAILABLE);
    }
    const body = toRecordedBody(head, content);
    const headers = listRecordedHeaders(head.headers, this.#outerHeaders);
    // A transaction records a response before the framework has added the outer headers to it.
    if (!this.target.isAtomic && this.#outerHeaders.length > 0) {
      headers.push(...listRemovedHeaders(head.headers, this.#outerHeaders));
    }
    return this.target.record({ kind: "response", head: { status, statusText, headers }, body });
  }
}

/** Whether a `Response` can have `status`. Every entry point must be able to replay a record. */
export function isReplayable(status: number): boolean {
  return status >= 200 && status <= 599;
}

function isLongerThan(content: string | Bytes, maxBytes: number): boolean {
  if (typeof content !== "string") return content.length > maxBytes;
  return content.length * MAX_BYTES_PER_UNIT > maxBytes && Buffer.byteLength(content) > maxBytes;
}

/** Returns a string, or bytes that are ASCII, as a string, which is cheaper to store. */
export function toRecordedBody(head: Head, body: string | Bytes): Body {
  if (body.length === 0) return null;
  // A runtime would add a Content-Type to a string body that has none.
  const hasType = hasHeader(head.headers, "content-type");
  if (typeof body === "string") return hasType ? body : encodeUtf8(body);
  if (!hasType) return body;
  const isLong = body.length > LONG_BODY_BYTES;
  if (isLong && NON_ASCII.test(decoder.decode(body.subarray(0, SAMPLE_BYTES)))) return body;
  const text = decoder.decode(body);
  return NON_ASCII.test(text) ? body : text;
}
