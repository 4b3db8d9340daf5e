// One target in Express or Fastify, in a process of its own. It responds to GET with its counters.

import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo } from "node:net";
import express from "express";
import Fastify from "fastify";
import { idempotency as forExpress } from "../../middleware/express.ts";
import { idempotency as forFastify } from "../../middleware/fastify.ts";
import {
  announcePort,
  createOptions,
  createReceipt,
  entryPoint,
  hasSteps,
  type Order,
  protection,
  readCounters,
  runSteps,
  storeUrl,
} from "./application.ts";
import { addPeerToFastify, createPeerForExpress } from "./rivals.ts";

const HOST = "127.0.0.1";
const BODY_LIMIT = 2 * 1024 * 1024;

const scope = (request: { headers: Record<string, unknown> }) =>
  request.headers["x-user"] as string;

async function serveExpress(): Promise<Server> {
  const app = express();
  app.get("/orders", (_req, res) => res.json(readCounters()));
  app.use(express.json({ limit: BODY_LIMIT }));
  if (protection === "rival") app.use(await createPeerForExpress(storeUrl));
  if (protection === "oncekey") app.use(forExpress({ ...await createOptions(), scope }));
  if (hasSteps) app.use((req, _res, next) => runSteps(req).then(() => next()));
  app.post("/orders", (req, res) => res.status(201).json(createReceipt(req.body)));
  const server = app.listen(0, HOST);
  await once(server, "listening");
  return server;
}

async function serveFastify(): Promise<Server> {
  const app = Fastify({ bodyLimit: BODY_LIMIT });
  if (protection === "rival") await addPeerToFastify(app, storeUrl);
  if (protection === "oncekey") app.register(forFastify, { ...await createOptions(), scope });
  app.get("/orders", readCounters);
  app.post<{ Body: Order }>("/orders", (request, reply) => {
    const sendReceipt = () => void reply.code(201).send(createReceipt(request.body));
    return hasSteps ? runSteps(request).then(sendReceipt) : sendReceipt();
  });
  await app.listen({ host: HOST, port: 0 });
  return app.server;
}

const server = await (entryPoint === "express" ? serveExpress() : serveFastify());
announcePort((server.address() as AddressInfo).port);
