/**
 * The plugin for Fastify 5. It is typed by shape, and does not import Fastify.
 *
 * @example
 * ```ts
 * import { MemoryStore } from "@oncekey/idempotency";
 * import { idempotency } from "@oncekey/idempotency/fastify";
 * import Fastify, { type FastifyRequest } from "fastify";
 *
 * const app = Fastify();
 * // After the hook that authenticates and sets "userId":
 * app.register(idempotency, {
 *   store: new MemoryStore(),
 *   scope: (request: FastifyRequest) => request.getDecorator<string>("userId"),
 * });
 * app.post("/orders", (_request, reply) => reply.code(201).send({ id: crypto.randomUUID() }));
 * ```
 *
 * @module
 */

import { type CallerOptions, type HttpOptions, resolveHttpOptions } from "../http/options.ts";
import {
  createHooks,
  type Done,
  FastifyExchange,
  type FastifyReply,
  type FastifyRequest,
} from "./node/fastify_exchange.ts";
import { instrumentRoute } from "./runtime/fastify.ts";

/**
 * Options of {@linkcode idempotency}. `scope`, `labels`, `key` and `fingerprint` get Fastify's
 * request: annotate it, as `register` cannot infer its type.
 */
// deno-lint-ignore no-explicit-any
export interface FastifyOptions<R = any> extends HttpOptions<R>, CallerOptions<[request: R]> {}

/** The members of a Fastify instance that are used. */
export interface FastifyApp {
  /** Adds a hook to the routes of this context. */
  // deno-lint-ignore no-explicit-any
  addHook(name: any, hook: any): unknown;
}

/** Fastify passes a plugin the options of `register` too, and ignores them for this kind of plugin. */
const REGISTER_OPTIONS = ["prefix", "logLevel", "logSerializers"];

/**
 * Protects the routes of the context that it is registered in. It runs as each route's last
 * `preHandler`, so the others authorize a replay too. It records the handler's response, or an
 * error handler's, except for the headers of earlier hooks. A handler gets its operation from
 * `operationOf(request)`.
 */
// deno-lint-ignore require-await
export async function idempotency(app: FastifyApp, options: FastifyOptions): Promise<void> {
  if (typeof app?.addHook !== "function") {
    throw new TypeError("Pass the plugin itself: app.register(idempotency, { store, scope })");
  }
  const ownOptions = { ...options };
  for (const name of REGISTER_OPTIONS) Reflect.deleteProperty(ownOptions, name);
  const settings = resolveHttpOptions<FastifyRequest>(ownOptions);
  const exchangeKey = Symbol("exchange");

  function protect(request: FastifyRequest, reply: FastifyReply, done: Done): void {
    if (!settings.isProtected(request.method)) return done();
    const exchange = new FastifyExchange(settings, request, reply, (error) => {
      if (error) reply.send(error);
      else done();
    });
    request[exchangeKey] = exchange;
    exchange.run();
  }

  function observeResult(request: FastifyRequest, result: unknown): unknown {
    return request[exchangeKey] ? request[exchangeKey].observeResult(result) : result;
  }

  app.addHook("preHandler", (request: FastifyRequest, _reply: FastifyReply, done: Done) => {
    if (settings.isProtected(request.method) && !request.is404) {
      instrumentRoute(request, protect, observeResult);
    }
    done();
  });
  const { onError, onSend } = createHooks(exchangeKey);
  app.addHook("onError", onError);
  app.addHook("onSend", onSend);
}

// Without `skip-override`, Fastify would give the plugin a context of its own, which has no routes.
Reflect.set(idempotency, Symbol.for("skip-override"), true);
Reflect.set(idempotency, Symbol.for("plugin-meta"), { name: "oncekey", fastify: "5.x" });
