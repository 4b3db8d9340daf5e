/**
 * The middleware for Express 4 and 5. It is typed by shape, and does not import Express.
 *
 * @example
 * ```ts
 * import { MemoryStore } from "@oncekey/idempotency";
 * import { idempotency } from "@oncekey/idempotency/express";
 * import express, { type Request } from "express";
 *
 * const app = express();
 * app.use(express.json());
 * // After the middleware that authenticates and sets "userId":
 * app.use(idempotency({ store: new MemoryStore(), scope: (req: Request) => req.res!.locals.userId }));
 * app.post("/orders", (_req, res) => res.status(201).json({ id: crypto.randomUUID() }));
 * ```
 *
 * @module
 */

import type { ServerResponse } from "node:http";
import { addOuterHeaders, readHead } from "../http/headers.ts";
import { type CallerOptions, type HttpOptions, resolveHttpOptions } from "../http/options.ts";
import { ExpressExchange } from "./node/express_exchange.ts";
import { setHead, toHeaderList } from "./node/response.ts";
import { canObserveErrors, type LayerCall, observeLayers } from "./runtime/express.ts";

/** The members of Express's request that are used. Annotate `req` for more. */
export interface ExpressRequest {
  /** In upper case. */
  method: string;
  /** The path and the query, with the prefixes of mounted routers. */
  originalUrl: string;
  /** The headers, by lowercase name. */
  headers: Record<string, string | string[] | undefined>;
  /** The value that a body parser has produced. */
  // deno-lint-ignore no-explicit-any
  body?: any;
  /** Reads a header. */
  get(name: string): string | undefined;
}

/** Express's response, which is that of node:http. */
export interface ExpressResponse {
  /** The status of the response. */
  statusCode: number;
  /** Ends the response. */
  end(): unknown;
}

/** Options of {@linkcode idempotency}. `scope`, `labels`, `key` and `fingerprint` get `req`. */
export interface ExpressOptions<R> extends HttpOptions<R>, CallerOptions<[req: R]> {}

/** Express's `next`. */
export type Next = (error?: unknown) => void;

/** The exchange of each request, for `noteErrors`. */
const EXCHANGE = Symbol("exchange");

/**
 * Protects the later middleware and the handler. A replay skips them, so put it after every
 * authorization check. It records their response, or an error handler's, except for the headers of
 * earlier middleware. A handler gets its operation from `operationOf(req)`.
 */
export function idempotency<R extends ExpressRequest>(
  options: ExpressOptions<R>,
): (req: ExpressRequest, res: ExpressResponse, next: Next) => void {
  if (typeof Object(options).pipe === "function") {
    throw new TypeError(
      "Call idempotency with its options: app.use(idempotency({ store, scope }))",
    );
  }
  const settings = resolveHttpOptions(options);
  // A request can pass the same middleware again, as with two routers on one path.
  const hasEntered = Symbol("has entered");

  return function protect(req, res, next): void {
    if (typeof req?.originalUrl !== "string" || typeof res?.end !== "function") {
      throw new TypeError(
        "This middleware takes Express's req, res and next: pass it to app.use()",
      );
    }
    if (!settings.isProtected(req.method) || hasEntered in req) return next();
    const exchange = new MiddlewareExchange(settings, req as R, res as ServerResponse, next);
    const marked = req as unknown as Record<symbol, unknown>;
    marked[hasEntered] = true;
    marked[EXCHANGE] = exchange;
    exchange.run();
  };
}

/**
 * An optional error handler that reports an error to `retryable` and to steps, and passes it on. The
 * middleware sees the errors of later middleware and handlers without it. It adds those of
 * `app.param()` callbacks, `res.render()` and `res.sendFile()`.
 */
export function noteErrors(
  error: unknown,
  req: ExpressRequest,
  _res: ExpressResponse,
  next: Next,
): void {
  const exchange: MiddlewareExchange<ExpressRequest> = Reflect.get(req, EXCHANGE);
  // An error from another async context, such as connect-timeout's, is not the handler's.
  if (exchange?.monitor?.isForeignContext === false) exchange.reportError(error);
  next(error);
}

/** Sends a `Response`, such as the one that `atomically` has recorded and returned. */
export async function sendResponse(res: ExpressResponse, response: Response): Promise<void> {
  if (typeof res?.end !== "function" || !(response instanceof Response)) {
    throw new TypeError("sendResponse() takes Express's res and a Response");
  }
  const raw = res as ServerResponse;
  const head = readHead(response);
  const body = new Uint8Array(await response.arrayBuffer());
  setHead(raw, { ...head, headers: addOuterHeaders(head.headers, toHeaderList(raw.getHeaders())) });
  raw.end(body);
}

/** Observes the handler's errors and its end through Express's router. */
class MiddlewareExchange<R extends ExpressRequest & { route?: unknown }>
  extends ExpressExchange<R> {
  /** The latest layer. It is asynchronous if it returned before it responded or called `next`. */
  #layer = { isAsync: false };
  #timeoutError: unknown;
  /** Express does not reset `req.route` when a request leaves a route, such as `app.all(path, auth)`. */
  readonly #routeAtEntry = this.request.route;
  #hasCalledRouteLayer = false;

  callLayer(call: LayerCall, next: Next, isInRoute: boolean): void {
    this.#hasCalledRouteLayer ||= isInRoute;
    const layer = { isAsync: false };
    const monitor = this.monitor!;
    this.#layer = layer;
    monitor.isEndObservable = false;
    let hasCalledNext = false;

    const observedNext: Next = (signal) => {
      if (!signal || signal === "route" || signal === "router") {
        layer.isAsync = false;
      } else if (hasCalledNext) {
        // A second call of `next`, with an error, preempts a later layer. That is what a timeout does.
        this.#timeoutError = signal;
        this.reportTimeout();
      } else if (signal !== this.#timeoutError) {
        this.reportError(signal);
      }
      hasCalledNext = true;
      next(signal);
    };
    const onFulfilled = (): void => {
      if (this.#layer !== layer) return;
      monitor.isEndObservable = false;
      if (this.isTimedOut) this.reportHandlerEnd();
    };
    // A rejection passes through: Express 5 calls `next` with it, and Express 4 leaves it unhandled.
    const mapResult = (result: unknown): unknown => {
      if (!(result instanceof Promise)) return result;
      if (this.#layer === layer) monitor.isEndObservable = true;
      return result.then(onFulfilled);
    };
    monitor.run(() => call(observedNext, mapResult));
    layer.isAsync = !hasCalledNext;
  }

  protected override startHandler(): void {
    observeLayers(this.request, this);
    super.startHandler();
  }

  protected override canObserveErrors(): boolean {
    return canObserveErrors(this.request);
  }

  /**
   * Express finds that no route matches only after the key is reserved. A handler that is mounted with
   * `use` has no route either, but it needs I/O to have an effect, whereas a catch-all is synchronous.
   */
  protected override isRouteMissing(status: number): boolean {
    const hasRoute = this.#hasCalledRouteLayer || this.request.route !== this.#routeAtEntry;
    return status === 404 && !hasRoute && !this.#layer.isAsync && this.canObserveErrors();
  }
}
