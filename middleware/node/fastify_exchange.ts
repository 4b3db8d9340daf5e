// The exchange for Fastify, and for NestJS on its Fastify adapter.

import { Buffer } from "node:buffer";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Head } from "../../formats/result.ts";
import { BODY_HEADERS } from "../../http/headers.ts";
import type { Settings } from "../../http/options.ts";
import type { Body } from "../../http/response_recorder.ts";
import type { Bytes } from "../../internal/bytes.ts";
import { createDetachedReply, overrideSend } from "../runtime/fastify.ts";
import { type Continuation, NodeExchange } from "./exchange.ts";
import {
  getHead,
  type HeaderStore,
  type HeaderTable,
  replaceHeaders,
  setHead,
} from "./response.ts";

export interface FastifyRequest {
  raw: IncomingMessage;
  method: string;
  originalUrl: string;
  is404: boolean;
  body: unknown;
  /** A property, because a `WeakMap` would keep each request alive until a full collection. */
  [exchangeKey: symbol]: FastifyExchange | undefined;
}

export interface FastifyReply {
  raw: ServerResponse;
  log: unknown;
  /** Also true once a handler has hijacked the reply. */
  sent: boolean;
  getHeaders(): HeaderTable;
  header(name: string, value: unknown): unknown;
  removeHeader(name: string): unknown;
  send(payload?: unknown): unknown;
}

export type Done = (error?: Error | null, payload?: unknown) => void;
type Hook = (request: FastifyRequest, reply: FastifyReply, value: unknown, done: Done) => void;

/** Creates the hooks that report to `request[exchangeKey]`. */
export function createHooks(exchangeKey: symbol): { onError: Hook; onSend: Hook } {
  return {
    onError(request, _reply, error, done): void {
      const exchange = request[exchangeKey];
      if (Object(error).code === "FST_ERR_HANDLER_TIMEOUT") exchange?.reportTimeout();
      else exchange?.reportError(error);
      done();
    },
    onSend(request, reply, payload, done): void {
      const exchange = request[exchangeKey];
      if (exchange) exchange.onSend(reply, payload, done);
      else done();
    },
  };
}

export class FastifyExchange extends NodeExchange<FastifyRequest> {
  readonly #reply: FastifyReply;
  /** A replay or a rejection that is passing through the `onSend` hooks. */
  #ownResponse: { payload: string | Buffer | null; headers: HeaderTable } | undefined;
  #isSendingStream = false;
  #lateResponse: "ignored" | "awaited" | "sent" = "ignored";
  /** Set if a timeout was detected only after it had overwritten the handler's status. */
  #isHandlerHeadLost = false;

  constructor(
    settings: Settings<FastifyRequest>,
    request: FastifyRequest,
    reply: FastifyReply,
    next: Continuation,
  ) {
    super(settings, request, request.raw, reply.raw, toHeaderStore(reply), next);
    this.#reply = reply;
  }

  /** Observes the result of the route's handler, and returns the value to give to Fastify. */
  observeResult(result: unknown): unknown {
    if (!this.monitor || !(result instanceof Promise)) return result;
    this.monitor.isEndObservable = true;
    return result.then((payload) => this.#onHandlerResult(payload), (error) => {
      // Fastify runs no `onError` hook after a timeout, or for a hijacked reply.
      this.reportError(error);
      throw error;
    });
  }

  /**
   * A string or a buffer is recorded here, before later hooks, such as compression, adapt it to one
   * client. A stream is passed on, and is recorded when it is written to `reply.raw`.
   */
  onSend(reply: FastifyReply, payload: unknown, done: Done): void {
    const body = payload ?? "";
    if (this.#ownResponse) return this.#restoreOwnResponse(done);
    if (reply !== this.#reply) return this.#onLateSend(reply, body);
    if (!this.monitor || this.isTimedOut) return done();
    if (this.monitor.isTimeout(reply.raw.statusCode)) {
      this.#isHandlerHeadLost = true;
      this.reportTimeout();
      this.monitor.limitWaitForResponse();
      return done();
    }
    this.#isSendingStream = !isStaticBody(body);
    if (!isStaticBody(body) || !this.interceptor!.isIdle) return done();

    const headers = reply.getHeaders();
    // Fastify removes the payload of a 204 and its Content-Type after the hooks.
    if (reply.raw.statusCode === 204 && payload) delete headers["content-type"];
    const head = getHead(reply.raw, headers);
    this.interceptor!.bufferResponse(head, body, () => {
      this.interceptor!.enablePassthrough();
      setHead(reply.raw, head, this.headerStore, headers);
      done();
    });
  }

  override ignoreLateResponse(): void {
    super.ignoreLateResponse();
    overrideSend(this.#reply, () => {});
  }

  protected getParsedBody(): unknown {
    return this.request.body;
  }

  protected sendBody(body: Body): void {
    const reply = this.#reply;
    if (reply.sent) {
      // Fastify sends nothing for a reply that the handler has hijacked.
      replaceHeaders(reply.raw, reply.getHeaders());
      reply.raw.end(body ?? undefined);
      return;
    }
    const isBytes = body instanceof Uint8Array;
    const payload = isBytes ? Buffer.from(body.buffer, body.byteOffset, body.length) : body;
    this.#ownResponse = { payload, headers: reply.getHeaders() };
    reply.send(payload ?? undefined);
  }

  protected override forwardError(error: Error): void {
    if (this.#reply.sent) throw error;
    super.forwardError(error);
  }

  /** Fastify discards a `send` after a timeout, so a detached reply serializes the payload instead. */
  protected captureLateResponse(handlerHead: Head): void {
    const reply = this.#reply;
    this.#lateResponse = "awaited";
    replaceHeaders(this.headerStore, {});
    setHead(reply.raw, handlerHead, this.headerStore);

    overrideSend(reply, (payload) => {
      const errorStatus = payload instanceof Error && Reflect.get(payload, "statusCode");
      if (this.monitor!.isTimeout(errorStatus || reply.raw.statusCode)) {
        // A second timeout has overwritten the head, and the handler is still running.
        this.#isHandlerHeadLost = true;
        reply.raw.statusCode = 200;
        this.monitor!.limitWaitForResponse();
        return;
      }
      this.#lateResponse = "sent";
      try {
        const lateReply = createDetachedReply(reply, this.request);
        replaceHeaders(toHeaderStore(lateReply), reply.getHeaders());
        lateReply.send(payload);
      } catch (error) {
        // The fallback if Fastify's private constructor has changed: the outcome is unknown.
        this.reportError(error);
      }
    });
  }

  #onHandlerResult(payload: unknown): unknown {
    if (this.isTimedOut) {
      // A handler that returns `undefined` may have stopped at `request.signal`, so it is no success.
      if (this.#lateResponse === "awaited" && payload !== undefined) this.#reply.send(payload);
      if (this.#lateResponse !== "sent") this.reportHandlerEnd();
      return;
    }
    // For `undefined`, Fastify would send an empty body before the stream's first chunk.
    return payload === undefined && this.#isSendingStream ? this.#reply : payload;
  }

  #onLateSend(lateReply: FastifyReply, body: unknown): void {
    if (this.#isHandlerHeadLost || !isStaticBody(body)) this.reportHandlerEnd();
    else this.reportLateResponse(getHead(lateReply.raw, lateReply.getHeaders()), body);
  }

  /** Reverts the changes of Fastify and of earlier `onSend` hooks, which the record already has. */
  #restoreOwnResponse(done: Done): void {
    const { payload, headers } = this.#ownResponse!;
    this.#ownResponse = undefined;
    for (const name of BODY_HEADERS) {
      if (headers[name] === undefined) this.#reply.removeHeader(name);
      else this.#reply.header(name, headers[name]);
    }
    done(null, payload);
  }
}

function toHeaderStore(reply: FastifyReply): HeaderStore {
  return {
    getHeaders: () => reply.getHeaders(),
    setHeader: (name, value) => reply.header(name, value),
    removeHeader: (name) => reply.removeHeader(name),
  };
}

function isStaticBody(payload: unknown): payload is string | Bytes {
  return typeof payload === "string" || payload instanceof Uint8Array;
}
