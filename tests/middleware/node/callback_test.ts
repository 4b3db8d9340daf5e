// A handler sends its own 503 from a callback that runs outside its async context.

import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import { assertProblem, REPLAYED, retryUntilFinal, sleep } from "../../support/http.ts";
import { assertStatus, postOrder } from "../client.ts";
import { createGate, createOptions } from "../fixtures.ts";
import { EXPRESSES, serveExpress, serveFastify } from "./apps.ts";

const LEASE_MS = 200;

/** Each serves `handle(send503)`, and returns its result to the framework. */
const SERVERS = {
  Fastify: (handle, options) =>
    serveFastify((app, protect) => {
      protect();
      app.post("/orders", (_request, reply) => handle(() => reply.code(503).send()));
    }, options),
};
for (const [entry, express] of Object.entries(EXPRESSES)) {
  SERVERS[entry] = (handle, options) =>
    serveExpress(express, (app, protect) => {
      app.post("/orders", protect, (_req, res) => handle(() => res.status(503).send()));
    }, options);
}

/** Connects to an echo server before any request, as a connection pool does. */
async function openConnection() {
  const server = createServer((peer) => peer.on("error", () => {}).pipe(peer));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const socket = connect(server.address().port, "127.0.0.1");
  await once(socket, "connect");
  const callbacks = [];
  socket.on("data", () => callbacks.shift()());
  return {
    query(callback) {
      callbacks.push(callback);
      socket.write("?");
    },
    [Symbol.dispose]() {
      socket.destroy();
      server.close();
    },
  };
}

/** Returns a function that passes a callback to the async context of this call. */
function createForeignContext() {
  const { promise, resolve } = Promise.withResolvers();
  promise.then((callback) => callback());
  return resolve;
}

for (const [entry, serveHandler] of Object.entries(SERVERS)) {
  test(`${entry}: a 503 from the callback of a pooled connection is recorded`, async () => {
    using connection = await openConnection();
    using app = await serveHandler(connection.query, createOptions());
    await assertStatus(postOrder(app), 503);
    await assertStatus(postOrder(app), 503, REPLAYED);
  });

  test(`${entry}: an ambiguous 503 has an unknown outcome after leaseMs`, async () => {
    using app = await serveHandler(createForeignContext(), createOptions({ leaseMs: LEASE_MS }));
    await assertStatus(postOrder(app), 503);
    await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
  });

  test(`${entry}: after an ambiguous 503, a pending handler keeps its key past leaseMs`, async () => {
    const gate = createGate();
    const runInForeignContext = createForeignContext();
    using app = await serveHandler((send503) => {
      runInForeignContext(send503);
      return gate.wait();
    }, createOptions({ leaseMs: LEASE_MS }));
    await assertStatus(postOrder(app), 503);
    await sleep(2 * LEASE_MS);
    await assertProblem(postOrder(app), 409, "in_progress");
    gate.open();
    await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
  });
}
