/**
 * The middleware for Hono 4 and 5. It is typed by shape, and does not import Hono.
 *
 * @example
 * ```ts
 * import { MemoryStore } from "@oncekey/idempotency";
 * import { idempotency } from "@oncekey/idempotency/hono";
 * import { type Context, Hono } from "hono";
 *
 * type Env = { Variables: { userId: string } };
 *
 * const app = new Hono<Env>();
 * // After the middleware that authenticates and sets "userId":
 * app.use(idempotency({ store: new MemoryStore(), scope: (c: Context<Env>) => c.get("userId") }));
 * app.post("/orders", (c) => c.json({ id: crypto.randomUUID() }, 201));
 * ```
 *
 * @module
 */

import { type Header, listHeaders } from "../http/headers.ts";
import {
  type CallerOptions,
  type HttpOptions,
  resolveHttpOptions,
  type Settings,
} from "../http/options.ts";
import { runPipeline } from "../http/pipeline.ts";
import { FetchExchange } from "./fetch/exchange.ts";
import { attachOperation, operationOf } from "./operation_of.ts";
import { replaceResponse, runIsolated, runUntilHandlerEnds } from "./runtime/hono_context.ts";
import {
  hasNoRoute,
  hasOnlyMiddleware,
  isRepeatedOnRoute,
  listRemainingEntries,
  type RouteEntry,
} from "./runtime/hono_routes.ts";

/** The members of Hono's context that are used. Annotate `c` for more. */
export interface HonoContext {
  /** The request, and the body that earlier middleware has read. */
  req: {
    raw: Request;
    routeIndex: number;
    header(name: string): string | undefined;
    arrayBuffer(): Promise<ArrayBuffer>;
  };
  /** Reads a variable that earlier middleware has set. */
  // deno-lint-ignore no-explicit-any
  get(key: any): any;
  /** The response so far. */
  res: Response | undefined;
  /** Whether a handler has responded. */
  finalized: boolean;
  /** The error that a handler threw. */
  error: Error | undefined;
  /** Sets or deletes a header of the response. */
  header(name: string, value: string | undefined): void;
  /** Creates a response with the headers that have been set so far. */
  newResponse(body: null): Response;
}

/** Options of {@linkcode idempotency}. `scope` and `labels` get Hono's context. */
export interface HonoOptions<C> extends HttpOptions, CallerOptions<[c: C]> {}

/**
 * Protects the middleware and the handler after it: their response is the outcome, including one from
 * `onError`, and a replay runs none of them. So put it after authentication and authorization. If a
 * route lists the same instance again, it runs at that position instead.
 *
 * Headers from middleware before it belong to each request, and are not recorded. A handler gets its
 * operation from `operationOf(c.req)`.
 */
export function idempotency<C extends HonoContext>(
  options: HonoOptions<C>,
): (c: C, next: () => Promise<void>) => Promise<void> {
  const settings = resolveHttpOptions(options);
  const HAS_RUN = Symbol("has run");

  return function protect(c: C & { [HAS_RUN]?: true }, next): Promise<void> {
    if (!settings.isProtected(c.req.raw.method) || c[HAS_RUN]) return next();
    const entries = listRemainingEntries(c.req);
    if (hasOnlyMiddleware(entries, protect) || isRepeatedOnRoute(entries, protect)) return next();
    c[HAS_RUN] = true;

    return runIsolated(c, async () => {
      const exchange = new HonoExchange(
        settings,
        c,
        (request) => runNext(c, request, next, entries),
      );
      try {
        const response = await runPipeline(exchange);
        if (!c.finalized || response !== c.res) replaceResponse(c, response);
      } catch (error) {
        if (c.finalized) exchange.discardResponse();
        throw error;
      }
    });
  };
}

class HonoExchange extends FetchExchange {
  readonly #c: HonoContext;

  constructor(
    settings: Settings<Request>,
    c: HonoContext,
    handler: (request: Request) => Promise<Response>,
  ) {
    super(settings, c.req.raw, [c], handler);
    this.#c = c;
  }

  override readOuterHeaders(): Header[] {
    return listHeaders(this.#c.newResponse(null).headers);
  }

  protected override getHandlerError(): Error | undefined {
    return this.#c.error;
  }

  protected override getCachedBody(): Promise<ArrayBuffer | undefined> {
    // This rejects if the body was read from `c.req.raw`, which bypasses Hono's cache.
    return this.#c.req.arrayBuffer().catch(() => undefined);
  }

  /** Removes the handler's response, so that none of its headers reach that of `onError`. */
  discardResponse(): void {
    replaceResponse(this.#c, new Response(null, { headers: [...this.outerHeaders] }));
    this.#c.finalized = false;
  }
}

async function runNext(
  c: HonoContext,
  request: Request,
  next: () => Promise<void>,
  entries: RouteEntry[],
): Promise<Response> {
  c.req.raw = request;
  // Later middleware may replace the raw request.
  const operation = operationOf(request);
  attachOperation(c.req, operation);
  const isUnhandled = await runUntilHandlerEnds(c, next, entries);
  if (!c.finalized) throw new TypeError("The handler returned no Response");
  // Another process may have the route, as in a rolling deploy.
  if (isUnhandled && c.res!.status === 404 && hasNoRoute(entries)) operation?.release();
  return c.res!;
}
