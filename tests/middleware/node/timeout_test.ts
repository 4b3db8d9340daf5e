// The application's own timeout sends a response while the handler is still running, in Express and in Fastify.

import assert from "node:assert/strict";
import { test } from "node:test";
import compression from "compression";
import { operationOf } from "../../../mod.ts";
import { assertProblem, REPLAYED, retryUntilFinal, waitUntil } from "../../support/http.ts";
import { assertStatus, postOrder, startRequest } from "../client.ts";
import { createGate, createOptions } from "../fixtures.ts";
import { EXPRESSES, serveExpress, serveFastify } from "./apps.ts";

/** Each times out the first request, in its own async context, once the handler waits at `gate`. */
const EXPRESS_TIMEOUTS = {
  "a timer's 503": (gate) => (_req, res, next) => {
    gate.reached.then(() => {
      if (!gate.hasTimedOut) res.set("retry-after", "1").status(503).type("text").send("timeout");
      gate.hasTimedOut = true;
    });
    next();
  },
  "a timer's error, as in connect-timeout": (gate) => (req, _res, next) => {
    gate.reached.then(() => {
      if (gate.hasTimedOut) return;
      gate.hasTimedOut = true;
      req.timedout = true;
      next(Object.assign(new Error("timeout"), { status: 503 }));
    });
    next();
  },
};

/** Each serves `work(operation)`, and responds 201 with its result unless that is undefined. */
const SERVERS = {
  "Fastify's handlerTimeout": (work, _gate, options) =>
    serveFastify((app, protect) => {
      protect();
      const schema = { response: { 201: { type: "object", properties: { id: {} } } } };
      app.post("/orders", { handlerTimeout: 50, schema }, (request, reply) => {
        reply.code(201).header("location", "/orders/1");
        return work(operationOf(request)).then((order) => order && { ...order, secret: "omitted" });
      });
      // With a synchronous digest, the handler starts before any timer can fire.
    }, { ...options, sha256: "sync" }),
};
for (const [entry, express] of Object.entries(EXPRESSES)) {
  for (const [name, createTimeout] of Object.entries(EXPRESS_TIMEOUTS)) {
    for (const position of ["before", "after"]) {
      SERVERS[`${entry}, ${name} ${position} the middleware`] = (work, gate, options) =>
        serveExpress(express, (app, protect) => {
          const pair = [createTimeout(gate), protect];
          app.use(compression(), position === "before" ? pair : pair.reverse());
          app.post("/orders", async (req, res, next) => {
            res.status(201).location("/orders/1");
            const order = await work(operationOf(req)).catch(next);
            if (order && !res.headersSent) res.json(order);
          });
        }, options);
    }
  }
}

for (const [name, serveWork] of Object.entries(SERVERS)) {
  const postEmpty = (app) => postOrder(app, { body: null });

  test(`${name}: the lease is kept, and the handler's response is recorded`, async () => {
    const gate = createGate();
    using app = await serveWork(() => gate.wait().then(() => ({ id: 1 })), gate, createOptions());
    await assertStatus(postEmpty(app), 503);
    await assertProblem(postEmpty(app), 409, "in_progress");
    gate.open();
    const replay = await retryUntilFinal(() => postEmpty(app));
    assert.equal(await assertStatus(replay, 201, REPLAYED), '{"id":1}');
    assert.equal(replay.headers.get("location"), "/orders/1");
    assert.match(replay.headers.get("content-type"), /^application\/json/);
    assert.equal(replay.headers.get("retry-after"), null);
  });

  test(`${name}: no retry runs concurrently with a handler that has steps`, async () => {
    const gate = createGate();
    async function work({ step }) {
      await step("charge", () => {});
      await gate.wait();
      return { id: await step("ship", ({ attempt }) => attempt) };
    }
    using app = await serveWork(work, gate, createOptions());
    await assertStatus(postEmpty(app), 503);
    await assertProblem(postEmpty(app), 409, "in_progress");
    gate.open();
    assert.equal(
      await assertStatus(retryUntilFinal(() => postEmpty(app)), 201, REPLAYED),
      '{"id":1}',
    );
  });

  for (const [action, end] of Object.entries({ returns: () => {}, throws: assert.fail })) {
    test(`${name}: the outcome is unknown if the handler ${action} without a response`, async () => {
      const gate = createGate();
      const options = createOptions({ retryable: (outcome) => outcome instanceof Error });
      using app = await serveWork(() => gate.wait().then(end), gate, options);
      await assertStatus(postEmpty(app), 503);
      await assertProblem(postEmpty(app), 409, "in_progress");
      gate.open();
      await assertProblem(retryUntilFinal(() => postEmpty(app)), 500, "outcome_unknown");
    });
  }
}

test("Fastify: the 503 of a hook's timer is not recorded", async () => {
  const gate = createGate();
  using app = await serveFastify((app, protect) => {
    app.addHook("onRequest", (request, reply, done) => {
      if (request.headers["x-timeout"]) gate.reached.then(() => reply.code(503).send());
      done();
    });
    protect();
    app.post("/orders", () => gate.wait().then(() => "created"));
  }, createOptions());
  await assertStatus(postOrder(app, { headers: { "x-timeout": "1" } }), 503);
  await assertProblem(postOrder(app), 409, "in_progress");
  gate.open();
  await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
});

test("Fastify: a handler's own 503 is recorded", async () => {
  using app = await serveFastify((app, protect) => {
    protect();
    app.post("/orders", (_request, reply) => void setTimeout(() => reply.code(503).send(), 1));
  }, createOptions());
  await assertStatus(postOrder(app), 503);
  await assertStatus(postOrder(app), 503, REPLAYED);
});

for (const [entry, express] of Object.entries(EXPRESSES)) {
  test(`${entry}: a handler's own 503 after a body parser is recorded`, async () => {
    using app = await serveExpress(express, (app, protect) => {
      app.use(protect, express.json());
      app.post("/orders", (_req, res) => setTimeout(() => res.sendStatus(503), 1));
    }, createOptions());
    await assertStatus(postOrder(app), 503);
    await assertStatus(postOrder(app), 503, REPLAYED);
  });

  test(`${entry}: the handler's response is recorded after a disconnect and a timeout`, async () => {
    const handlerGate = createGate();
    const timeoutGate = createGate();
    using app = await serveExpress(express, (app, protect) => {
      app.post("/orders", EXPRESS_TIMEOUTS["a timer's 503"](timeoutGate), protect);
      app.post("/orders", (_req, res) => handlerGate.wait().then(() => res.send("created")));
    }, createOptions());
    const { disconnect } = startRequest(app);
    await handlerGate.reached;
    await disconnect();
    timeoutGate.wait();
    await waitUntil(() => timeoutGate.hasTimedOut);
    await assertProblem(postOrder(app), 409, "in_progress");
    handlerGate.open();
    assert.equal(
      await assertStatus(retryUntilFinal(() => postOrder(app)), 200, REPLAYED),
      "created",
    );
  });
}

for (const [entry, express] of Object.entries(EXPRESSES)) {
  test(`${entry}: a second timer's 503 is not taken for the handler's response`, async () => {
    const [firstGate, secondGate] = [createGate(), createGate()];
    const timers = [firstGate, secondGate].map(EXPRESS_TIMEOUTS["a timer's 503"]);
    using app = await serveExpress(express, (app, protect) => {
      app.post("/orders", timers, protect, async (_req, res) => {
        res.status(201);
        await firstGate.wait();
        res.location("/orders/1");
        await secondGate.wait();
        res.json({ id: 1 });
      });
    }, createOptions());
    await assertStatus(postOrder(app), 503);
    await assertProblem(postOrder(app), 409, "in_progress");
    firstGate.open();
    await waitUntil(() => secondGate.hasTimedOut);
    await assertProblem(postOrder(app), 409, "in_progress");
    secondGate.open();
    const replay = await retryUntilFinal(() => postOrder(app));
    assert.equal(await assertStatus(replay, 201, REPLAYED), '{"id":1}');
    assert.equal(replay.headers.get("location"), "/orders/1");
    assert.equal(replay.headers.get("retry-after"), null);
  });
}

const FASTIFY_TIMEOUT_RESPONSES = {
  "503": (reply) => reply.code(503).send(),
  "error": (reply) => reply.send(Object.assign(new Error("timeout"), { statusCode: 503 })),
};

for (const [name, sendTimeout] of Object.entries(FASTIFY_TIMEOUT_RESPONSES)) {
  test(`Fastify: a second timer's ${name} does not end the attempt`, async () => {
    const [handlerGate, timerGate] = [createGate(), createGate()];
    using app = await serveFastify((app, protect) => {
      app.addHook("onRequest", (request, reply, done) => {
        if (request.headers["x-timeout"]) {
          handlerGate.reached.then(() => reply.code(503).send());
          timerGate.wait().then(() => sendTimeout(reply));
        }
        done();
      });
      protect();
      app.post("/orders", () => handlerGate.wait().then(() => "created"));
    }, createOptions());
    await assertStatus(postOrder(app, { headers: { "x-timeout": "1" } }), 503);
    await assertProblem(postOrder(app), 409, "in_progress");
    timerGate.open();
    await assertProblem(postOrder(app), 409, "in_progress");
    handlerGate.open();
    await assertProblem(retryUntilFinal(() => postOrder(app)), 500, "outcome_unknown");
  });
}
