// Which headers and bodies of a response are recorded and replayed.

import assert from "node:assert/strict";
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { createServer } from "node:net";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import zlib from "node:zlib";
import {
  assertProblem,
  createRequestInit,
  readText,
  serve,
  startTestServer,
} from "../support/http.ts";
import { assertReplayed } from "./client.ts";

test("credentials and hop-by-hop headers are sent to the first client, but never stored", async () => {
  const headers = [
    ["set-cookie", "a=secret"],
    ["set-cookie", "b=secret"],
    ["authorization", "secret"],
    ["www-authenticate", "secret"],
    ["authentication-info", "secret"],
    ["connection", "X-Hop"],
    ["x-hop", "secret"],
    ["keep-alive", "secret"],
    ["date", "secret"],
  ];
  using app = startTestServer(() => new Response("ok", { headers }));
  const first = await app.post();
  assert.deepEqual(first.headers.getSetCookie(), ["a=secret", "b=secret"]);
  assert.equal(first.headers.get("authorization"), "secret");
  await first.text();
  assert.doesNotMatch(JSON.stringify([...(await app.post()).headers]), /secret/);
  assert.doesNotMatch((await app.store.inspect(app.runs[0].id)).result, /secret/);
});

const CODINGS = {
  gzip: [zlib.gzipSync, zlib.gunzipSync],
  br: [zlib.brotliCompressSync, zlib.brotliDecompressSync],
  deflate: [zlib.deflateSync, zlib.inflateSync],
  zstd: [zlib.zstdCompressSync, zlib.zstdDecompressSync],
};

/** Sends a request, and decompresses the response according to its Content-Encoding. */
async function fetchDecompressed(url) {
  const options = { method: "POST", headers: Object.fromEntries(createRequestInit().headers) };
  const [response] = await once(httpRequest(url, options).end("{}"), "response");
  const body = await buffer(response);
  return String(CODINGS[response.headers["content-encoding"]]?.[1](body) ?? body);
}

for (const [coding, [compress]] of Object.entries(CODINGS)) {
  test(`a ${coding} response proxied with fetch is readable, and so is its replay`, async () => {
    const text = "hello ".repeat(500);
    using upstream = serve(() =>
      new Response(compress(text), { headers: { "content-encoding": coding } })
    );
    using app = startTestServer(() => fetch(upstream.url));
    assert.equal(await fetchDecompressed(app.url), text);
    assert.equal(await fetchDecompressed(app.url), text);
    assert.equal(app.runs.length, 1);
  });
}

test("a gzip response that fetch did not decompress keeps its Content-Encoding", async () => {
  using upstream = serve(() =>
    new Response(zlib.gzipSync("hello"), { headers: { "content-encoding": "gzip" } })
  );
  using app = startTestServer(() =>
    fetch(upstream.url, { decompress: false, headers: { "accept-encoding": "identity" } })
  );
  assert.equal(await fetchDecompressed(app.url), "hello");
  assert.equal(await fetchDecompressed(app.url), "hello");
});

test("a gzip file that is also sent with gzip is decompressed only once", async () => {
  const file = zlib.gzipSync("hello");
  const headers = { "content-encoding": "gzip", "content-type": "application/gzip" };
  using upstream = serve(() => new Response(zlib.gzipSync(file), { headers }));
  using app = startTestServer(() => fetch(upstream.url));
  for (const _ of ["first", "retry"]) {
    assert.equal((await (await app.post()).bytes()).toHex(), file.toHex());
  }
});

test("a proxied status that the Response constructor rejects is sent, and its retry gets 410", async () => {
  const upstream = createServer((socket) => {
    socket.on("error", () => {}).resume().write("HTTP/1.1 999 Odd\r\nContent-Length: 2\r\n\r\na");
    setTimeout(() => socket.end("b"), 50);
  });
  await once(upstream.listen(0, "127.0.0.1"), "listening");
  using app = startTestServer(() => fetch(`http://127.0.0.1:${upstream.address().port}`));
  const response = await app.post().finally(() => upstream.close());
  assert.deepEqual([response.status, await response.text()], [999, "ab"]);
  await assertProblem(app.post(), 410, "response_unavailable");
});

const echoText = async (request) => new Response(await request.text());

test("a response of exactly maxResponseBytes is replayed", async () => {
  using app = startTestServer(echoText, { maxResponseBytes: 5 });
  assert.equal(await assertReplayed(app, { body: "12345" }), "12345");
  assert.equal(app.runs.length, 1);
});

test("a response one byte over maxResponseBytes is sent, and its retry gets 410", async () => {
  using app = startTestServer(echoText, { maxResponseBytes: 5 });
  assert.equal(await readText(app.post({ body: "123456" })), "123456");
  await assertProblem(app.post({ body: "123456" }), 410, "response_unavailable");
  assert.equal(app.runs.length, 1);
});

test("the retry of a response whose body was already read gets 410", async () => {
  using app = startTestServer(async () => {
    const response = new Response("read");
    await response.text();
    return response;
  });
  assert.equal((await app.post()).status, 599);
  await assertProblem(app.post(), 410, "response_unavailable");
});
