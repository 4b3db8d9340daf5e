// Checked, never run: what Bun's users write needs no annotation and no cast.

import { MemoryStore, withIdempotency } from "../../mod.ts";

const store = new MemoryStore();
const scope = (request: Request) => request.headers.get("x-user");

Bun.serve({
  fetch: withIdempotency((request, server) => new Response(server.requestIP(request)?.address), {
    store,
    scope: (request, server) => server.requestIP(request)?.address,
  }),
});
Bun.serve({
  fetch: withIdempotency(
    (request, server) => server.upgrade(request, { data: undefined }) ? undefined : new Response(),
    { store, scope },
  ),
  websocket: { message() {} },
});
Bun.serve({
  routes: {
    "/orders/:id/pay": {
      POST: withIdempotency((request) => new Response(request.params.id), {
        store,
        scope: (request) => request.cookies.get("user"),
      }),
    },
    "/orders/:id": withIdempotency((request) => new Response(request.params.id), { store, scope }),
    // @ts-expect-error: the route's parameters are inferred, not `any`.
    "/refunds/:id": withIdempotency((request) => new Response(request.params.other), {
      store,
      scope,
    }),
  },
});
