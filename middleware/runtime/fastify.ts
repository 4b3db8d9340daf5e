// Fastify's private route context, and its private `Reply` constructor. The public `onRoute` hook misses
// routes that are declared before a plugin has loaded, such as after a `register` that is not awaited.

import { type IncomingMessage, ServerResponse } from "node:http";

// deno-lint-ignore no-explicit-any
type Hook = (...args: any[]) => unknown;

/** Fastify reads these members for each request, so a change also applies to the current one. */
interface RouteContext {
  handler: Hook;
  preHandler: Hook[] | null;
  onError: Hook[] | null;
  onSend: Hook[] | null;
}

let contextKey: symbol | undefined;

/** There is no safe fallback, since a replay would bypass the route's authorization. So it throws. */
function getRouteContext(request: object): RouteContext {
  // Each copy of Fastify in a process has its own symbol.
  if (!contextKey || !(contextKey in request)) {
    contextKey = Object.getOwnPropertySymbols(request)
      .find(({ description }) => description === "fastify.context");
  }
  if (contextKey) return Reflect.get(request, contextKey);
  throw new TypeError("This version of Fastify is not supported: its request has no route context");
}

/** Adds the last `preHandler` of the route of `request`, and wraps its handler. It does so once. */
export function instrumentRoute(request: object, preHandler: Hook, mapResult: Hook): void {
  const route = getRouteContext(request);
  if (route.preHandler!.includes(preHandler)) return;
  route.preHandler!.push(preHandler);
  const { handler } = route;
  route.handler = (request, reply) => mapResult(request, handler(request, reply));
}

/** Adds the first `onError` and `onSend` hooks of the route of `request`. It does so once. */
export function prependHooks(request: object, hooks: { onError: Hook; onSend: Hook }): void {
  const route = getRouteContext(request);
  if (route.onSend?.includes(hooks.onSend)) return;
  route.onSend = [hooks.onSend, ...route.onSend ?? []];
  route.onError = [hooks.onError, ...route.onError ?? []];
}

/** Creates a reply without a socket, whose `send` still runs the route's serializer and hooks. */
export function createDetachedReply<Reply extends { raw: ServerResponse; log: unknown }>(
  reply: Reply,
  request: { raw: IncomingMessage },
): Reply {
  const raw = new ServerResponse(request.raw);
  raw.statusCode = reply.raw.statusCode;
  return Reflect.construct(reply.constructor, [raw, request, reply.log]);
}

/** Fastify discards a second `send` with a warning, and has no hook that receives its payload. */
export function overrideSend(reply: { send: Hook }, onSend: (payload: unknown) => void): void {
  reply.send = (payload) => {
    onSend(payload);
    return reply;
  };
}
