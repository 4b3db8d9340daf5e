// The exchange for a handler that takes a `Request` and returns a `Response`.

import type { Head } from "../../formats/result.ts";
import type { BodyMemoryBudget, BodyRejection } from "../../http/body_memory_budget.ts";
import { type BodyResult, Exchange } from "../../http/exchange.ts";
import { hasHeader, type Header, listHeaders, NO_HEADERS } from "../../http/headers.ts";
import type { Settings } from "../../http/options.ts";
import type { Body, ResponseRecorder } from "../../http/response_recorder.ts";
import type { Bytes } from "../../internal/bytes.ts";
import type { Operation } from "../../protocol/operation.ts";
import { operationOf } from "../operation_of.ts";
import { bindOperation, restoreRequestBody } from "../runtime/fetch_request.ts";
import { BUN } from "../../internal/platform.ts";
import { captureResponse } from "./capture.ts";
import { RequestBodyReader } from "./request_body.ts";

type Handler = (request: Request) => Response | Promise<Response>;

/** A longer replay is copied one chunk at a time, from bytes that concurrent replays share. */
const REPLAY_CHUNK_BYTES = 64 * 1024;

/** The Hono and Elysia exchanges extend it with outer headers, caught errors and cached bodies. */
export class FetchExchange extends Exchange<Request, Response> {
  readonly method: string;
  readonly url: string;
  isNested: boolean;
  readonly #original: Request;
  readonly #headers: Headers;
  readonly #bodyReader: RequestBodyReader;
  readonly #handler: Handler;
  #body: Bytes | undefined;
  #restored: Request | undefined;

  constructor(settings: Settings<Request>, request: Request, args: unknown[], handler: Handler) {
    super(settings, args);
    const { headers } = request;
    this.method = request.method;
    this.url = request.url;
    this.isNested = operationOf(request) !== undefined;
    this.#original = request;
    this.#headers = headers;
    this.#bodyReader = new RequestBodyReader(request, headers);
    this.#handler = handler;
  }

  /** After `readBody`, a request whose body is readable again. A replay never creates that. */
  get request(): Request {
    if (this.#body) this.#restored ??= restoreRequestBody(this.#original, this.#body);
    return this.#restored ?? this.#original;
  }

  override get shouldDefer(): boolean {
    // Bun calls the handler just before it reads the body, and an earlier clone costs two streams.
    return BUN !== undefined || this.settings.context.inFlight.hasConcurrentWork;
  }

  getHeader(name: string): string | null {
    return this.#headers.get(name);
  }

  readOuterHeaders(): readonly Header[] {
    return NO_HEADERS;
  }

  async readBody(budget: BodyMemoryBudget): Promise<BodyResult> {
    const reader = this.#bodyReader;
    let bytes: Bytes | BodyRejection;
    if (this.#original.bodyUsed) {
      bytes = reader.readCached(await this.getCachedBody(), budget);
    } else {
      const reading = reader.startReading(budget);
      try {
        bytes = reader.check(await reading, budget);
      } catch {
        return "request_incomplete";
      }
    }
    if (typeof bytes !== "string") this.#body = bytes;
    return bytes;
  }

  runHandler(operation: Operation | undefined): Response | Promise<Response> {
    const { request } = this;
    if (operation) bindOperation(this.#original, request, operation);
    return this.#handler(request);
  }

  readStatus(response: Response): number {
    // On Bun, a handler that has upgraded the connection returns `undefined`.
    return response?.status;
  }

  isFetchResponse(value: unknown): value is Response {
    return value instanceof Response;
  }

  /** The request body, if the framework has read and cached it. */
  protected getCachedBody(): Promise<ArrayBuffer | undefined> | undefined {
    return undefined;
  }

  protected recordResponse(response: Response, recorder: ResponseRecorder): Promise<Response> {
    return captureResponse(response, recorder);
  }

  protected createResponse(head: Head, body: Body): Response {
    // Bun adds a Content-Type to any body that lacks one, unless it is a stream.
    if (BUN && body !== null && !hasHeader(head.headers, "content-type")) {
      return new Response(toStream(body), head);
    }
    // Deno and Node copy a body's bytes into each response, whereas Bun shares them.
    if (!BUN && body instanceof Uint8Array && body.length > REPLAY_CHUNK_BYTES) {
      // No Content-Length is added, because earlier middleware may rewrite the body and keep it.
      return new Response(streamInChunks(body), head);
    }
    return new Response(body, toResponseInit(head));
  }

  protected fromFetchResponse(response: Response, head: Head): Response {
    const isUnchanged = head.headers.length === listHeaders(response.headers).length;
    // A new response is needed because `response.headers` may be immutable.
    return isUnchanged ? response : new Response(response.body, head);
  }

  protected toFetchResponse(response: Response): Response {
    return response;
  }
}

/** A runtime converts headers faster from an object than from a list, which only a repeated name needs. */
function toResponseInit(head: Head): ResponseInit {
  const headers: Record<string, string> = {};
  for (const header of head.headers) {
    if (header[0] in headers) return head;
    headers[header[0]] = header[1];
  }
  const { status, statusText } = head;
  return statusText ? { status, statusText, headers } : { status, headers };
}

function toStream(chunk: string | Bytes): ReadableStream {
  return new ReadableStream({
    start(controller): void {
      controller.enqueue(chunk);
      controller.close();
    },
  });
}

function streamInChunks(bytes: Uint8Array): ReadableStream {
  let offset = 0;
  function pull(controller: ReadableStreamDefaultController): void {
    // A copy, because later middleware may modify or transfer a chunk.
    controller.enqueue(new Uint8Array(bytes.subarray(offset, offset + REPLAY_CHUNK_BYTES)));
    offset += REPLAY_CHUNK_BYTES;
    if (offset >= bytes.length) controller.close();
  }
  return new ReadableStream({ pull }, { highWaterMark: 0 });
}
