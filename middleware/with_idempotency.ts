import { type CallerOptions, type HttpOptions, resolveHttpOptions } from "../http/options.ts";
import { runPipeline } from "../http/pipeline.ts";
import { checkType } from "../internal/validation.ts";
import { FetchExchange } from "./fetch/exchange.ts";

const NOT_A_REQUEST = "A handler from withIdempotency() takes a Request first. Where a framework " +
  "gives a context, pass its request: (context) => handler(context.request, context). Hono, Elysia, " +
  "Express and Fastify each have an entry point of their own";

/** Options of {@linkcode withIdempotency}. `Args` are the handler's arguments. */
export interface IdempotencyOptions<Args extends unknown[] = [Request]>
  extends HttpOptions, CallerOptions<Args> {}

/**
 * Wraps a handler so that a request runs once for each caller, method, path and key, and a retry
 * gets the first response. The handler keeps its `this` and its further arguments.
 *
 * @example
 * ```ts
 * import { MemoryStore, withIdempotency } from "@oncekey/idempotency";
 *
 * const users = new Map([["Bearer secret-token", "user-7"]]);
 * const getUserId = (request: Request) => users.get(request.headers.get("authorization") ?? "");
 *
 * // For Deno.serve(fetch) or Bun.serve({ fetch }):
 * const fetch = withIdempotency(
 *   async (request) => Response.json(await request.json(), { status: 201 }),
 *   { store: new MemoryStore(), scope: getUserId },
 * );
 * ```
 */
export function withIdempotency<
  This,
  R extends Request,
  Res extends Response | undefined | void,
  // `Bun.serve` is generic, so its server type cannot be inferred and is the default here.
  Rest extends unknown[] =
    (typeof globalThis extends { Bun: { serve(options: never): infer Server } } ? Server
      : unknown)[],
>(
  handler: (this: This, request: R, ...rest: Rest) => Res | Promise<Res>,
  options: NoInfer<IdempotencyOptions<[request: R, ...rest: Rest]>>,
): (this: This, request: R, ...rest: Rest) => Promise<Res | Response> {
  checkType("handler", handler, "function");
  const settings = resolveHttpOptions(options);

  // It is not an async function, which would add a promise to every request.
  return function (request, ...rest) {
    if (typeof request?.clone !== "function") return Promise.reject(new TypeError(NOT_A_REQUEST));
    const callHandler = (readable: Request): Promise<Response> =>
      handler.call(this, readable as R, ...rest) as Promise<Response>;
    if (!settings.isProtected(request.method)) {
      return new Promise((resolve) => resolve(callHandler(request)));
    }
    return runPipeline(new FetchExchange(settings, request, [request, ...rest], callHandler));
  };
}
