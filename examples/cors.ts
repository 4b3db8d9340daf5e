// CORS, for pages on another origin. It comes before `idempotency`, so that rejections and replays get
// the headers for their own request's origin.
//
//   ORIGIN=https://shop.example deno run --allow-net --allow-env examples/cors.ts   (or with bun)
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Origin: https://shop.example" -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import process from "node:process";
import { MemoryStore } from "@oncekey/idempotency";
import { idempotency } from "@oncekey/idempotency/hono";
import { Hono } from "hono";
import { cors } from "hono/cors";
import { authenticate } from "./support/auth.ts";
import { listen } from "./support/serve.ts";

const app = new Hono();

app.use(cors({
  origin: process.env.ORIGIN ?? "https://shop.example",
  allowHeaders: ["Authorization", "Content-Type", "Idempotency-Key"],
  // Without these, a page cannot read the headers, and keeps retrying a replayed failure.
  exposeHeaders: ["Idempotent-Replayed", "Retry-After"],
}));
app.use(idempotency({ store: new MemoryStore(), scope: (c) => authenticate(c.req.raw) }));
app.post("/orders", (c) => c.json({ id: crypto.randomUUID() }, 201));

listen(app.fetch);
