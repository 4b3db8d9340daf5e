// node:http has no hook between a handler's writes and the socket. So this overrides the methods of one
// response, as `compression` does, and buffers what the handler writes until it is recorded. Earlier
// middleware sees the writes afterwards. Only documented members are overridden.

import type { ServerResponse } from "node:http";
import { nextTick } from "node:process";
import type { Head } from "../../formats/result.ts";
import type { Body, ResponseRecorder } from "../../http/response_recorder.ts";
import { StreamRecorder } from "../../http/stream_recorder.ts";
import { type Bytes, encodeUtf8 } from "../../internal/bytes.ts";
import {
  applyHeadArguments,
  getChunk,
  getFinalChunk,
  getHead,
  type HeaderTable,
  isCallback,
  setHead,
} from "../node/response.ts";
import type { DisconnectSuppressor } from "./node_socket.ts";

/** A response that has not been sent yet. */
export interface PendingResponse {
  readonly head: Head;
  /** `undefined` if the handler writes the body in chunks. */
  readonly body: Body | undefined;
  send(): void;
}

type Method = "setHeader" | "writeHead" | "flushHeaders" | "write" | "end" | "destroy";

/** The head of a response that is destroyed before it has one. */
const FAILED_HEAD: Head = { status: 500, statusText: "", headers: [] };
/** Above any stream's high-water mark, so that "drain" follows the write of a full buffer. */
const MIN_BUFFER_BYTES = 1024 * 1024;

const INTERCEPTOR = Symbol("interceptor");

type InterceptedResponse = Record<Method, unknown> & { [INTERCEPTOR]?: ResponseInterceptor };

/** A buffered response must look sent, or the handler or the framework would respond again. */
const HEADERS_SENT = createFlag("headersSent", (interceptor) => interceptor.isHeadBuffered);
const WRITABLE_ENDED = createFlag("writableEnded", (interceptor) => interceptor.isEndBuffered);

function createFlag(
  name: string,
  isBuffered: (interceptor: ResponseInterceptor) => boolean,
): PropertyDescriptor {
  function get(this: { [INTERCEPTOR]: ResponseInterceptor }): boolean {
    if (isBuffered(this[INTERCEPTOR])) return true;
    return Reflect.get(Object.getPrototypeOf(this), name, this) === true;
  }
  // Older releases of Deno and Bun store the flag in a field, which they assign when they send.
  function set(this: object, value: boolean): void {
    Object.defineProperty(this, name, { configurable: true, writable: true, value });
  }
  return { configurable: true, get, set };
}

export class ResponseInterceptor {
  /** Set once the handler has begun a response. */
  head: Head | undefined;
  readonly #response: ServerResponse;
  readonly #suppressor: DisconnectSuppressor;
  readonly #maxBytes: number;
  readonly #onResponse: (response: PendingResponse) => void;
  /** The response's methods as earlier middleware left them. */
  readonly #originals: Pick<ServerResponse, Method>;
  #headers: HeaderTable = {};
  #stream: StreamRecorder | undefined;
  #streamRecorded: Promise<void> | undefined;
  #endCallback: (() => void) | undefined;
  #isPassthrough = false;
  #isHeadFlushed = false;
  #isEnded = false;
  #needsDrain = false;

  constructor(
    response: ServerResponse,
    suppressor: DisconnectSuppressor,
    maxBytes: number,
    onResponse: (response: PendingResponse) => void,
  ) {
    const { setHeader, writeHead, flushHeaders, write, end, destroy } = response;
    this.#response = response;
    this.#suppressor = suppressor;
    this.#maxBytes = maxBytes;
    this.#onResponse = onResponse;
    this.#originals = { setHeader, writeHead, flushHeaders, write, end, destroy };
    // V8 allocates a function literal that is assigned to a property in its old generation, where it
    // would retain the request until a full collection. `bind` avoids that.
    suppressor.onLocalDestroy = this.#onSocketDestroy.bind(this);

    // `Object.assign` and `Object.defineProperties` would take twice as long as these statements.
    const target: InterceptedResponse = response;
    target[INTERCEPTOR] = this;
    target.setHeader = this.#intercept("setHeader", this.#setHeader);
    target.writeHead = this.#intercept("writeHead", this.#writeHead);
    target.flushHeaders = this.#intercept("flushHeaders", this.#getStream);
    target.write = this.#intercept("write", this.#write);
    target.end = this.#intercept("end", this.#end);
    target.destroy = this.#intercept("destroy", this.#destroy);
    Object.defineProperty(response, "headersSent", HEADERS_SENT);
    Object.defineProperty(response, "writableEnded", WRITABLE_ENDED);
  }

  get isHeadBuffered(): boolean {
    return !this.#isPassthrough && this.head !== undefined && !this.#isHeadFlushed;
  }

  get isEndBuffered(): boolean {
    return !this.#isPassthrough && this.#isEnded;
  }

  /** Whether `bufferResponse` may be called. */
  get isIdle(): boolean {
    return !this.#isPassthrough && !this.head;
  }

  /** Buffers a complete response. The pipeline calls `send`, which must enable passthrough. */
  bufferResponse(head: Head, body: string | Bytes, send: () => void): void {
    this.head = head;
    this.#isEnded = true;
    this.#onResponse({ head, body, send });
  }

  /** Starts to record a `PendingResponse` that has no `body`. */
  recordStream(recorder: ResponseRecorder): void {
    recorder.target.startStream(() => true, (reason) => this.#closeConnection(reason));
    this.#streamRecorded = this.#stream!.record(recorder, this.head!);
  }

  /** Fails a response that has begun and not ended, so that it is not recorded as complete. */
  abortStream(): void {
    if (this.head && !this.#isPassthrough) this.#destroy();
  }

  /** Passes later writes to the client, and a client disconnect to the handler. */
  enablePassthrough(): void {
    this.#isPassthrough = true;
    this.#suppressor.stop();
  }

  /** Discards the buffered response, and the overrides of later middleware, for another response. */
  uninstall(): void {
    this.enablePassthrough();
    Object.assign(this.#response, this.#originals);
  }

  #intercept(name: Method, method: (args: unknown[]) => unknown): (...args: unknown[]) => unknown {
    return (...args) =>
      this.#isPassthrough ? this.#callOriginal(name, args) : method.call(this, args);
  }

  #callOriginal(name: Method, args: unknown[]): unknown {
    return Reflect.apply(this.#originals[name], this.#response, args);
  }

  #setHeader(args: unknown[]): unknown {
    this.#throwIfHeadBuffered();
    return this.#callOriginal("setHeader", args);
  }

  #writeHead(args: unknown[]): unknown {
    // Node calls `writeHead` itself on the first real write.
    if (this.#isHeadFlushed) return this.#callOriginal("writeHead", args);
    // Middleware that checks Node's internal state may request the implicit head a second time.
    if (args.length > 1) this.#throwIfHeadBuffered();
    if (this.head) return this.#response;

    applyHeadArguments(this.#response, args);
    // Setting the status may have revealed a timeout.
    if (this.#isPassthrough) return this.#callOriginal("writeHead", args);
    this.#headers = this.#response.getHeaders();
    this.head = getHead(this.#response, this.#headers);
    return this.#response;
  }

  #write(args: unknown[]): boolean {
    if (this.#isEnded) return false;
    const chunk = getChunk(args);
    const stream = this.#getStream()!;
    stream.write(chunk);
    const callback = args.find(isCallback);
    if (callback) nextTick(callback);
    this.#needsDrain = stream.bytes.length > Math.max(this.#maxBytes, MIN_BUFFER_BYTES);
    return !this.#needsDrain;
  }

  #end(args: unknown[]): ServerResponse {
    if (this.#isEnded) return this.#response;
    const chunk = getFinalChunk(args);
    if (this.#stream) {
      this.#isEnded = true;
      this.#endCallback = args.find(isCallback);
      this.#stream.write(typeof chunk === "string" ? encodeUtf8(chunk) : chunk);
      this.#stream.end();
    } else {
      this.bufferResponse(this.#getImplicitHead(), chunk, () => {
        this.#flushHead();
        this.enablePassthrough();
        this.#callOriginal("end", args);
      });
    }
    return this.#response;
  }

  #destroy(): ServerResponse {
    if (!this.#stream && !this.#isEnded) this.head = FAILED_HEAD;
    this.#getStream()?.fail();
    return this.#response;
  }

  #onSocketDestroy(): boolean {
    // A handler that has not begun a response can still write one, which is recorded.
    this.abortStream();
    return this.isEndBuffered;
  }

  /** Throws as Node does. Otherwise an error handler's response would be appended to the body. */
  #throwIfHeadBuffered(): void {
    if (!this.isHeadBuffered) return;
    const error = new Error("Cannot set headers after they are sent to the client");
    throw Object.assign(error, { code: "ERR_HTTP_HEADERS_SENT" });
  }

  #getImplicitHead(): Head {
    // As in Node, this calls the `writeHead` of later middleware, which may add headers there.
    if (!this.head) this.#response.writeHead(this.#response.statusCode);
    return this.head!;
  }

  /** Returns `undefined` if the response was ended without a stream. */
  #getStream(): StreamRecorder | undefined {
    if (!this.#stream && !this.#isEnded) {
      const head = this.#getImplicitHead();
      this.#stream = new StreamRecorder(this.#maxBytes);
      this.#onResponse({ head, body: undefined, send: () => this.#sendStream(this.#stream!) });
    }
    return this.#stream;
  }

  /** Reverts any change since `writeHead`, which would not have reached the client. */
  #flushHead(): void {
    if (this.#isHeadFlushed) return;
    this.#isHeadFlushed = true;
    setHead(this.#response, this.head!, this.#response, this.#headers);
  }

  #sendStream(stream: StreamRecorder): void {
    if (!this.#streamRecorded) return this.#finishStream(stream);
    this.#streamRecorded.then(() => this.#finishStream(stream))
      .catch((error) => this.#closeConnection(error));
    if (stream.state === "ended" || !stream.canSendHead || this.#suppressor.isDisconnected) return;

    this.#flushHead();
    const bytes = stream.takeUnsentBytes();
    if (bytes.length > 0) this.#callOriginal("write", [bytes]);
    else this.#callOriginal("flushHeaders", []);
    // The handler's own call of `compression`'s `flush` had no effect while the bytes were buffered.
    (this.#response as { flush?(): void }).flush?.();
    stream.onChange = this.#sendChunk.bind(this, stream);
  }

  #sendChunk(stream: StreamRecorder): void {
    if (!stream.isBuffering || this.#suppressor.isDisconnected) return;
    const bytes = stream.takeUnsentBytes();
    if (bytes.length > 0) this.#callOriginal("write", [bytes]);
  }

  /** Sends the remaining bytes. The handler writes the rest of an open stream directly. */
  #finishStream(stream: StreamRecorder): void {
    if (stream.state === "failed") return this.#closeConnection();
    const bytes = stream.takeUnsentBytes();
    stream.clear();
    this.#flushHead();
    this.enablePassthrough();
    if (this.#isEnded) this.#callOriginal("end", [bytes, undefined, this.#endCallback]);
    else if (this.#callOriginal("write", [bytes]) && this.#needsDrain) this.#response.emit("drain");
  }

  /** Prevents the client from treating a truncated body as complete. */
  #closeConnection(reason?: Error): void {
    this.enablePassthrough();
    this.#callOriginal("destroy", [reason]);
  }
}
