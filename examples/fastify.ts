// Fastify: authenticate and validate, then protect.
//
//   node examples/fastify.ts      (or: bun examples/fastify.ts, deno run -A examples/fastify.ts)
//   curl -i http://127.0.0.1:8000/orders -H "Authorization: Bearer alice-token" \
//     -H "Idempotency-Key: order-1" --json '{"item":"book"}'

import process from "node:process";
import { MemoryStore, operationOf } from "@oncekey/idempotency";
import { idempotency } from "@oncekey/idempotency/fastify";
import Fastify, { type FastifyRequest } from "fastify";
import { findUser } from "./support/auth.ts";

const app = Fastify();

app.decorateRequest("user", "");
app.addHook("onRequest", async (request, reply) => {
  const user = findUser(request.headers.authorization);
  if (!user) return await reply.code(401).send({ error: "Sign in" });
  request.setDecorator("user", user);
});

app.register(idempotency, {
  store: new MemoryStore(),
  scope: (request: FastifyRequest) => request.getDecorator<string>("user"),
});

// Validation comes first, so an invalid payload does not consume the key.
const body = { type: "object", required: ["item"], properties: { item: { type: "string" } } };

app.post<{ Body: { item: string } }>("/orders", { schema: { body } }, (request, reply) => {
  const { attempt } = operationOf(request)!;
  return reply.code(201).send({ id: crypto.randomUUID(), item: request.body.item, attempt });
});

const address = await app.listen({ host: "127.0.0.1", port: Number(process.env.PORT ?? 8000) });
console.log(`Listening on ${address}/`);
