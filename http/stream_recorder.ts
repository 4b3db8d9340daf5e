// Records a response body that is produced in chunks, while the first client receives it. The client
// sees the end of the body only after it is recorded, so that an immediate retry finds the record.

import { type Head, UNAVAILABLE } from "../formats/result.ts";
import { ByteBuffer, type Bytes } from "../internal/bytes.ts";
import { findHeader } from "./headers.ts";
import { BODILESS_STATUSES, type ResponseRecorder } from "./response_recorder.ts";

/**
 * The producer calls `write`, and then `end` or `fail`. The sender calls `takeUnsentBytes`. Up to
 * `maxBytes` there is no backpressure, so that a slow or disconnected client cannot delay the record.
 */
export class StreamRecorder {
  state: "open" | "ended" | "failed" = "open";
  error: unknown;
  /** Whether a call of `record` is pending. */
  isRecording = false;
  /** Called after each `write`, and when `record` settles. */
  onChange: (() => void) | undefined;
  readonly #maxBytes: number;
  readonly #bufferingEnd = Promise.withResolvers<void>();
  #buffer = new ByteBuffer();
  #sentLength = 0;
  /** A client that knows the body's length treats the last byte as the end, so that is withheld. */
  #sendableLength = Infinity;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  get bytes(): Bytes {
    return this.#buffer.bytes;
  }

  /** Whether more chunks may follow, and the body still fits in `maxBytes`. */
  get isBuffering(): boolean {
    return this.state === "open" && this.#buffer.length <= this.#maxBytes;
  }

  /** False while a response without a body is being recorded, since its head is also its end. */
  get canSendHead(): boolean {
    return this.#sendableLength >= 0;
  }

  write(chunk: Uint8Array): void {
    this.#buffer.append(chunk);
    if (!this.isBuffering) this.#bufferingEnd.resolve();
    this.onChange?.();
  }

  end(): void {
    if (this.state === "open") this.state = "ended";
    this.#bufferingEnd.resolve();
  }

  fail(error?: unknown): void {
    if (this.state !== "open") return;
    this.state = "failed";
    this.error = error;
    this.#bufferingEnd.resolve();
  }

  /** Records the outcome once `isBuffering` is false. If it rejects, the response must be aborted. */
  async record(recorder: ResponseRecorder, head: Head): Promise<void> {
    this.isRecording = true;
    this.#sendableLength = getBodyLength(head) - 1;
    try {
      await this.#bufferingEnd.promise;
      if (this.state === "ended") await recorder.record(head, this.bytes);
      else if (this.state === "failed") await recorder.target.abortStream();
      else await recorder.target.record(UNAVAILABLE);
      this.#sendableLength = Infinity;
    } finally {
      this.isRecording = false;
      this.onChange?.();
    }
  }

  /** Returns the bytes that may be sent now and were not returned before. They are not a copy. */
  takeUnsentBytes(): Bytes {
    const unsent = this.bytes.subarray(this.#sentLength, Math.max(this.#sendableLength, 0));
    this.#sentLength += unsent.length;
    return unsent;
  }

  /** Frees the buffer of a body that exceeds `maxBytes`, whose transfer may continue for long. */
  clear(): void {
    this.#buffer = new ByteBuffer();
  }
}

/** The number of body bytes after which a client considers the response complete. */
function getBodyLength({ status, headers }: Head): number {
  if (BODILESS_STATUSES.includes(status)) return 0;
  const declaredLength = parseInt(findHeader(headers, "content-length") ?? "");
  return declaredLength >= 0 ? declaredLength : Infinity;
}
