// Checked, never run: what Deno's users write needs no annotation and no cast.

import { type Context, Hono } from "hono";
import { idempotency } from "../../middleware/hono.ts";
import { once } from "../../middleware/once.ts";
import { MemoryStore, operationOf, withIdempotency } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";

const store = new MemoryStore();
const scope = (request: Request) => request.headers.get("x-user");

Deno.serve(
  withIdempotency((request, info) => new Response(request.url + info.remoteAddr.hostname), {
    store,
    scope: (request, info) => request.url + info.remoteAddr.hostname,
  }),
);
Deno.serve(
  { port: 0 },
  withIdempotency((_, info) => new Response(info.remoteAddr.hostname), { store, scope }),
);
Deno.serve(withIdempotency(() => new Response(), { store, scope: (request) => request.url }));
Deno.serve(withIdempotency(new Hono().fetch, { store, scope }));
// @ts-expect-error: the handler's argument is inferred, not `any`.
Deno.serve(withIdempotency((request) => new Response(request.nothing), { store, scope }));
// @ts-expect-error: `scope` is required.
withIdempotency(() => new Response(), { store });
// @ts-expect-error: `scope` gives text.
withIdempotency(() => new Response(), { store, scope: () => 7 });

const alone = withIdempotency((request) => new Response(request.url), { store, scope });
export const response: Response = await alone(new Request("http://localhost/"));

type Env = { Variables: { user: string } };
new Hono<Env>()
  .use(idempotency({ store, scope: (c) => c.get("user") }))
  .post(
    "/",
    idempotency({ store, scope: (c: Context<Env>) => c.var.user }),
    (c) => c.text(operationOf(c.req)!.id),
  );

const total = once((_, id: string, amount: bigint) => ({ id, amount }), {
  store,
  name: "n",
  key: (id) => id,
});
export const { amount }: { amount: bigint } = await total("a", 1n);
// @ts-expect-error: the arguments keep their types.
await total("a", 1);

export const { within } = await openStore("postgres://127.0.0.1/app");
