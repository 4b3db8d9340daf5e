// Elysia apps on real sockets.

import { Elysia } from "elysia";
import { idempotency } from "../../middleware/elysia.ts";
import { serve } from "../support/http.ts";

/** Serves `app` as applications do. On Bun that is `app.listen`, which uses Bun's native router. */
export function listenWithElysia(app) {
  if (!("Bun" in globalThis)) return serve(app.fetch);
  const { port } = app.listen({ hostname: "127.0.0.1", port: 0, reusePort: false }).server;
  return { url: `http://127.0.0.1:${port}`, port, [Symbol.dispose]: () => void app.stop(true) };
}

/** The idempotency plugin, or a plugin that does nothing if `options` is undefined. */
export function createOptionalPlugin(options) {
  return options ? idempotency(options) : (app) => app;
}

/** Serves a handler from `Request` to `Response`, whose `scope` gets the request. */
export function serveElysia(handler, options) {
  const scope = ({ request }) => options.scope(request);
  const app = new Elysia().use(createOptionalPlugin(options && { ...options, scope }));
  return serve(app.all("*", async ({ request }) => await handler(request)).fetch);
}
