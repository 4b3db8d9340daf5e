// Every HTTP entry point. The shared suites iterate over these tables, so they cover any entry that is
// added here.

import { Hono } from "hono";
import { cors } from "hono/cors";
import { idempotency } from "../../middleware/hono.ts";
import { withIdempotency } from "../../mod.ts";
import { serve } from "../support/http.ts";
import { serveElysia } from "./elysia_app.ts";
import { NODE_ENTRY_POINTS } from "./node/apps.ts";

/** The entry points whose handlers get the server's own `Request`. */
export const FETCH_ENTRY_POINTS = {
  withIdempotency: serveWrapped,
  Hono: (handler, options) => serveHono({ handler: (c) => handler(c.req.raw) }, options),
  "Hono behind cors()": (handler, options) =>
    serveHono({ outer: [cors()], handler: (c) => handler(c.req.raw) }, options),
  Elysia: serveElysia,
};

/** Each serves a handler from `Request` to `Response`. It is unprotected without `options`. */
export const ENTRY_POINTS = { ...FETCH_ENTRY_POINTS, ...NODE_ENTRY_POINTS };

function serveWrapped(handler, options) {
  return serve(options ? withIdempotency(handler, options) : handler);
}

/** Serves `handler` with `outer` middleware before `idempotency` and `inner` middleware after it. */
export function serveHono({ outer = [], inner = [], handler, onError }, options) {
  const app = new Hono();
  if (onError) app.onError(onError);
  app.all("*", ...outer, ...options ? [idempotency(options)] : [], ...inner, handler);
  return serve(app.fetch);
}
