// The rivals: @node-idempotency on Redis, and the baseline on Postgres. Each has its fastest setup. The
// body is parsed once and never copied, and only the status and the text of a response are stored.
//
// The peer's plugins for Express and Fastify could not be installed, so its core is called where they
// call it. As in the plugins, Express responds without waiting for the record and Fastify waits.

import { hash } from "node:crypto";
import { Idempotency, type IdempotencyParams } from "@node-idempotency/core";
import { RedisStorageAdapter } from "@node-idempotency/storage-adapter-redis";
import type { Elysia } from "elysia";
import type { RequestHandler } from "express";
import type { FastifyInstance, FastifyRequest } from "fastify";
import type { MiddlewareHandler } from "hono";
import { PostgresBaseline } from "../postgres_baseline.ts";

export type Handler = (request: Request) => Promise<Response>;

type NodeRequest = Pick<FastifyRequest, "method" | "url" | "headers" | "body">;

const JSON_TYPE = "application/json; charset=utf-8";

function createJsonResponse(text: string, status: unknown): Response {
  return new Response(text, { status: status as number, headers: { "content-type": JSON_TYPE } });
}

function getScopedKey({ headers }: Request): string {
  return `${headers.get("x-user")}:${headers.get("idempotency-key")}`;
}

function toFetchParams(request: Request, path: string, body: unknown): IdempotencyParams {
  const headers = { "idempotency-key": getScopedKey(request) };
  return { method: request.method, path, headers, body: Object(body) };
}

function toNodeParams({ method, url, headers, body }: NodeRequest): IdempotencyParams {
  const key = `${headers["x-user"]}:${headers["idempotency-key"]}`;
  return { method, path: url, headers: { "idempotency-key": key }, body: Object(body) };
}

async function connectPeer(url: string): Promise<Idempotency> {
  const storage = new RedisStorageAdapter({ url });
  await storage.connect();
  return new Idempotency(storage);
}

export async function wrapWithPeer(handler: Handler, url: string): Promise<Handler> {
  const peer = await connectPeer(url);
  return async (request) => {
    const body = await request.json();
    request.json = () => Promise.resolve(body);
    const params = toFetchParams(request, new URL(request.url).pathname, body);
    const stored = await peer.onRequest<string, unknown>(params);
    if (stored) return createJsonResponse(stored.body!, stored.additional!.status);
    const response = await handler(request);
    const text = await response.text();
    await peer.onResponse(params, { body: text, additional: { status: response.status } });
    return createJsonResponse(text, response.status);
  };
}

export async function wrapWithBaseline(handler: Handler, url: string): Promise<Handler> {
  const store = await PostgresBaseline.open(url);
  return async (request) => {
    const id = hash("sha256", `POST:/orders:${getScopedKey(request)}`);
    const row = await store.reserve(id);
    if (row) return createJsonResponse(row.result ?? "", row.status ?? 409);
    const response = await handler(request);
    const text = await response.text();
    await store.complete(id, response.status, text);
    return createJsonResponse(text, response.status);
  };
}

export async function createPeerForHono(url: string): Promise<MiddlewareHandler> {
  const peer = await connectPeer(url);
  return async (c, next) => {
    const body = await c.req.raw.json();
    c.req.json = () => Promise.resolve(body);
    const params = toFetchParams(c.req.raw, c.req.path, body);
    const stored = await peer.onRequest<string, unknown>(params);
    if (stored) return createJsonResponse(stored.body!, stored.additional!.status);
    await next();
    const { status } = c.res;
    const text = await c.res.text();
    await peer.onResponse(params, { body: text, additional: { status } });
    // Clearing the response first keeps Hono from copying its headers.
    c.res = undefined;
    c.res = createJsonResponse(text, status);
  };
}

export async function addPeerToElysia(app: Elysia, url: string): Promise<void> {
  const peer = await connectPeer(url);
  app.onBeforeHandle(async ({ request, path, body }) => {
    const stored = await peer.onRequest<string, unknown>(toFetchParams(request, path, body));
    if (stored) return createJsonResponse(stored.body!, stored.additional!.status);
  });
  app.onAfterHandle(async ({ request, path, body, set, responseValue }) => {
    const isReplay = responseValue instanceof Response;
    if (isReplay) return;
    const text = JSON.stringify(responseValue);
    const additional = { status: set.status };
    await peer.onResponse(toFetchParams(request, path, body), { body: text, additional });
    return createJsonResponse(text, set.status);
  });
}

export async function createPeerForExpress(url: string): Promise<RequestHandler> {
  const peer = await connectPeer(url);
  return async (req, res, next) => {
    const params = toNodeParams(req);
    const stored = await peer.onRequest<string, unknown>(params);
    if (stored) {
      res.status(stored.additional!.status as number).setHeader("content-type", JSON_TYPE);
      res.send(stored.body);
      return;
    }
    const { send } = res;
    res.send = (body) => {
      peer.onResponse(params, { body, additional: { status: res.statusCode } });
      return send.call(res, body);
    };
    next();
  };
}

export async function addPeerToFastify(app: FastifyInstance, url: string): Promise<void> {
  const peer = await connectPeer(url);
  app.decorateRequest("peerParams", null);
  app.addHook("preHandler", async (request, reply) => {
    if (request.method !== "POST") return;
    const params = toNodeParams(request);
    const stored = await peer.onRequest<string, unknown>(params);
    if (!stored) return request.setDecorator("peerParams", params);
    return reply.code(stored.additional!.status as number).type(JSON_TYPE).send(stored.body);
  });
  app.addHook("onSend", async (request, reply, body) => {
    const params = request.getDecorator<IdempotencyParams | null>("peerParams");
    if (params) await peer.onResponse(params, { body, additional: { status: reply.statusCode } });
  });
}
