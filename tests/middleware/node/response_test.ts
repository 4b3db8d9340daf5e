// Handlers that write to node:http's own response, in Express and in Fastify.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { test } from "node:test";
import {
  assertProblem,
  readText,
  REPLAYED,
  retryUntilFinal,
  sleep,
  waitUntil,
} from "../../support/http.ts";
import { postOrder, startRequest } from "../client.ts";
import { compareApp } from "../comparison/compare.ts";
import { createGate, createGatedStore, createOptions } from "../fixtures.ts";
import { EXPRESSES, serveExpress, serveFastify } from "./apps.ts";

const SERVERS = {
  Fastify: (handler, options) =>
    serveFastify((app, protect) => {
      protect();
      app.post("/orders", (request, reply) => void handler(reply.hijack().raw, request.body));
    }, options),
};
for (const [name, express] of Object.entries(EXPRESSES)) {
  SERVERS[name] = (handler, options) =>
    serveExpress(express, (app, protect) => {
      app.post("/orders", protect, express.json(), (req, res) => void handler(res, req.body));
    }, options);
}

const WRITERS = {
  "end() without a body": (res) => res.end(),
  "text in an encoding": (res) => res.end("e9ff", "hex"),
  "writeHead() with a status text": (res) => res.writeHead(202, "Queued", { "X-A": "1" }).end("a"),
  "writeHead() with a header list": (res) => res.writeHead(200, ["x-a", "1", "x-a", "2"]).end("a"),
  "a header with several values": (res) => res.setHeader("link", ["<a>", "<b>"]).end("a"),
  "a body that its status forbids": (res) => res.writeHead(204).end("a"),
  "a status that is set too late": (res) => {
    res.end("a");
    res.statusCode = 500;
  },
  "writes that wait for their callbacks": (res) =>
    res.write("é", "latin1", () => res.write(Buffer.from("b"), () => res.end(() => {}))),
  "flushHeaders()": (res) => {
    res.flushHeaders();
    setTimeout(() => res.end("a"), 5);
  },
  "a body that depends on headersSent and writableEnded": (res) => {
    const before = [res.headersSent, res.writableEnded];
    res.write("a");
    res.end(String([...before, res.headersSent, res.writableEnded]));
    if (!res.writableEnded) res.destroy();
  },
};

/** Each sends ten digits, and waits at `gate` after the third. */
const SENDERS = {
  pipe: (res, gate) => Readable.from(produceDigits(gate)).pipe(res),
  pipeline: (res, gate) => pipeline(Readable.from(produceDigits(gate)), res).catch(() => {}),
  'a loop that stops at "close"': async (res, gate) => {
    let isClosed = false;
    res.on("close", () => {
      isClosed = true;
    });
    for await (const digit of produceDigits(gate)) {
      if (!isClosed && !res.destroyed) res.write(digit);
    }
    res.end();
  },
};

async function* produceDigits(gate) {
  for (const digit of "0123456789") {
    if (digit === "3") await gate?.wait();
    yield digit;
  }
}

/** Writes up to `count` chunks while respecting backpressure, and counts them in `counter`. */
function writeChunks(res, count, counter) {
  const chunk = Buffer.alloc(65_536, "a");
  while (counter.chunkCount < count) {
    counter.chunkCount++;
    if (!res.write(chunk)) return res.once("drain", () => writeChunks(res, count, counter));
  }
  res.end();
}

for (const [entry, serveWith] of Object.entries(SERVERS)) {
  for (const [name, write] of Object.entries(WRITERS)) {
    test(`${entry}: ${name} is sent and replayed unchanged`, () =>
      compareApp((options) => serveWith(write, options)));
  }

  for (const [name, send] of Object.entries(SENDERS)) {
    for (const position of ["before", "during"]) {
      test(`${entry}: ${name} is recorded although the client disconnects ${position} it`, async () => {
        const gate = createGate();
        using app = await serveWith(async (res) => {
          if (position === "before") await gate.wait();
          send(res, gate);
        }, createOptions());
        const { socket, disconnect } = startRequest(app);
        await (position === "before" ? gate.reached : once(socket, "data"));
        await disconnect();
        gate.open();
        assert.equal(await readText(retryUntilFinal(() => postOrder(app)), REPLAYED), "0123456789");
      });
    }
  }

  test(`${entry}: the handler gets the body although the client disconnects during reserve()`, async () => {
    const gate = createGate();
    const closed = Promise.withResolvers();
    const echoBody = (res, body) => res.on("close", closed.resolve).end(JSON.stringify(body));
    using app = await serveWith(
      echoBody,
      createOptions({ store: createGatedStore(gate) }),
    );
    const { disconnect } = startRequest(app, '{"a":1}');
    await gate.reached;
    await disconnect();
    gate.open();
    await closed.promise;
    assert.equal(await readText(postOrder(app, { body: '{"a":1}' }), REPLAYED), '{"a":1}');
  });

  test(`${entry}: after maxRunMs the outcome is unknown, and late writes are ignored`, async () => {
    const responses = [];
    using app = await serveWith((res) => responses.push(res), createOptions({ maxRunMs: 20 }));
    await assertProblem(postOrder(app), 500, "outcome_unknown");
    responses[0].setHeader("x-late", "1").writeHead(200).end("late");
    await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
  });

  test(`${entry}: a client that reads nothing does not delay recording`, async () => {
    const options = createOptions({ maxResponseBytes: 200 * 65_536 });
    const counter = { chunkCount: 0 };
    using app = await serveWith((res) => writeChunks(res, 200, counter), options);
    const { socket } = startRequest(app);
    await waitUntil(() => counter.chunkCount === 200);
    assert.equal(
      (await readText(retryUntilFinal(() => postOrder(app)), REPLAYED)).length,
      200 * 65_536,
    );
    socket.destroy();
  });

  test(`${entry}: beyond maxResponseBytes, backpressure and a disconnect reach the handler`, async () => {
    const counter = { chunkCount: 0 };
    const closed = Promise.withResolvers();
    const options = createOptions({ maxResponseBytes: 1000 });
    using app = await serveWith(
      (res) => writeChunks(res.on("close", closed.resolve), 5000, counter),
      options,
    );
    const { socket } = startRequest(app);
    await waitUntil(() => counter.chunkCount);
    await assertProblem(retryUntilFinal(() => postOrder(app)), 410, "response_unavailable");
    await sleep(30);
    assert.ok(
      counter.chunkCount < 1000,
      `${counter.chunkCount} chunks were written ahead of the client`,
    );
    socket.destroy();
    await closed.promise;
  });

  test(`${entry}: a failed stream is incomplete for the client, and the retry gets 410`, async () => {
    async function* produce(start) {
      yield* start;
      await sleep(5);
      throw new Error("failed");
    }
    for (const start of [[], ["a"]]) {
      const send = (res) => pipeline(Readable.from(produce(start)), res).catch(() => {});
      using app = await serveWith(send, createOptions());
      const { socket } = startRequest(app);
      assert.doesNotMatch((await socket.toArray().catch(() => [])).join(""), /0\r\n\r\n$/);
      await assertProblem(retryUntilFinal(() => postOrder(app)), 410, "response_unavailable");
    }
  });

  test(`${entry}: a stream that exceeds maxRunMs is aborted, and its outcome is unknown`, async () => {
    using app = await serveWith((res) => res.write("a"), createOptions({ maxRunMs: 50 }));
    const { socket } = startRequest(app);
    assert.doesNotMatch((await socket.toArray().catch(() => [])).join(""), /0\r\n\r\n$/);
    await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
  });
}
