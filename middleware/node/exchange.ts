// The exchange for a handler that reads a node:http request and writes to its response.

import type { IncomingMessage, ServerResponse } from "node:http";
import { finished } from "node:stream";
import type { Head } from "../../formats/result.ts";
import type { BodyMemoryBudget } from "../../http/body_memory_budget.ts";
import { type BodyResult, Exchange } from "../../http/exchange.ts";
import type { Header } from "../../http/headers.ts";
import type { Settings } from "../../http/options.ts";
import { runPipeline } from "../../http/pipeline.ts";
import { type Body, isReplayable, type ResponseRecorder } from "../../http/response_recorder.ts";
import { type Bytes, encodeUtf8 } from "../../internal/bytes.ts";
import { toError } from "../../internal/validation.ts";
import type { Operation } from "../../protocol/operation.ts";
import { captureResponse } from "../fetch/capture.ts";
import { attachOperation, operationOf } from "../operation_of.ts";
import { ignoreLateWrites } from "../runtime/node_late_writes.ts";
import { type PendingResponse, ResponseInterceptor } from "../runtime/node_response.ts";
import { DisconnectSuppressor } from "../runtime/node_socket.ts";
import { HandlerMonitor } from "./handler_monitor.ts";
import { EMPTY_BODY, readRequestBody } from "./request_body.ts";
import { getHead, type HeaderStore, setHead, toHeaderList } from "./response.ts";

/** Continues to the handler, or with an `error` to the application's error handlers. */
export type Continuation = (error?: Error) => void;

/** The work of `atomically` returns a `Response`, which the handler sends after the commit. */
type NodeResponse = PendingResponse | Response;

const NON_ASCII = /[\x80-\xff]/;
/** Returned when other code responds to the client. */
const NO_RESPONSE: PendingResponse = {
  head: { status: 503, statusText: "", headers: [] },
  body: null,
  send() {},
};

/** The Express and Fastify exchanges extend it. `Req` is the framework's request. */
export abstract class NodeExchange<Req extends object> extends Exchange<Req, NodeResponse> {
  readonly request: Req;
  readonly method: string;
  readonly url: string;
  readonly isNested: boolean;
  /** Set once the handler is started with an operation. */
  monitor: HandlerMonitor<PendingResponse> | undefined;
  protected interceptor: ResponseInterceptor | undefined;
  /** Whether the application's timeout responds to the client in place of the handler. */
  protected isTimedOut = false;
  protected readonly response: ServerResponse;
  protected readonly headerStore: HeaderStore;
  protected readonly next: Continuation;
  readonly #incoming: IncomingMessage;
  #suppressor: DisconnectSuppressor | undefined;
  #statusAtHandlerEnd: number | undefined;

  constructor(
    settings: Settings<Req>,
    request: Req & { originalUrl: string },
    incoming: IncomingMessage,
    response: ServerResponse,
    headerStore: HeaderStore,
    next: Continuation,
  ) {
    super(settings, [request]);
    this.request = request;
    this.method = incoming.method!;
    // A router removes its prefix from `url`.
    this.url = request.originalUrl;
    this.isNested = operationOf(incoming) !== undefined;
    this.response = response;
    this.headerStore = headerStore;
    this.next = next;
    this.#incoming = incoming;
  }

  /** Only after a body parser, since a disconnect during the wait must already be suppressed. */
  override get shouldDefer(): boolean {
    return this.#suppressor !== undefined && this.settings.context.inFlight.hasConcurrentWork;
  }

  /** The value that the framework's body parser has produced, if any. */
  protected abstract getParsedBody(): unknown;
  /** Sends the body of a replay or a rejection, whose head is already set. */
  protected abstract sendBody(body: Body): void;
  /**
   * Called after a timeout's response is sent, to pass the handler's own to `reportLateResponse`.
   * `handlerHead` is the head that the handler had set before the timeout.
   */
  protected abstract captureLateResponse(handlerHead: Head): void;

  protected startHandler(): void {
    this.monitor!.run(() => this.next());
  }

  /** Passes an error to the application's error handlers. If it throws, the connection is closed. */
  protected forwardError(error: Error): void {
    this.next(error);
  }

  /** Whether a response with `status` means that this process has no route for the request. */
  protected isRouteMissing(_status: number): boolean {
    return false;
  }

  /** Runs the pipeline, and sends its result. It never rejects. */
  async run(): Promise<void> {
    try {
      if (this.#incoming.readableEnded) this.#suppressDisconnect();
      const pending = await runPipeline(this) as PendingResponse;
      if (this.isTimedOut) this.#suppressor?.stop();
      else pending.send();
    } catch (thrown) {
      // A framework treats some values that are not errors as a signal to continue.
      this.#handlePipelineError(toError(thrown));
    }
  }

  #handlePipelineError(error: Error): void {
    try {
      if (this.isTimedOut) return this.#suppressor?.stop();
      this.#discardHandlerResponse();
      this.forwardError(error);
    } catch (thrown) {
      // A response that earlier middleware has completed is still delivered.
      if (!this.response.writableEnded) this.response.destroy(thrown as Error);
    }
  }

  /** Called with the handler's error, before an error handler responds to it. */
  reportError(thrown: unknown): void {
    if (!this.monitor) return;
    if (this.isTimedOut) return this.monitor.abandon(thrown);
    // An error handler may call `end` on a partial response, which would then look complete.
    if (this.interceptor!.head) return this.interceptor!.abortStream();
    this.monitor.error = toError(thrown);
    this.monitor.isResponding = true;
  }

  /** Called when the handler has returned. After a timeout, it has then sent no response. */
  reportHandlerEnd(): void {
    if (!this.monitor) return;
    if (this.isTimedOut) return this.monitor.abandon();
    this.monitor.isResponding = true;
    this.#statusAtHandlerEnd ??= this.response.statusCode;
  }

  /** Lets a timeout's response through unrecorded. The handler keeps its lease until it ends. */
  reportTimeout(handlerHead?: Head): void {
    if (this.isTimedOut) return;
    if (this.interceptor?.head) return this.interceptor.abortStream();
    this.isTimedOut = true;
    if (!this.interceptor) return;

    const head = handlerHead ?? getHead(this.response, this.headerStore.getHeaders());
    this.interceptor.enablePassthrough();
    finished(this.response, () => {
      // After a client disconnect, the timeout may not have responded yet.
      if (this.response.writableEnded) this.captureLateResponse(head);
    });
  }

  protected reportLateResponse(head: Head, body: string | Bytes): void {
    this.monitor!.outcome.resolve({ head, body, send() {} });
  }

  /** Discards any response after the one that this exchange has sent. */
  ignoreLateResponse(): void {
    ignoreLateWrites(this.response);
  }

  getHeader(name: string): string | null {
    const value = this.#incoming.headers[name];
    return Array.isArray(value) ? value.join(", ") : value ?? null;
  }

  readOuterHeaders(): Header[] {
    return toHeaderList(this.headerStore.getHeaders());
  }

  readBody(budget: BodyMemoryBudget): BodyResult | Promise<BodyResult> {
    const body = readRequestBody(this.#incoming, this.getParsedBody(), budget);
    if (body instanceof Promise) return body.then((result) => this.#onBodyRead(result));
    if (body || this.settings.fingerprint) return this.#onBodyRead(body ?? EMPTY_BODY);
    throw new TypeError(
      "The request's body has been read, and not by a JSON, form, text or raw parser, so it cannot " +
        'be compared with a retry\'s. Set "fingerprint" to a function that returns what must be ' +
        "equal in a retry, or apply idempotency before the body is read",
    );
  }

  runHandler(operation: Operation<NodeResponse> | undefined): NodeResponse | Promise<NodeResponse> {
    // Earlier middleware, such as a timeout, may have responded while the key was being reserved.
    if (!operation || this.isTimedOut || this.response.headersSent) {
      this.#suppressor?.stop();
      if (operation) operation.release();
      else this.next();
      return NO_RESPONSE;
    }
    attachOperation(this.request, operation as Operation);
    attachOperation(this.#incoming, operation as Operation);
    const { leaseMs, maxResponseBytes } = this.settings.context;
    const { outcome } = this.monitor = new HandlerMonitor<PendingResponse>(leaseMs);
    this.interceptor = new ResponseInterceptor(
      this.response,
      this.#suppressor!,
      maxResponseBytes,
      (pending) => {
        if (this.isRouteMissing(pending.head.status)) operation.release();
        outcome.resolve(pending);
      },
    );
    this.startHandler();
    return outcome.promise;
  }

  readStatus(response: NodeResponse): number {
    // The work of `atomically` can return any value, which `recordResponse` then rejects.
    return response instanceof Response ? response.status : response?.head?.status;
  }

  isFetchResponse(value: unknown): value is Response {
    return value instanceof Response;
  }

  protected override getHandlerError(): Error | undefined {
    return this.monitor?.error;
  }

  /** In NestJS, an earlier interceptor can throw after the handler has returned, and is not observed. */
  protected override canObserveErrors(status: number): boolean {
    return this.#statusAtHandlerEnd === undefined || status === this.#statusAtHandlerEnd;
  }

  protected async recordResponse(
    response: NodeResponse,
    recorder: ResponseRecorder,
  ): Promise<NodeResponse> {
    if (response instanceof Response) return await captureResponse(response, recorder);
    if (recorder.target.isAtomic) {
      throw new TypeError(
        "The work of atomically() must return a Response, such as Response.json(order). Send that " +
          "once the transaction has committed",
      );
    }
    if (response.body === undefined) this.interceptor!.recordStream(recorder);
    else await recorder.record(response.head, response.body ?? "");
    return response;
  }

  protected createResponse(head: Head, body: Body): PendingResponse {
    return { head, body, send: () => this.#sendOwnResponse(head, body) };
  }

  protected async fromFetchResponse(response: Response, head: Head): Promise<NodeResponse> {
    return this.createResponse(head, new Uint8Array(await response.arrayBuffer()));
  }

  protected toFetchResponse(response: NodeResponse): Response {
    if (response instanceof Response || !response?.head) return response as Response;
    const { head } = response;
    return isReplayable(head.status) ? new Response(null, head) : Response.error();
  }

  #onBodyRead(body: BodyResult): BodyResult {
    if (typeof body !== "string") this.#suppressDisconnect();
    return body;
  }

  /** With the complete body, the attempt no longer depends on the client. */
  #suppressDisconnect(): void {
    this.#suppressor ??= new DisconnectSuppressor(this.#incoming, this.response);
  }

  /** Sends a replay or a rejection. */
  #sendOwnResponse(head: Head, body: Body): void {
    this.#discardHandlerResponse();
    if (this.response.headersSent) return;
    setHead(this.response, head, this.headerStore);
    // Node writes the head in the encoding of a string body, but header values must be Latin-1.
    const needsBytes = typeof body === "string" &&
      head.headers.some(([, value]) => NON_ASCII.test(value));
    this.sendBody(needsBytes ? encodeUtf8(body) : body);
    // A handler that has exceeded `maxRunMs` may still be running.
    if (this.interceptor) this.ignoreLateResponse();
  }

  /** Resets the response, so that nothing that the handler has set reaches its replacement. */
  #discardHandlerResponse(): void {
    this.#suppressor?.stop();
    if (!this.interceptor) return;
    this.interceptor.uninstall();
    const head = { status: 500, statusText: "", headers: [...this.outerHeaders] };
    if (!this.response.headersSent) setHead(this.response, head, this.headerStore);
  }
}
