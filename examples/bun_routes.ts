// One protected route among Bun's `routes`. The handler keeps its `params`.
//
//   bun examples/bun_routes.ts
//   curl -i -X POST http://127.0.0.1:8000/orders/7/pay -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: pay-1"

import process from "node:process";
import { MemoryStore, withIdempotency } from "@oncekey/idempotency";
import { authenticate } from "./support/auth.ts";

const options = { store: new MemoryStore(), scope: authenticate };

const server = Bun.serve({
  hostname: "127.0.0.1",
  port: Number(process.env.PORT ?? 8000),
  routes: {
    "/orders/:id/pay": {
      POST: withIdempotency((request) => {
        const payment = { id: crypto.randomUUID(), order: request.params.id };
        return Response.json(payment, { status: 201 });
      }, options),
    },
  },
});
console.log(`Listening on ${server.url}`);
