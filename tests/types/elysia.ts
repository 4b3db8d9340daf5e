// Checked, never run: the plugin keeps an app's types, and its options need no cast.

import { Elysia } from "elysia";
import { type Context, Hono } from "hono-4";
import { idempotentFetch } from "../../client/mod.ts";
import { idempotency } from "../../middleware/elysia.ts";
import { idempotency as forHono } from "../../middleware/hono.ts";
import { MemoryStore, operationOf } from "../../mod.ts";

const store = new MemoryStore();

new Elysia()
  .derive(() => ({ user: "ada" }))
  .use(idempotency({ store, scope: ({ request, server }) => server?.requestIP(request)?.address }))
  .post("/a", ({ user, request }) => user.toUpperCase() + operationOf(request)?.id)
  // @ts-expect-error: the context is not `any` after the plugin.
  .post("/b", ({ other }) => other)
  .group("/c", (group) =>
    group
      .use(idempotency({ store, scope: ({ user }: { user: string }) => user }))
      .post("/:id", ({ params }) => params.id));

new Hono().use(forHono({ store, scope: (c: Context) => c.req.header("x-user") }));

idempotentFetch(new URL("https://shop.example"), { method: "POST", deadlineMs: 1 });
