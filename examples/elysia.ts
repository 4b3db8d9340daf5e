// Elysia: authenticate, then protect. Its validation comes first, so an invalid payload does not
// consume the key.
//
//   bun examples/elysia.ts
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import { MemoryStore, operationOf } from "@oncekey/idempotency";
import { idempotency } from "@oncekey/idempotency/elysia";
import { Elysia, t } from "elysia";
import { authenticate } from "./support/auth.ts";
import { listen } from "./support/serve.ts";

const app = new Elysia()
  .resolve(({ request, status }) => {
    const user = authenticate(request);
    return user ? { user } : status(401, { error: "Sign in" });
  })
  .use(idempotency({ store: new MemoryStore(), scope: ({ user }: { user: string }) => user }))
  .post("/orders", ({ body, request, status, user }) => {
    const { attempt } = operationOf(request)!;
    return status(201, { id: crypto.randomUUID(), user, item: body.item, attempt });
  }, { body: t.Object({ item: t.String() }) });

// On Bun, app.listen(8000) also works.
listen(app.fetch);
