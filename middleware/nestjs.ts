/**
 * The interceptor for NestJS 11 and 12, on the Express or the Fastify adapter. It is typed by shape,
 * and imports neither NestJS nor RxJS.
 *
 * @example
 * ```ts
 * import type { INestApplication } from "@nestjs/common";
 * import { MemoryStore } from "@oncekey/idempotency";
 * import { idempotency } from "@oncekey/idempotency/nestjs";
 *
 * function protect(app: INestApplication): void {
 *   app.useGlobalInterceptors(idempotency({
 *     store: new MemoryStore(),
 *     // A guard has authenticated the caller and set "user".
 *     scope: (request: { user?: { id: string } }) => request.user?.id,
 *   }));
 * }
 * ```
 *
 * @module
 */

import type { ServerResponse } from "node:http";
import { finished } from "node:stream";
import { type CallerOptions, type HttpOptions, resolveHttpOptions } from "../http/options.ts";
import type { Continuation, NodeExchange } from "./node/exchange.ts";
import { ExpressExchange } from "./node/express_exchange.ts";
import {
  createHooks,
  FastifyExchange,
  type FastifyReply,
  type FastifyRequest,
} from "./node/fastify_exchange.ts";
import type { HandlerCall } from "./node/handler_monitor.ts";
import { prependHooks } from "./runtime/fastify.ts";
import { instrumentHandler } from "./runtime/nestjs.ts";

/**
 * Options of {@linkcode idempotency}. `scope`, `labels`, `key` and `fingerprint` get the adapter's
 * request: annotate it for its type.
 */
// deno-lint-ignore no-explicit-any
export interface NestOptions<R = any> extends HttpOptions<R>, CallerOptions<[request: R]> {}

/** The members of NestJS's `ExecutionContext` that are used. */
export interface NestContext {
  /** `"http"` for the requests that are protected. */
  getType(): string;
  /** The adapter's request and response, and Express's `next`. */
  getArgs(): unknown[];
  /** The controller's method. */
  getHandler(): object;
}

/** A `NestInterceptor`. */
export interface IdempotencyInterceptor {
  /** Called by NestJS. `T` is an RxJS `Observable`. */
  intercept<T>(context: NestContext, next: { handle(): T }): T;
}

interface Observer {
  next(value: unknown): void;
  error(error: unknown): void;
  complete(): void;
}

interface Subscriber extends Observer {
  readonly closed: boolean;
  add(teardown: () => void): void;
}

interface CallHandler {
  handle(): { subscribe(observer: Observer): { unsubscribe(): void } };
}

const TIMEOUT_ERROR_NAMES = ["TimeoutError", "RequestTimeoutException", "GatewayTimeoutException"];

type NestExchange = NodeExchange<FastifyRequest>;

/**
 * Creates an interceptor for `app.useGlobalInterceptors()`, `@UseInterceptors()` or `APP_INTERCEPTOR`.
 * It runs after guards, so they authorize a replay too. It records the response that NestJS sends,
 * even an exception filter's. A handler gets its operation from `operationOf(request)`.
 */
// deno-lint-ignore no-explicit-any
export function idempotency<R = any>(options: NestOptions<R>): IdempotencyInterceptor {
  if (new.target) {
    throw new TypeError(
      "Call idempotency with its options: @UseInterceptors(idempotency(options))",
    );
  }
  const settings = resolveHttpOptions<FastifyRequest>(options as NestOptions);
  const exchangeKey = Symbol("exchange");
  const hooks = createHooks(exchangeKey);

  function createExchange([request, response]: unknown[], next: Continuation): NestExchange {
    const req = request as FastifyRequest;
    if (!isFastifyReply(response)) {
      return new ExpressExchange(settings, req, response as ServerResponse, next);
    }
    // As the first hooks, these record a payload that the others then process for each replay.
    prependHooks(req, hooks);
    return new FastifyExchange(settings, req, response, next);
  }

  async function protect(
    context: NestContext,
    next: CallHandler,
    subscriber: Subscriber,
  ): Promise<void> {
    const args = context.getArgs();
    const [request, response, expressNext] = args as [object, unknown, Continuation];
    // The interceptor is bound twice, or an earlier one subscribes again.
    const existing: NestExchange | undefined = Reflect.get(request, exchangeKey);
    if (existing) return subscribeToHandler(existing, context, next, subscriber);

    let hasContinued = false;
    const exchange = createExchange(args, (error) => {
      hasContinued = true;
      if (!error) subscribeToHandler(exchange, context, next, subscriber);
      else if (!subscriber.closed) subscriber.error(error);
      // The handler has returned, so only the adapter can reach the exception filters.
      else if (isFastifyReply(response)) response.send(error);
      else expressNext(error);
    });
    Reflect.set(request, exchangeKey, exchange);
    subscriber.add(() => {
      if (!hasContinued) exchange.reportTimeout();
    });

    await exchange.run();
    if (hasContinued || subscriber.closed) return;
    // A replay or a rejection is being sent. NestJS needs a value, which it then tries to send too.
    finished(isFastifyReply(response) ? response.raw : response as ServerResponse, () => {
      exchange.ignoreLateResponse();
      subscriber.next(undefined);
      subscriber.complete();
    });
  }

  return {
    intercept<T>(context: NestContext, next: { handle(): T }): T {
      const [request] = context.getArgs() as [FastifyRequest];
      if (context.getType() !== "http" || !settings.isProtected(request.method)) {
        return next.handle();
      }
      // `handle()` runs nothing until it has a subscriber. It provides RxJS's `Observable` class.
      const Observable = Object(next.handle()).constructor;
      return new Observable((subscriber: Subscriber) => {
        protect(context, next as CallHandler, subscriber).catch((error) => subscriber.error(error));
      });
    },
  };
}

function subscribeToHandler(
  exchange: NestExchange,
  context: NestContext,
  next: CallHandler,
  subscriber: Subscriber,
): void {
  const call: HandlerCall = {};
  let hasEnded = false;
  function onEnd(): void {
    hasEnded = true;
    exchange.reportHandlerEnd();
  }
  const observer: Observer = {
    next(value): void {
      onEnd();
      subscriber.next(value);
    },
    error(error): void {
      hasEnded = true;
      reportObservableError(exchange, call, error);
      subscriber.error(error);
    },
    complete(): void {
      onEnd();
      subscriber.complete();
    },
  };

  const subscribe = () => next.handle().subscribe(observer);
  instrumentHandler(context.getHandler());
  if (exchange.monitor) exchange.monitor.isEndObservable = true;
  const subscription = exchange.monitor?.run(subscribe, call) ?? subscribe();
  // An earlier timeout interceptor unsubscribes while the handler is still running. The subscription
  // to the handler is kept, so that the lease is kept until the handler ends.
  subscriber.add(() => {
    if (hasEnded || !exchange.monitor) subscription.unsubscribe();
    else exchange.reportTimeout();
  });
}

/** Distinguishes the handler's own error from that of a later timeout interceptor. */
function reportObservableError(exchange: NestExchange, call: HandlerCall, error: unknown): void {
  if (call.pending) {
    exchange.reportTimeout();
    call.pending.then(() => exchange.reportError(call.error));
    return;
  }
  // The work of a pipe or of a returned observable may continue, and its end cannot be observed.
  const isTimeout = error !== call.error && TIMEOUT_ERROR_NAMES.includes(Object(error).name);
  if (isTimeout) exchange.reportTimeout();
  exchange.reportError(error);
}

function isFastifyReply(response: unknown): response is FastifyReply {
  return "raw" in (response as object);
}
