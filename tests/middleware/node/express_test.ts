// Express with its response helpers and with common middleware.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { text as readStreamText } from "node:stream/consumers";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { gunzipSync, gzipSync } from "node:zlib";
import compression from "compression";
import multer from "multer";
import { idempotency, noteErrors } from "../../../middleware/express.ts";
import { idOf, operationOf } from "../../../mod.ts";
import {
  assertProblem,
  readText,
  REPLAYED,
  retryUntilFinal,
  waitUntil,
} from "../../support/http.ts";
import { findHeader, postOrder, sendRaw, startRequest } from "../client.ts";
import { compareApp } from "../comparison/compare.ts";
import { createGate, createGatedStore, createOptions } from "../fixtures.ts";
import { EXPRESSES, serveExpress } from "./apps.ts";

/** A file that is longer than one read of a file stream. */
const FILE = fileURLToPath(new URL("../../../deno.lock", import.meta.url));
const TEXT = "hello ".repeat(500);
const GZIP = { headers: { "accept-encoding": "gzip" } };

const echoBody = (req, res) => res.json({ body: req.body, id: crypto.randomUUID() });
const sendErrorMessage = (error, _req, res, _next) => res.status(599).send(error.message);

const HANDLERS = {
  json: (_, res) => res.status(201).location("/orders/1").json({ name: "Zoë" }),
  send: (_, res) => res.cookie("a", "1").cookie("b", "2").send(TEXT),
  sendStatus: (_, res) => res.sendStatus(204),
  redirect: (_, res) => res.redirect(303, "/next"),
  sendFile: (_, res) => res.sendFile(FILE, { dotfiles: "allow" }),
  download: (_, res) => res.download(FILE, "a.txt", { dotfiles: "allow" }),
  "no route": (_req, _res, next) => next(),
  "an error for Express's own handler": (_req, _res, next) => next("failed"),
  "writes that are flushed": (_, res) => {
    res.type("text").write(TEXT);
    res.flush?.();
    setTimeout(() => res.end(TEXT), 5);
  },
};

for (const [entry, express] of Object.entries(EXPRESSES)) {
  /** Serves one route with the middleware that `listMiddleware(protect)` returns. */
  const serveRoute = (listMiddleware, options) =>
    serveExpress(express, (app, protect) => app.post("/orders", listMiddleware(protect)), options);

  for (const [name, handler] of Object.entries(HANDLERS)) {
    test(`${entry}: ${name} is sent and replayed unchanged, also with compression`, async () => {
      const layouts = [
        (protect) => [protect, handler],
        (protect) => [compression(), protect, handler],
        (protect) => [protect, compression(), handler],
      ];
      for (const layout of layouts) {
        await compareApp((options) => serveRoute(layout, options), GZIP, { decompresses: true });
      }
    });
  }

  test(`${entry}: earlier compression encodes a replay for the retry's Accept-Encoding`, async () => {
    using app = await serveRoute(
      (protect) => [compression(), protect, HANDLERS.send],
      createOptions(),
    );
    assert.equal(String(gunzipSync((await sendRaw(app.port, GZIP)).body)), TEXT);
    assert.equal(String((await sendRaw(app.port)).body), TEXT);
  });

  test(`${entry}: an event that is flushed through earlier compression arrives immediately`, async () => {
    const gate = createGate();
    async function handler(_, res) {
      res.type("text/plain").write("one");
      res.flush();
      await gate.wait();
      res.end();
    }
    using app = await serveRoute((protect) => [compression(), protect, handler], createOptions());
    const reader = (await postOrder(app, GZIP)).body.pipeThrough(new TextDecoderStream())
      .getReader();
    assert.equal((await reader.read()).value, "one");
    gate.open();
    assert.ok((await reader.read()).done);
  });

  for (const position of ["before", "after"]) {
    test(`${entry}: a file is recorded although its client disconnects ${position} the middleware`, async () => {
      const gate = createGate();
      const recorded = Promise.withResolvers();
      const waitAtGate = (_req, _res, next) => gate.wait().then(next);
      using app = await serveRoute((protect) => [
        compression(),
        express.json(),
        position === "after" ? [protect, waitAtGate] : [waitAtGate, protect],
        HANDLERS.sendFile,
      ], createOptions({ onEvent: recorded.resolve }));
      const { disconnect } = startRequest(app);
      await gate.reached;
      await disconnect();
      gate.open();
      await recorded.promise;
      assert.equal(await readText(postOrder(app), REPLAYED), readFileSync(FILE, "utf8"));
    });
  }

  test(`${entry}: after the parser, a disconnect before the reservation aborts no handler`, async () => {
    const gate = createGate();
    const recorded = Promise.withResolvers();
    const controller = new AbortController();
    function abortOnClose(_req, res, next) {
      res.on("close", () => controller.abort());
      next();
    }
    const sendSignalState = (_req, res) => res.json({ isAborted: controller.signal.aborted });
    using app = await serveRoute(
      (protect) => [abortOnClose, express.json(), protect, sendSignalState],
      createOptions({ scope: () => gate.wait().then(() => "ada"), onEvent: recorded.resolve }),
    );
    const { disconnect } = startRequest(app);
    await gate.reached;
    await disconnect();
    gate.open();
    await recorded.promise;
    assert.equal(await readText(postOrder(app), REPLAYED), '{"isAborted":false}');
  });

  test(`${entry}: after a disconnect before the parser, the handler never runs without its body`, async () => {
    const gate = createGate();
    const waitAtGate = (_req, _res, next) => gate.wait().then(next);
    const ignoreError = (_error, _req, _res, next) => next();
    using app = await serveRoute(
      (protect) => [waitAtGate, express.json(), ignoreError, protect, echoBody],
      createOptions(),
    );
    const { disconnect } = startRequest(app, '{"a":1}');
    await gate.reached;
    await disconnect();
    gate.open();
    const retry = await retryUntilFinal(() => postOrder(app, { body: '{"a":1}' }));
    assert.deepEqual((await retry.json()).body, { a: 1 });
  });

  test(`${entry}: earlier middleware's headers are set anew on replays and rejections`, async () => {
    function outer(req, res, next) {
      res.set("x-request-id", req.get("x-from")).vary("Origin").set("x-gone", "1");
      next();
    }
    function handler(_, res) {
      res.removeHeader("x-gone");
      res.vary("Accept").send("ok");
    }
    using app = await serveRoute((protect) => [outer, protect, handler], createOptions());
    for (const from of ["first", "retry"]) {
      const response = await sendRaw(app.port, { headers: { "x-from": from } });
      const actual = ["x-request-id", "vary", "x-gone"].map((name) => findHeader(response, name));
      assert.deepEqual(actual, [from, "Origin, Accept", undefined]);
    }
    const rejection = await sendRaw(app.port, { headers: { "x-from": "other" }, body: "other" });
    assert.deepEqual([rejection.status, findHeader(rejection, "x-request-id")], [422, "other"]);
  });

  test(`${entry}: a mounted router's requests are identified by their full path`, async () => {
    const options = createOptions({ labels: (req) => ({ base: req.baseUrl }) });
    using app = await serveExpress(express, (app, protect) => {
      const router = express.Router().post("/orders", protect, echoBody);
      app.use("/a", router).use("/b", express().use(router));
    }, options);
    for (const base of ["/a", "/b"]) {
      const path = `${base}/orders`;
      await readText(postOrder(app, { path }));
      const id = await idOf({ scope: "ada", method: "POST", path, key: "k" });
      assert.match(JSON.stringify((await options.store.inspect(id)).labels), new RegExp(base));
    }
  });

  test(`${entry}: a later parser gets the body, chunked, empty or compressed`, async () => {
    const large = JSON.stringify({ a: "x".repeat(90_000) });
    const requests = [
      { body: large },
      { body: [large.slice(0, 9), large.slice(9)] },
      { body: [] },
      { body: "{" },
      { body: gzipSync("[1]"), headers: { "content-encoding": "gzip" } },
    ];
    const sendBody = (req, res) => res.json([req.body]);
    const listMiddleware = (protect) => [protect, express.json(), sendBody, sendErrorMessage];
    for (const { body, headers } of requests) {
      const request = { body, headers: { "content-type": "application/json", ...headers } };
      await compareApp((options) => serveRoute(listMiddleware, options), request);
    }
  });

  test(`${entry}: maxRequestBytes applies to the decompressed size of a parsed body`, async () => {
    const listMiddleware = (protect) => [express.json(), protect, (_req, res) => res.end()];
    using app = await serveRoute(listMiddleware, createOptions({ maxRequestBytes: 200 }));
    const body = gzipSync(JSON.stringify({ note: TEXT }));
    const headers = { "content-type": "application/json", "content-encoding": "gzip" };
    await assertProblem(postOrder(app, { body, headers }), 413, "request_too_large");
  });

  test(`${entry}: a body that was consumed in another way needs a fingerprint`, async () => {
    const form = new FormData();
    form.set("file", new File(["one"], "a.txt"));
    const drainBody = (req, _res, next) => readStreamText(req).then(() => next());
    for (const [consume, body] of [[multer().any(), form], [drainBody, "{}"]]) {
      const listMiddleware = (
        protect,
      ) => [express.text(), consume, protect, echoBody, sendErrorMessage];
      using appWithoutFingerprint = await serveRoute(listMiddleware, createOptions());
      assert.match(
        await (await postOrder(appWithoutFingerprint, { body })).text(),
        /Set "fingerprint"/,
      );

      const fingerprint = (req) => req.files?.[0].buffer ?? "";
      using app = await serveRoute(listMiddleware, createOptions({ fingerprint }));
      assert.equal(
        await readText(postOrder(app, { body })),
        await readText(postOrder(app, { body }), REPLAYED),
      );
    }
  });

  test(`${entry}: a later multer gets the upload, which is compared`, async () => {
    const sendBody = (req, res) => res.send(String(req.files[0].buffer));
    using app = await serveRoute((protect) => [protect, multer().any(), sendBody], createOptions());
    function upload(content) {
      const body = new FormData();
      body.set("file", new File([content], "a.txt"));
      return postOrder(app, { body });
    }
    assert.equal(await readText(upload("one")), "one");
    assert.equal(await readText(upload("one"), REPLAYED), "one");
    await assertProblem(upload("two"), 422, "payload_mismatch");
  });

  test(`${entry}: an error handler's response is recorded, unless the error is retryable`, async () => {
    const throwKey = (req) => assert.fail(operationOf(req).key);
    const retryable = (outcome) => outcome.message === "harmless";
    const listMiddleware = (protect) => [protect, throwKey, noteErrors, sendErrorMessage];
    using app = await serveRoute(listMiddleware, createOptions({ retryable }));
    for (const [key, replayed] of [["harmless", undefined], ["harmful", "true"]]) {
      const send = () => sendRaw(app.port, { headers: { "idempotency-key": key } });
      await send();
      const retry = await send();
      const actual = [retry.status, String(retry.body), findHeader(retry, "idempotent-replayed")];
      assert.deepEqual(actual, [599, key, replayed]);
    }
  });

  test(`${entry}: after a step with onAbandoned "refuse" throws, the outcome is unknown`, async () => {
    const handler = (req, _res, next) =>
      operationOf(req).step("mail", assert.fail, { onAbandoned: "refuse" }).catch(next);
    using app = await serveRoute(
      (protect) => [protect, handler, noteErrors, sendErrorMessage],
      createOptions(),
    );
    for (const _ of ["step throws", "step is rejected"]) {
      assert.equal((await sendRaw(app.port)).status, 599);
    }
    await assertProblem(postOrder(app, { body: null }), 500, "outcome_unknown");
  });

  for (const client of ["connected", "disconnected"]) {
    test(`${entry}: an error after the headers closes a ${client} socket, and the retry gets 410`, async () => {
      const gate = createGate();
      function handler(_req, res, next) {
        res.write("a");
        gate.wait().then(() => next(new Error("failed")));
      }
      using app = await serveRoute((protect) => [protect, handler], createOptions());
      const { socket, disconnect } = startRequest(app);
      await once(socket, "data");
      if (client === "disconnected") await disconnect();
      gate.open();
      await assertProblem(retryUntilFinal(() => postOrder(app)), 410, "response_unavailable");
      await waitUntil(() => socket.destroyed);
    });
  }

  test(`${entry}: an error handler's response is never appended to a started response`, async () => {
    for (const startResponse of [(res) => res.writeHead(200), (res) => res.write("a")]) {
      const handler = (_req, res) => {
        startResponse(res);
        throw new Error("failed");
      };
      using app = await serveRoute(
        (protect) => [protect, handler, sendErrorMessage],
        createOptions(),
      );
      await startRequest(app).socket.toArray().catch(() => {});
      await assertProblem(retryUntilFinal(() => postOrder(app)), 410, "response_unavailable");
    }
  });

  test(`${entry}: the handler does not run if a response was sent during reserve()`, async () => {
    const gate = createGate();
    function applyTimeout(req, res, next) {
      if (req.get("x-late")) gate.reached.then(() => res.sendStatus(504));
      next();
    }
    const options = createOptions({ store: createGatedStore(gate) });
    using app = await serveRoute((protect) => [applyTimeout, protect, echoBody], options);
    assert.equal(
      await (await postOrder(app, { headers: { "x-late": "1" } })).text(),
      "Gateway Timeout",
    );
    gate.open();
    await readText(retryUntilFinal(() => postOrder(app)));
  });

  test(`${entry}: a scope that throws "route" reaches the error handler`, async () => {
    const options = createOptions({ scope: () => Promise.reject("route") });
    using app = await serveRoute((protect) => [protect, assert.fail, sendErrorMessage], options);
    assert.equal(await (await postOrder(app)).text(), "Not an Error");
  });

  test(`${entry}: a second instance of the middleware causes an error`, async () => {
    using app = await serveRoute(
      (protect) => [idempotency(createOptions()), protect, assert.fail, sendErrorMessage],
      createOptions(),
    );
    assert.match(await (await postOrder(app)).text(), /applied twice/);
  });

  test(`${entry}: passing the factory as middleware causes an error that shows the correct call`, async () => {
    using app = await serveRoute(() => [idempotency, sendErrorMessage]);
    assert.match(
      await (await postOrder(app)).text(),
      /app\.use\(idempotency\(\{ store, scope \}\)\)/,
    );
  });
}
