// A handler that takes a context, as in SvelteKit. In Fresh, the request is the context's `req`.
//
//   deno run --allow-net --allow-env examples/context.ts      (or: bun examples/context.ts)
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import { MemoryStore, operationOf, withIdempotency } from "@oncekey/idempotency";
import { authenticate } from "./support/auth.ts";
import { listen } from "./support/serve.ts";

interface Context {
  request: Request;
  locals: { user?: string };
}

// The handler reads its `request` argument, because the body of `context.request` is already consumed.
const createOrder = withIdempotency(async (request: Request, { locals }: Context) => {
  const { item } = await request.json() as { item: string };
  const { attempt } = operationOf(request)!;
  return Response.json({ id: crypto.randomUUID(), user: locals.user, item, attempt }, {
    status: 201,
  });
}, { store: new MemoryStore(), scope: (_request, { locals }) => locals.user });

export const POST = (context: Context) => createOrder(context.request, context);

// Simulates the framework and its authentication hook.
listen((request) => POST({ request, locals: { user: authenticate(request) } }));
