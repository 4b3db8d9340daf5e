// One target on Deno or Bun, in a process of its own. It responds to GET with its counters. It imports
// a framework or a rival only if the target uses it.

import { withIdempotency } from "../../mod.ts";
import {
  announcePort,
  createOptions,
  createReceipt,
  entryPoint,
  features,
  hasSteps,
  type Order,
  protection,
  readCounters,
  runSteps,
  storeUrl,
} from "./application.ts";
import type { Handler } from "./rivals.ts";

const DOWNLOAD_CHUNK_BYTES = 64 * 1024;

const getUser = (request: Request): string | null => request.headers.get("x-user");

async function handleOrder(request: Request): Promise<Response> {
  const order = await request.json();
  if (hasSteps) await runSteps(request);
  return Response.json(createReceipt(order), { status: 201 });
}

/** Parses a body of any type. For `?chunks=COUNT`, it responds with a stream of that many chunks. */
async function handleTransfer(request: Request): Promise<Response> {
  const type = request.headers.get("content-type")!;
  if (type === "application/json") await request.json();
  else if (type.startsWith("multipart/")) await request.formData();
  else await request.bytes();
  const chunkCount = Number(new URL(request.url).searchParams.get("chunks"));
  if (chunkCount === 0) return Response.json(createReceipt({}), { status: 201 });
  const body = ReadableStream.from(generateChunks(chunkCount));
  return new Response(body, { headers: { "content-type": "text/event-stream" } });
}

function* generateChunks(count: number): Generator<Uint8Array> {
  for (let index = 0; index < count; index++) yield new Uint8Array(DOWNLOAD_CHUNK_BYTES).fill(120);
}

async function createFetchHandler(): Promise<Handler> {
  const handler = features.includes("transfer") ? handleTransfer : handleOrder;
  if (protection === "bare") return handler;
  if (protection === "oncekey") {
    return withIdempotency(handler, { ...await createOptions(), scope: getUser });
  }
  const { wrapWithBaseline, wrapWithPeer } = await import("./rivals.ts");
  return (storeUrl.startsWith("redis") ? wrapWithPeer : wrapWithBaseline)(handler, storeUrl);
}

/** The handler passes the body to a `once` function as a message. */
async function createOnceHandler(): Promise<Handler> {
  if (protection !== "oncekey") return createFetchHandler();
  const { once } = await import("../../middleware/once.ts");
  const consume = once<[Request, string], object>(
    (_, _request, text) => createReceipt(JSON.parse(text)),
    {
      ...await createOptions(),
      name: "orders",
      key: (request) => request.headers.get("idempotency-key")!,
      scope: getUser,
      fingerprint: (_request, text) => text,
    },
  );
  return async (request) =>
    Response.json(await consume(request, await request.text()), { status: 201 });
}

async function createHonoHandler(): Promise<Handler> {
  const { Hono } = await import("hono");
  const app = new Hono();
  if (protection === "oncekey") {
    const { idempotency } = await import("../../middleware/hono.ts");
    app.use(idempotency({ ...await createOptions(), scope: (c) => c.req.header("x-user") }));
  } else if (protection === "rival") {
    const { createPeerForHono } = await import("./rivals.ts");
    app.use(await createPeerForHono(storeUrl));
  }
  app.post("/orders", async (c) => {
    const order = await c.req.json<Order>();
    if (hasSteps) await runSteps(c.req);
    return c.json(createReceipt(order), 201);
  });
  return app.fetch as Handler;
}

async function createElysiaHandler(): Promise<Handler> {
  const { Elysia } = await import("elysia");
  const app = new Elysia();
  if (protection === "oncekey") {
    const { idempotency } = await import("../../middleware/elysia.ts");
    app.use(idempotency({ ...await createOptions(), scope: ({ request }) => getUser(request) }));
  } else if (protection === "rival") {
    const { addPeerToElysia } = await import("./rivals.ts");
    await addPeerToElysia(app, storeUrl);
  }
  app.post("/orders", async ({ request, body, set }) => {
    if (hasSteps) await runSteps(request);
    set.status = 201;
    return createReceipt(body as Order);
  });
  return app.fetch as Handler;
}

function sendCounters(request: Request): Response {
  if (request.url.endsWith("?gc")) Object(globalThis).gc();
  return Response.json(readCounters());
}

const HANDLER_FACTORIES: Record<string, () => Promise<Handler>> = {
  fetch: createFetchHandler,
  once: createOnceHandler,
  hono: createHonoHandler,
  elysia: createElysiaHandler,
};
const handler = await HANDLER_FACTORIES[entryPoint]!();
const fetch = (request: Request) =>
  request.method === "GET" ? sendCounters(request) : handler(request);
// At the end of a trial, wrk disconnects from the requests that are in flight.
const onError = (): Response => new Response(null, { status: 500 });
const address = { hostname: "127.0.0.1", port: 0 };
const { Deno, Bun } = Object(globalThis);
announcePort(
  Deno
    ? Deno.serve({ ...address, onListen() {}, onError }, fetch).addr.port
    : Bun.serve({ ...address, fetch, error: onError }).port,
);
