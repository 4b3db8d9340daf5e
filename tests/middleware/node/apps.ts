// Express and Fastify on a real socket, on the runtime under test.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import formbody from "@fastify/formbody";
import express5 from "express";
import express4 from "express-4";
import Fastify from "fastify";
import { idempotency as forExpress } from "../../../middleware/express.ts";
import { idempotency as forFastify } from "../../../middleware/fastify.ts";
import { attachOperation, operationOf } from "../../../middleware/operation_of.ts";

export const EXPRESSES = { "Express 5": express5, "Express 4": express4 };

function toTestServer(server) {
  const { port } = server.address();
  return {
    url: `http://127.0.0.1:${port}`,
    port,
    [Symbol.dispose]() {
      server.close();
      server.closeAllConnections?.();
    },
  };
}

/** Serves the routes that `build(app, protect)` adds. Without `options`, `protect` does nothing. */
export async function serveExpress(express, build, options) {
  const app = express().set("env", "test");
  build(app, options ? forExpress(options) : (_req, _res, next) => next());
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  return toTestServer(server);
}

/** Serves the routes that `build(app, protect)` adds. `protect(context)` registers the plugin. */
export async function serveFastify(build, options, settings = {}) {
  const app = Fastify(settings);
  await build(app, (context = app) => options && context.register(forFastify, options));
  await app.listen({ host: "127.0.0.1", port: 0 });
  return toTestServer(app.server);
}

/** Entries of `ENTRY_POINTS`. The test converts between fetch and Node objects inside the route's handler. */
export const NODE_ENTRY_POINTS = {
  "Express 5": (handler, options) => bridgeExpress(express5, false, handler, options),
  "Express 4": (handler, options) => bridgeExpress(express4, false, handler, options),
  Fastify: (handler, options) => bridgeFastify(false, handler, options),
};

/** The same entry points after the frameworks' body parsers. The handler's `Request` has no body. */
export const PARSING_ENTRY_POINTS = {
  "Express 5 after its parsers": (...args) => bridgeExpress(express5, true, ...args),
  "Express 4 after its parsers": (...args) => bridgeExpress(express4, true, ...args),
  "Fastify after its parsers": (...args) => bridgeFastify(true, ...args),
};

function bridgeExpress(express, usesParsers, handler, options) {
  async function sendResponse(req, res) {
    const response = await handler(await toRequest(req, !usesParsers));
    res.writeHead(response.status, response.statusText || undefined, [...response.headers].flat());
    if (response.body) await pipeline(Readable.fromWeb(response.body), res).catch(() => {});
    else res.end();
  }
  return serveExpress(express, (app, protect) => {
    if (usesParsers) {
      app.use(
        express.json(),
        express.urlencoded({ extended: true }),
        express.text(),
        express.raw(),
      );
    }
    app.use(protect, (req, res, next) => sendResponse(req, res).catch(next));
    app.use((error, _req, res, _next) => res.status(599).end(`thrown: ${error.message}`));
  }, options);
}

function bridgeFastify(usesParsers, handler, options) {
  return serveFastify((app, protect) => {
    if (usesParsers) {
      app.register(formbody);
      const asBuffer = { parseAs: "buffer" };
      app.addContentTypeParser("*", asBuffer, (_request, body, done) => done(null, body));
    } else {
      app.removeAllContentTypeParsers();
      app.addContentTypeParser("*", (_request, _payload, done) => done(null));
    }
    protect();
    app.setErrorHandler((error, _, reply) => reply.code(599).send(`thrown: ${error.message}`));
    app.all("*", async (request) => await handler(await toRequest(request.raw, !usesParsers)));
  }, options);
}

async function toRequest(incoming, hasBody) {
  const { method, headers, url } = incoming;
  const body = hasBody ? await buffer(incoming) : Buffer.alloc(0);
  const request = new Request(`http://${headers.host}${url}`, {
    method,
    headers,
    body: body.length > 0 ? body : null,
  });
  attachOperation(request, operationOf(incoming));
  return request;
}
