// The behaviour that every HTTP entry point has in common.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";
import { encodeUtf8 } from "../../internal/bytes.ts";
import { MemoryStore, operationOf } from "../../mod.ts";
import { assertProblem, readText, REPLAYED, retryUntilFinal } from "../support/http.ts";
import { FORM_TYPE, JSON_TYPE, withContentType } from "../support/payload.ts";
import { assertReplayed, assertStatus, findHeader, postOrder, sendRaw } from "./client.ts";
import { ENTRY_POINTS } from "./entry_points.ts";
import {
  createGate,
  createOptions,
  createSlowStore,
  createStreamSource,
  readFirstChunk,
  readRemainingText,
} from "./fixtures.ts";
import { PARSING_ENTRY_POINTS } from "./node/apps.ts";

const ALL_ENTRY_POINTS = { ...ENTRY_POINTS, ...PARSING_ENTRY_POINTS };

const createOrder = () => Response.json({ id: crypto.randomUUID() }, { status: 201 });

/** Serves `handler(operation, runNumber)`, and collects each run's operation in `runs`. */
async function startApp(serveWith, handler = createOrder, overrides = {}) {
  const runs = [];
  const server = await serveWith((request) => {
    runs.push(operationOf(request));
    return handler(operationOf(request), runs.length);
  }, createOptions(overrides));
  return { ...server, runs, post: (options) => postOrder(server, options) };
}

for (const [entry, serveWith] of Object.entries(ALL_ENTRY_POINTS)) {
  test(`${entry}: a response is recorded before it is sent`, async () => {
    using app = await startApp(serveWith, createOrder, { store: createSlowStore() });
    await assertReplayed(app);
    assert.equal(app.runs.length, 1);
  });

  test(`${entry}: another key or path is another operation`, async () => {
    using app = await startApp(serveWith);
    for (const request of [{}, { key: "other" }, { path: "/refunds" }]) {
      await readText(app.post(request));
    }
    assert.deepEqual(app.runs.map(({ key }) => key), ["k", "other", "k"]);
  });

  test(`${entry}: paths that differ only in unnecessary escapes are the same operation`, async () => {
    using app = await startApp(serveWith, (_operation, runNumber) => Response.json(runNumber));
    const paths = ["/pay/a@b", "/pay/a%40b", "/%70ay/a%40b", "/pay%2Fa@b", "/pay%2fa@b"];
    const bodies = [];
    for (const path of paths) bodies.push(String((await sendRaw(app.port, { path })).body));
    assert.deepEqual(bodies, ["1", "1", "1", "2", "2"]);
  });

  test(`${entry}: an invalid request is rejected without running the handler`, async () => {
    using app = await startApp(serveWith, createOrder, { maxRequestBytes: 20 });
    await assertProblem(app.post({ key: null }), 400, "key_missing");
    await assertProblem(app.post({ key: "a,b" }), 400, "key_invalid");
    await assertProblem(app.post({ body: `["${"a".repeat(20)}"]` }), 413, "request_too_large");
    assert.equal(app.runs.length, 0);
  });

  test(`${entry}: a duplicate of a running request gets 409 with Retry-After`, async () => {
    const gate = createGate();
    using app = await startApp(serveWith, gate.wait);
    const first = app.post();
    await gate.reached;
    const duplicate = await assertProblem(app.post(), 409, "in_progress");
    assert.equal(duplicate.headers.get("retry-after"), "1");
    gate.open(createOrder());
    await readText(first);
    assert.equal(app.runs.length, 1);
  });

  test(`${entry}: other methods and requests without an optional key are unprotected`, async () => {
    using app = await startApp(serveWith, createOrder, { required: false });
    for (const request of [{ method: "PUT" }, { method: "PUT" }, { key: null }, { key: null }]) {
      await readText(app.post(request));
    }
    assert.deepEqual(app.runs, Array(4).fill(undefined));
  });

  test(`${entry}: a response from scope is sent`, async () => {
    using app = await startApp(serveWith, createOrder, {
      scope: () => new Response("forbidden", { status: 403, headers: { "x-reason": "role" } }),
    });
    const response = await app.post();
    assert.equal(await assertStatus(response, 403), "forbidden");
    assert.equal(response.headers.get("x-reason"), "role");
  });

  test(`${entry}: a response from formatProblem is sent`, async () => {
    using app = await startApp(serveWith, createOrder, {
      scope: () => null,
      formatProblem: ({ code, status }) => Response.json({ error: code }, { status }),
    });
    assert.deepEqual(await (await app.post()).json(), { error: "scope_missing" });
  });

  test(`${entry}: a 401 has a WWW-Authenticate header, also from formatProblem`, async () => {
    const createFormatter = (headers) => ({ status }) => new Response("no", { status, headers });
    const cases = [
      [undefined, "Bearer"],
      [createFormatter({}), "Bearer"],
      [createFormatter({ "www-authenticate": "Basic" }), "Basic"],
    ];
    for (const [formatProblem, challenge] of cases) {
      using app = await startApp(serveWith, assert.fail, { scope: () => null, formatProblem });
      const response = await sendRaw(app.port);
      assert.deepEqual([response.status, findHeader(response, "www-authenticate")], [
        401,
        challenge,
      ]);
    }
  });

  test(`${entry}: the key and fingerprint options get the body`, async () => {
    const parseBody = (body) => JSON.parse(new TextDecoder().decode(body));
    using app = await startApp(serveWith, createOrder, {
      key: (_request, body) => parseBody(body).event,
      fingerprint: (_request, body) => parseBody(body).amount,
    });
    const sendEvent = (event) => app.post({ key: null, body: JSON.stringify(event) });
    await readText(sendEvent({ event: "e", amount: "1", sent: 1 }));
    await readText(sendEvent({ event: "e", amount: "1", sent: 2 }), REPLAYED);
    await assertProblem(sendEvent({ event: "e", amount: "2" }), 422, "payload_mismatch");
  });

  test(`${entry}: a failure is recorded unless it is released or retryable`, async () => {
    function respondWithKeyAsStatus({ key, release }) {
      if (key === "400") release();
      return new Response("no", { status: Number(key) });
    }
    const retryable = (outcome) => outcome.status === 503 || undefined;
    using app = await startApp(serveWith, respondWithKeyAsStatus, { retryable });
    for (const status of [400, 429, 503, 402, 500]) {
      await assertStatus(app.post({ key: status }), status);
      await assertStatus(app.post({ key: status }), status, {
        replayed: status === 402 || status === 500,
      });
    }
  });

  test(`${entry}: a retry resumes after the completed steps`, async () => {
    const calls = [];
    using app = await startApp(serveWith, async ({ step }, runNumber) => {
      const order = await step("order", () => calls.push("order"));
      if (runNumber === 1) return new Response("unavailable", { status: 502 });
      const charge = await step("charge", () => calls.push("charge"));
      return Response.json([order, charge]);
    });
    await assertStatus(app.post(), 502);
    assert.equal(await assertReplayed(app), "[1,2]");
    assert.deepEqual(calls, ["order", "charge"]);
  });

  test(`${entry}: a retry resumes after a stream that fails after a step`, async () => {
    const source = createStreamSource();
    using app = await startApp(serveWith, async ({ step }, runNumber) => {
      const orderRunNumber = await step("order", () => runNumber);
      return runNumber === 1 ? source.respond() : Response.json(orderRunNumber);
    });
    const reader = await readFirstChunk(app.post());
    source.controller.error(new Error("failed"));
    await readRemainingText(reader).catch(() => {});
    assert.equal(await readText(retryUntilFinal(app.post)), "1");
  });

  test(`${entry}: after maxRunMs the outcome is unknown, and a late response is ignored`, async () => {
    const gate = createGate();
    using app = await startApp(serveWith, gate.wait, { maxRunMs: 20 });
    await assertProblem(app.post(), 500, "outcome_unknown");
    gate.open(createOrder());
    await assertProblem(retryUntilFinal(app.post), 500, "outcome_unknown");
  });

  test(`${entry}: a stream is sent incrementally, and ends only after it is recorded`, async () => {
    for (const headers of [{}, { "content-length": "6" }]) {
      const source = createStreamSource({ "content-type": "text/event-stream", ...headers });
      using app = await startApp(serveWith, source.respond, { store: createSlowStore() });
      const reader = await readFirstChunk(app.post());
      await assertProblem(app.post(), 409, "in_progress");
      source.end();
      assert.equal(await readRemainingText(reader), "two");
      assert.equal(await readText(app.post(), REPLAYED), "onetwo");
    }
  });

  test(`${entry}: a response over maxResponseBytes is sent in full, and its retry gets 410`, async () => {
    const chunks = Array.from({ length: 40 }, (_, index) => new Uint8Array(65_536).fill(index));
    const expected = Buffer.concat(chunks);
    const respond = () => new Response(ReadableStream.from(chunks));
    using app = await startApp(serveWith, respond, { maxResponseBytes: 100_000 });
    assert.ok(expected.equals(new Uint8Array(await (await app.post()).arrayBuffer())));
    await assertProblem(app.post(), 410, "response_unavailable");
  });
}

/** Each entry has a request, an equivalent request, and a request with a different payload. */
const PAYLOADS = {
  JSON: [
    '{"a":1.50,"b":["é",null,1e21]}',
    '{ "b": ["\\u00e9", null, 10e20], "a": 1.5 }',
    '{"a":1.5,"b":["é",1e999,1e21]}',
  ].map((body) => withContentType(JSON_TYPE, body)),
  form: ["a=1&a=2&b=x+y&c[d]=%C3%A9", "c%5Bd%5D=é&b=x%20y&a=1&a=2", "a=2&a=1&b=x+y&c[d]=é"]
    .map((body) => withContentType(FORM_TYPE, body)),
  text: ["Zoë", "Zoë", "Zoe"].map((body) => withContentType("text/plain", body)),
  bytes: [[0, 255], [0, 255], [0, 254]]
    .map((bytes) => withContentType("application/octet-stream", Uint8Array.from(bytes))),
  query: ["?a=1&b=2", "?b=2&a=%31", "?a=1&b=3"]
    .map((query) => ({ path: `/orders${query}`, body: null })),
};

for (const [name, [original, equivalent, different]] of Object.entries(PAYLOADS)) {
  test(`${name}: every entry point replays the records of every other`, async (t) => {
    const store = new MemoryStore();
    const headers = { "content-type": "application/x-order", "location": "/orders/1" };
    const respond = ({ key }) => new Response(encodeUtf8(`${key} é`), { status: 201, headers });
    const apps = {};
    for (const [entry, serveWith] of Object.entries(ALL_ENTRY_POINTS)) {
      apps[entry] = await startApp(serveWith, respond, { store });
      t.after(apps[entry][Symbol.dispose]);
    }

    for (const [writer, writerApp] of Object.entries(apps)) {
      const key = JSON.stringify(writer);
      await readText(writerApp.post({ ...original, key }));
      for (const [reader, readerApp] of Object.entries(apps)) {
        const replay = await readerApp.post({ ...equivalent, key });
        const headerValues = [...Object.keys(headers), "idempotent-replayed"]
          .map((header) => replay.headers.get(header));
        assert.deepEqual(
          [reader, replay.status, await replay.text(), ...headerValues],
          [reader, 201, `${writer} é`, ...Object.values(headers), "true"],
        );
      }
      await assertProblem(writerApp.post({ ...different, key }), 422, "payload_mismatch");
    }
  });
}
