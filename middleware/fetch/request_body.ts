// Reads the body of a `Request` within its memory budget, and detects a truncated upload.

import type { BodyMemoryBudget, BodyRejection } from "../../http/body_memory_budget.ts";
import { ByteBuffer, type Bytes } from "../../internal/bytes.ts";
import { waitForImmediate } from "../../internal/clock.ts";
import { mustReadClone } from "../runtime/fetch_request.ts";
import { IS_DENO } from "../../internal/platform.ts";

/** `bytes()` is faster than a reader, but Deno allocates the declared length for it in advance. */
const MAX_SINGLE_READ_BYTES = 16 * 1024;
const BYTE_ORDER_MARK_BYTES = 3;

export class RequestBodyReader {
  readonly #request: Request;
  readonly #declaredLength: number | undefined;
  /**
   * Over HTTP/2, Deno ends the body of a cancelled request normally. Without a declared length, only
   * `request.signal` shows the truncation, and only if it was read before the cancellation.
   */
  readonly #needsSignal: boolean;
  #clientSignal: AbortSignal | undefined;

  constructor(request: Request, headers: Headers) {
    const length = headers.get("content-length");
    this.#request = request;
    this.#declaredLength = length !== null && /^\d+$/.test(length) ? Number(length) : undefined;
    this.#needsSignal = IS_DENO && length === null && !headers.has("transfer-encoding");
    // Deno prints a warning when `signal` is read. A request with a Host header and no framing is nearly
    // always a bodiless HTTP/1.1 request, so its signal is read only after a first chunk.
    if (this.#needsSignal && !headers.has("host")) this.#clientSignal = request.signal;
  }

  /** The promise rejects if the upload fails. Its result must be passed to `check`. */
  startReading(budget: BodyMemoryBudget): BodyRejection | Promise<Bytes | BodyRejection> {
    const length = this.#declaredLength;
    const isShort = length !== undefined && length <= MAX_SINGLE_READ_BYTES;
    const rejection = isShort ? budget.reserve(length) : budget.check(length ?? 0);
    if (rejection) return rejection;

    const source = mustReadClone(this.#request) ? this.#request.clone() : this.#request;
    const reader = isShort ? undefined : source.body?.getReader() as ReadableStreamDefaultReader;
    return reader ? this.#readChunks(reader, budget) : source.bytes() as Promise<Bytes>;
  }

  check(body: Bytes | BodyRejection, budget: BodyMemoryBudget): Bytes | BodyRejection {
    if (typeof body === "string") return body;
    if (this.#isTruncated(body)) return "request_incomplete";
    // A server reads at most the declared length, but a request created in code can be longer.
    return budget.reserve(body.length) ?? body;
  }

  /** Validates a body that a framework has already read and cached. */
  readCached(cached: ArrayBuffer | undefined, budget: BodyMemoryBudget): Bytes | BodyRejection {
    if (!cached) {
      throw new TypeError(
        'The request\'s body has been read, by "scope" or by earlier code, so it cannot be compared ' +
          "with a retry's. Read a clone of the request there",
      );
    }
    // On Deno, `RequestProxy` gives these bytes to the handler, which must not modify the cache.
    const body = new Uint8Array(IS_DENO ? cached.slice(0) : cached);
    if (this.#isTruncated(body) && !this.#lacksOnlyByteOrderMark(body)) return "request_incomplete";
    return budget.reserve(body.length) ?? body;
  }

  async #readChunks(
    reader: ReadableStreamDefaultReader,
    budget: BodyMemoryBudget,
  ): Promise<Bytes | BodyRejection> {
    const buffer = new ByteBuffer(this.#declaredLength);
    while (true) {
      const { done, value: chunk } = await reader.read();
      // The signal of a cancelled upload is aborted just after its body ends.
      if (done && this.#clientSignal) await waitForImmediate();
      if (done) return buffer.bytes;
      if (this.#needsSignal && chunk.length > 0) this.#clientSignal ??= this.#request.signal;
      const rejection = budget.reserve(buffer.length + chunk.length);
      if (rejection) {
        // Not awaited: the cancellation of a clone stays pending until the original is cancelled.
        reader.cancel().catch(() => {});
        return rejection;
      }
      buffer.append(chunk);
    }
  }

  #isTruncated(body: Bytes): boolean {
    if (this.#declaredLength === undefined) return this.#clientSignal?.aborted ?? false;
    // Middleware that decompresses a body may leave its Content-Length unchanged.
    return body.length < this.#declaredLength && !this.#request.headers.has("content-encoding");
  }

  /** A body that was cached as text has lost its byte order mark. Valid JSON proves it complete. */
  #lacksOnlyByteOrderMark(body: Bytes): boolean {
    if (body.length + BYTE_ORDER_MARK_BYTES !== this.#declaredLength) return false;
    try {
      return typeof JSON.parse(new TextDecoder().decode(body)) === "object";
    } catch {
      return false;
    }
  }
}
