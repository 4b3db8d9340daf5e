// Records a handler's `Response`, and creates the response for the first client.

import { UNAVAILABLE } from "../../formats/result.ts";
import { hasHeader, readHead } from "../../http/headers.ts";
import {
  isReplayable,
  type ResponseRecorder,
  toRecordedBody,
} from "../../http/response_recorder.ts";
import { StreamRecorder } from "../../http/stream_recorder.ts";
import { type Bytes, encodeUtf8 } from "../../internal/bytes.ts";
import { settlesWithin } from "../../internal/clock.ts";
import { getBodyReader } from "../runtime/bun_direct_stream.ts";
import {
  addDefaultType,
  addFileHeaders,
  restoreRange,
  toDefaultTypedBody,
} from "../runtime/bun_headers.ts";
import { findStaticBody } from "../runtime/static_body.ts";
import { mayHaveStaleCoding, removeStaleCoding } from "./stale_coding.ts";

/** A body that has not ended after this time is streamed to the client while it is recorded. */
const STREAM_AFTER_MS = 5;

/**
 * Resolves with the response to send: after it is recorded, or earlier if its body is streamed.
 * `checkStreamEnd` is called when a stream closes, and throws if it was closed after an error.
 */
export function captureResponse(
  response: Response,
  recorder: ResponseRecorder,
  checkStreamEnd?: () => void,
): Promise<Response> {
  const getResponse = (): Response => response;
  // For example, a WebSocket upgrade or a proxied status of 999.
  if (!(response instanceof Response) || !isReplayable(response.status)) {
    return recorder.target.record(UNAVAILABLE).then(getResponse);
  }
  const body = findStaticBody(response);
  if (body?.kind === "blob") return recordBunBlob(response, recorder);
  if (body?.kind === "file") {
    return recordBunFile(response, body.description, recorder).then(getResponse);
  }
  if (!body && response.body) return captureStream(response, recorder, checkStreamEnd);
  return recorder.record(readHead(response), body?.content ?? "").then(getResponse);
}

async function recordBunBlob(response: Response, recorder: ResponseRecorder): Promise<Response> {
  let head = readHead(response);
  const bytes = await response.clone().bytes() as Bytes;
  if (mayHaveStaleCoding(head)) head = removeStaleCoding(head, response, bytes);
  await recorder.record(addDefaultType(head, bytes), bytes);
  return response;
}

/** A file can have any size, so it is read only up to `maxBytes`. */
async function recordBunFile(
  response: Response,
  description: string,
  recorder: ResponseRecorder,
): Promise<void> {
  const stream = new BodyStream(response.clone().body as ReadableStream, recorder, () => false);
  await stream.fillBuffer();
  stream.cancelSource();
  if (stream.state === "failed") throw stream.error;
  if (stream.state === "ended") restoreRange(response, description, stream.bytes.length);
  const head = addFileHeaders(addDefaultType(readHead(response), stream.bytes), description);
  await stream.record(recorder, head);
}

async function captureStream(
  response: Response,
  recorder: ResponseRecorder,
  checkStreamEnd: (() => void) | undefined,
): Promise<Response> {
  const { isAtomic } = recorder.target;
  let head = readHead(response);
  const stream = new BodyStream(
    response.body!,
    recorder,
    () => !isByteStream(response.body!),
    checkStreamEnd,
  );
  if (mayHaveStaleCoding(head)) {
    await stream.fillBuffer({ minLength: 1 });
    head = removeStaleCoding(head, response, stream.bytes);
  }

  const filled = stream.fillBuffer();
  // A transaction's response must be recorded before any of it is sent.
  if (!isAtomic && !await settlesWithin(filled, STREAM_AFTER_MS)) {
    return new Response(stream.toClientBody(stream.record(recorder, head)), head);
  }
  await filled;
  if (stream.state === "failed" && isAtomic) throw stream.error;
  if (stream.state === "ended") {
    const body = toRecordedBody(head, stream.bytes);
    await recorder.record(addDefaultType(head, stream.bytes), body ?? "");
    // @hono/node-server would add a Content-Length beside this header, which clients reject.
    const isChunked = hasHeader(head.headers, "transfer-encoding");
    if (!isChunked) return new Response(toDefaultTypedBody(head, body), head);
  } else {
    await stream.record(recorder, head);
  }
  return new Response(stream.toClientBody(Promise.resolve()), head);
}

/** A `StreamRecorder` that reads from a `ReadableStream`, and sends through another. */
class BodyStream extends StreamRecorder {
  readonly #reader: ReadableStreamDefaultReader;
  readonly #checkEnd: (() => void) | undefined;

  constructor(
    source: ReadableStream,
    recorder: ResponseRecorder,
    isGeneratedByHandler: () => boolean,
    checkEnd?: () => void,
  ) {
    super(recorder.maxBytes);
    recorder.target.startStream(isGeneratedByHandler, (reason) => {
      this.fail(reason);
      this.cancelSource(reason);
    });
    this.#reader = getBodyReader(source);
    this.#checkEnd = checkEnd;
  }

  /** Reads until `isBuffering` is false or `minLength` bytes are buffered. It never rejects. */
  async fillBuffer({ minLength = Infinity } = {}): Promise<void> {
    try {
      while (this.isBuffering && this.bytes.length < minLength) {
        const chunk = await this.#readChunk();
        if (chunk) this.write(chunk);
        else this.end();
      }
    } catch (error) {
      this.fail(error);
    }
  }

  cancelSource(reason?: unknown): void {
    this.#reader.cancel(reason).catch(() => {});
  }

  /** Returns the body for the first client, which ends only after `recorded` has resolved. */
  toClientBody(recorded: Promise<void>): ReadableStream {
    const settled = recorded.catch((error) => this.cancelSource(error));
    return new ReadableStream({
      pull: (controller) => this.#sendChunk(controller, recorded),
      // After a client disconnect, the source is still read until the record is written.
      cancel: (reason) => void settled.then(() => this.cancelSource(reason)),
    }, { highWaterMark: 0 });
  }

  async #sendChunk(
    client: ReadableStreamDefaultController,
    recorded: Promise<void>,
  ): Promise<void> {
    let unsent = this.takeUnsentBytes();
    while (unsent.length === 0 && this.isRecording) {
      await new Promise<void>((resolve) => this.onChange = resolve);
      unsent = this.takeUnsentBytes();
    }
    // A copy, because later middleware may modify or transfer a chunk.
    if (unsent.length > 0) return client.enqueue(unsent.slice());

    await recorded;
    if (this.state === "failed") throw this.error;
    // The rest of a body that exceeds `maxBytes` is read with the client's backpressure.
    this.clear();
    const chunk = this.state === "open" && await this.#readChunk();
    if (chunk) client.enqueue(chunk);
    else client.close();
  }

  /** Resolves with `undefined` at the end. Bun also allows strings and buffers as chunks. */
  async #readChunk(): Promise<Uint8Array | undefined> {
    const { done, value } = await this.#reader.read();
    if (done) return void this.#checkEnd?.();
    if (value instanceof Uint8Array) return value;
    if (typeof value === "string") return encodeUtf8(value);
    if (value instanceof ArrayBuffer) return new Uint8Array(value);
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  }
}

/** A runtime exposes a static body as a byte stream. Streaming helpers and generators do not. */
function isByteStream(body: ReadableStream): boolean {
  try {
    body.getReader({ mode: "byob" }).releaseLock();
    return true;
  } catch {
    return false;
  }
}
