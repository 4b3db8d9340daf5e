// A client disconnect affects neither what the handler does nor what is recorded.

import assert from "node:assert/strict";
import { once } from "node:events";
import http2 from "node:http2";
import { connect } from "node:net";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { encodeUtf8 } from "../../internal/bytes.ts";
import { IS_DENO, readText, REPLAYED, retryUntilFinal, serve, waitUntil } from "../support/http.ts";
import { openRequestSocket, postOrder, sendRaw, startRequest } from "./client.ts";
import { ENTRY_POINTS, FETCH_ENTRY_POINTS } from "./entry_points.ts";
import { createOptions } from "./fixtures.ts";

const FORM = "to=bob&amount=10000";
const TRUNCATED_FORM = FORM.slice(0, 16);

/** The ways in which a handler can pass its request's signal to `fetch`. */
const FORWARDERS = {
  "its signal": (url, request) => fetch(url, { signal: request.signal }),
  "itself as the options": (url, request) => fetch(url, request),
  "a clone's signal": (url, request) => fetch(url, { signal: request.clone().clone().signal }),
  "a copy": (url, request) => fetch(new Request(url, request)),
  "a copy's signal": (url, request) => fetch(url, { signal: new Request(request).signal }),
};

/** `scope` gets the request's original signal, which aborts when the server detects a disconnect. */
function createDisconnectDetector() {
  let signal;
  function scope(requestOrContext) {
    signal ??= (requestOrContext.req?.raw ?? requestOrContext).signal;
    return "ada";
  }
  return { options: createOptions({ scope }), isDisconnected: () => signal?.aborted };
}

for (const [entry, serveWith] of Object.entries(FETCH_ENTRY_POINTS)) {
  for (const [name, forward] of Object.entries(FORWARDERS)) {
    test(`${entry}: a disconnect does not abort a fetch to which the request passes ${name}`, async () => {
      const { options, isDisconnected } = createDisconnectDetector();
      const providerReached = Promise.withResolvers();
      using provider = serve(async () => {
        providerReached.resolve();
        await waitUntil(isDisconnected);
        return new Response("charged");
      });
      const handler = async (request) =>
        new Response(await (await forward(provider.url, request)).text());
      using app = await serveWith(handler, options);
      const { socket } = startRequest(app);
      await providerReached.promise;
      socket.destroy();
      assert.equal(await readText(retryUntilFinal(() => postOrder(app)), REPLAYED), "charged");
    });
  }

  test(`${entry}: a disconnect does not stop a stream that checks its request's signal`, async () => {
    const { options, isDisconnected } = createDisconnectDetector();
    async function* produceRows(signal) {
      for (let row = 0; row < 10 && !signal.aborted; row++) {
        yield encodeUtf8(String(row));
        if (row === 2) await waitUntil(isDisconnected);
      }
    }
    const handler = ({ signal }) => new Response(ReadableStream.from(produceRows(signal)));
    using app = await serveWith(handler, options);
    const { socket } = startRequest(app);
    await once(socket.setNoDelay(), "data");
    socket.destroy();
    assert.equal(await readText(retryUntilFinal(() => postOrder(app)), REPLAYED), "0123456789");
  });

  test(`${entry}: the request, its clones and its copies abort with the operation`, async () => {
    const signals = [];
    const handler = (request) => {
      signals.push(request.signal, request.clone().signal, new Request(request).signal);
      return new Promise(() => {});
    };
    const fingerprint = (request) => request.clone().text();
    using app = await serveWith(handler, createOptions({ maxRunMs: 20, fingerprint }));
    assert.equal((await sendRaw(app.port, { body: "a" })).status, 500);
    assert.deepEqual(signals.map(({ reason }) => reason?.code), Array(3).fill("timed_out"));
  });
}

/** Each sends `TRUNCATED_FORM`, and returns a function that cancels the request. */
const HTTP1_UPLOADS = {
  "HTTP/1.1 with a length": (app) =>
    uploadOverHttp1(app, `content-length: 19\r\n\r\n${TRUNCATED_FORM}`),
  "chunked HTTP/1.1": (app) =>
    uploadOverHttp1(app, `transfer-encoding: chunked\r\n\r\n10\r\n${TRUNCATED_FORM}\r\n`),
};
const HTTP2_UPLOADS = {
  "HTTP/2 with a length": (app) => uploadOverHttp2(app, { "content-length": 19 }),
  "HTTP/2 without a length": (app) => uploadOverHttp2(app, {}),
  "HTTP/2 with a Host and no length": (app) =>
    uploadOverHttp2(app, { host: `127.0.0.1:${app.port}` }),
};

const FRAME_TYPES = { data: 0, headers: 1, reset: 3, settings: 4 };
const PREFACE = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const END_HEADERS = 4;
const CANCEL_CODE = "\0\0\0\x08";

/** An HTTP/2 frame as ASCII text, for a payload of less than 128 bytes. */
function encodeFrame(type, { flags = 0, streamId = 1, payload = "" }) {
  return String.fromCharCode(0, 0, payload.length, type, flags, 0, 0, 0, streamId) + payload;
}

function uploadOverHttp1(app, remainder) {
  const socket = openRequestSocket(app, remainder);
  return () => socket.destroy();
}

function uploadOverHttp2(app, extraHeaders) {
  const session = http2.connect(app.url).on("error", () => {});
  const controller = new AbortController();
  const headers = {
    ":method": "POST",
    ":path": "/orders",
    "idempotency-key": "k",
    ...extraHeaders,
  };
  const stream = session.request(headers, { signal: controller.signal }).on("error", () => {});
  stream.write(TRUNCATED_FORM);
  return async () => {
    // The reply to a ping shows that the server has received all earlier frames.
    await new Promise((resolve) => session.ping(resolve));
    controller.abort();
    await new Promise((resolve) => stream.once("close", resolve));
    session.close();
  };
}

for (const [entry, serveWith] of Object.entries(ENTRY_POINTS)) {
  // Of the test servers, only `Deno.serve` accepts HTTP/2 without TLS.
  const supportsHttp2 = IS_DENO && entry in FETCH_ENTRY_POINTS;
  const uploads = { ...HTTP1_UPLOADS, ...supportsHttp2 && HTTP2_UPLOADS };
  for (const [name, startUpload] of Object.entries(uploads)) {
    test(`${entry}: a cancelled upload over ${name} does not run the handler`, async () => {
      const scopeCalled = Promise.withResolvers();
      const firstEvent = Promise.withResolvers();
      function scope() {
        scopeCalled.resolve();
        return "ada";
      }
      const bodies = [];
      async function handler(request) {
        bodies.push(await request.text());
        return new Response("ok");
      }
      using app = await serveWith(handler, createOptions({ scope, onEvent: firstEvent.resolve }));
      const cancelUpload = startUpload(app);
      await scopeCalled.promise;
      await cancelUpload();
      assert.equal((await firstEvent.promise).code, "request_incomplete");
      assert.equal((await sendRaw(app.port, { body: FORM })).status, 200);
      assert.deepEqual(bodies, [FORM]);
    });
  }
}

if (IS_DENO) {
  test("an HTTP/2 upload that is cancelled just after its data does not run the handler", async () => {
    const firstEvent = Promise.withResolvers();
    const options = createOptions({ onEvent: firstEvent.resolve });
    using app = ENTRY_POINTS.withIdempotency(() => new Response("ok"), options);
    const socket = connect(app.port, "127.0.0.1").on("error", () => {});
    using _socket = { [Symbol.dispose]: () => socket.destroy() };
    socket.setNoDelay().write(PREFACE + encodeFrame(FRAME_TYPES.settings, { streamId: 0 }));
    await sleep(10);

    const headers = { ":method": "POST", ":scheme": "http", ":path": "/", ":authority": "shop" };
    // Each is an HPACK literal: a zero byte, and then the name and the value after their lengths.
    const withLength = (text) => String.fromCharCode(text.length) + text;
    const headerBlock = Object.entries({ ...headers, "idempotency-key": "k" })
      .map(([name, value]) => `\0${withLength(name)}${withLength(value)}`).join("");
    socket.write(
      encodeFrame(FRAME_TYPES.headers, { flags: END_HEADERS, payload: headerBlock }) +
        encodeFrame(FRAME_TYPES.data, { payload: TRUNCATED_FORM }),
    );
    socket.write(encodeFrame(FRAME_TYPES.reset, { payload: CANCEL_CODE }));
    assert.equal((await firstEvent.promise).code, "request_incomplete");
  });

  test("a complete upload over HTTP/2 without a length runs the handler", async () => {
    const echoBody = (request) => new Response(request.body);
    using app = ENTRY_POINTS.withIdempotency(echoBody, createOptions());
    const session = http2.connect(app.url);
    const stream = session.request({ ":method": "POST", ":path": "/", "idempotency-key": "k" });
    assert.equal((await stream.end(FORM).toArray()).join(""), FORM);
    session.close();
  });
}
