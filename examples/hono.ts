// Hono: authenticate, validate, then protect.
//
//   deno run --allow-net --allow-env examples/hono.ts      (or: bun examples/hono.ts)
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import { MemoryStore, operationOf } from "@oncekey/idempotency";
import { idempotency } from "@oncekey/idempotency/hono";
import { type Context, Hono } from "hono";
import { validator } from "hono/validator";
import { authenticate } from "./support/auth.ts";
import { listen } from "./support/serve.ts";

type Env = { Variables: { user: string } };

const app = new Hono<Env>();

app.use(async (c, next) => {
  const user = authenticate(c.req.raw);
  if (!user) return c.json({ error: "Sign in" }, 401);
  c.set("user", user);
  await next();
});

app.post(
  "/orders",
  // Validation comes first, so an invalid payload does not consume the key.
  validator("json", (json, c) => {
    const item: unknown = json?.item;
    return typeof item === "string" ? { item } : c.json({ error: "item must be a string" }, 400);
  }),
  idempotency({ store: new MemoryStore(), scope: (c: Context<Env>) => c.get("user") }),
  (c) => {
    const { attempt } = operationOf(c.req)!;
    return c.json({ id: crypto.randomUUID(), item: c.req.valid("json").item, attempt }, 201);
  },
);

listen(app.fetch);
