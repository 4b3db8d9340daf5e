// Express: authenticate, parse, then protect.
//
//   node examples/express.ts      (or: bun examples/express.ts, deno run -A examples/express.ts)
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import type { AddressInfo } from "node:net";
import process from "node:process";
import { MemoryStore, operationOf } from "@oncekey/idempotency";
import { idempotency } from "@oncekey/idempotency/express";
import express, { type Request } from "express";
import { findUser } from "./support/auth.ts";

const app = express();

app.use((req, res, next) => {
  res.locals.user = findUser(req.get("authorization"));
  if (res.locals.user) next();
  else res.status(401).json({ error: "Sign in" });
});
app.use(express.json());

const protect = idempotency({
  store: new MemoryStore(),
  scope: (req: Request) => req.res!.locals.user,
});

// A replay runs nothing after `protect`, so a route's authorization checks go before it.
app.post("/orders", protect, (req, res) => {
  const { attempt } = operationOf(req)!;
  res.status(201).json({ id: crypto.randomUUID(), item: req.body.item, attempt });
});

const server = app.listen(Number(process.env.PORT ?? 8000), "127.0.0.1", () => {
  console.log(`Listening on http://127.0.0.1:${(server.address() as AddressInfo).port}/`);
});
