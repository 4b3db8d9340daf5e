// Each kind of response is sent and replayed exactly as it is sent without protection.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import zlib from "node:zlib";
import * as fc from "fast-check";
import { encodeUtf8 } from "../../../internal/bytes.ts";
import { serve, sleep } from "../../support/http.ts";
import { THIS_RUNTIME } from "../../support/runtime.ts";
import { findHeader, sendRaw } from "../client.ts";
import { ENTRY_POINTS, FETCH_ENTRY_POINTS } from "../entry_points.ts";
import { createOptions } from "../fixtures.ts";
import { startHandlerComparison } from "./compare.ts";

const EVERY_BYTE = Uint8Array.from({ length: 256 }, (_, byte) => byte);
const TEXT = "hello ".repeat(500);
const createResponse = (body, type, headers = {}) =>
  new Response(body, { headers: { "content-type": type, ...headers } });

function createStream(chunks, pauseMs) {
  return ReadableStream.from((async function* () {
    for (const chunk of chunks) {
      yield typeof chunk === "string" ? encodeUtf8(chunk) : chunk;
      if (pauseMs) await sleep(pauseMs);
    }
  })());
}

const CODINGS = {
  gzip: [zlib.gzipSync, zlib.gunzipSync],
  br: [zlib.brotliCompressSync, zlib.brotliDecompressSync],
  deflate: [zlib.deflateSync, zlib.inflateSync],
  zstd: [zlib.zstdCompressSync, zlib.zstdDecompressSync],
};

const RESPONSES = {
  "204": () => new Response(null, { status: 204, headers: { etag: '"1"' } }),
  "205": () => new Response(null, { status: 205 }),
  "304": () => new Response(null, { status: 304 }),
  "a redirect": () => Response.redirect("https://example.com/next?a=1,2", 303),
  "a status text": () => new Response("a", { status: 202, statusText: "Queued" }),
  "no body": () => new Response(),
  "an empty string": () => new Response(""),
  "a string": () => new Response("hi"),
  "a string beyond ASCII": () => new Response("\ufeffZoë 😀\0"),
  "a long string": () => new Response(TEXT.repeat(100)),
  "JSON": () => Response.json({ id: 1 }),
  "bytes": () => new Response(EVERY_BYTE),
  "a view of bytes": () => createResponse(new DataView(EVERY_BYTE.buffer, 65, 3), "text/plain"),
  "a blob": () => new Response(new Blob(["a,b"], { type: "text/csv" })),
  "a named file": () => createResponse(new File(["PK"], "a.zip"), "application/zip"),
  "a form": () => new Response(new URLSearchParams("a=1")),
  "a declined card": () => Response.json({ error: "declined" }, { status: 402 }),
  "a 500": () => new Response("sorry", { status: 500 }),
  "a body moved to another response": () => {
    const response = new Response("hi");
    return new Response(response.body, response);
  },
  "many headers": () =>
    new Response("{}", {
      status: 201,
      headers: [
        ["location", "/orders/1"],
        ["link", '</a>; title="a, b", </b>'],
        ["x-name", "Zo\xeb"],
        ["x-empty", ""],
        ["__proto__", "x"],
        ["set-cookie", "b=1"],
        ["set-cookie", "a=; Expires=Thu, 01 Jan 1970 00:00:00 GMT"],
        ["www-authenticate", "Basic"],
      ],
    }),
  "a fast stream": () => createResponse(createStream(["a", "b"]), "text/plain"),
  "an empty stream": () => createResponse(createStream([]), "text/plain"),
  "a slow stream": () =>
    createResponse(createStream(["data: a\n\n", "data: b\n\n"], 15), "text/event-stream"),
  "a slow stream without a type": () => new Response(createStream(["a", "b"], 15)),
  "a slow stream with a Content-Length": () =>
    createResponse(createStream(["a", "bc"], 15), "text/plain", { "content-length": "3" }),
};
for (const [coding, [compress]] of Object.entries(CODINGS)) {
  const compressed = new Uint8Array(compress(TEXT));
  const respond = (body) => createResponse(body, "text/plain", { "content-encoding": coding });
  RESPONSES[`its own ${coding}`] = () => respond(compressed);
  RESPONSES[`its own ${coding}, streamed`] = () =>
    respond(createStream([compressed.slice(0, 1), compressed.slice(1)], 10));
}

/** Bun's own kinds of body. `path` is that of a PDF. */
const BUN_RESPONSES = {
  "a file": (path) => new Response(Bun.file(path)),
  "a file with a status and headers": (path) =>
    new Response(Bun.file(path), { status: 201, headers: { "content-disposition": "attachment" } }),
  "a file with an inline type": (path) => createResponse(Bun.file(path), "image/png"),
  "a slice of a file": (path) => new Response(Bun.file(path).slice(10, 20)),
  "a slice of a file with headers": (path) => createResponse(Bun.file(path).slice(10, 20), "a/b"),
  "a slice of a file with its own range": (path) =>
    new Response(Bun.file(path).slice(10, 20), { headers: { "content-range": "bytes 10-19/99" } }),
  "the start of a file": (path) => new Response(Bun.file(path).slice(0, 20)),
  "a file whose name is not ASCII": (path) => {
    const copyPath = join(dirname(path), "données 日本 😀.zip");
    copyFileSync(path, copyPath);
    return new Response(Bun.file(copyPath));
  },
  "a File whose name is not ASCII": () =>
    createResponse(new File(["PK"], "données.zip"), "application/zip"),
  "a generator": () =>
    createResponse(async function* () {
      yield "a";
      await sleep(15);
      yield "b";
    }, "text/plain"),
};

function createPdf() {
  const directory = mkdtempSync(join(tmpdir(), "oncekey-"));
  const path = join(directory, "f.pdf");
  writeFileSync(path, Buffer.alloc(300_000, EVERY_BYTE));
  return { path, [Symbol.dispose]: () => rmSync(directory, { recursive: true }) };
}

const comparisons = {};
for (const [entry, serveWith] of Object.entries(ENTRY_POINTS)) {
  comparisons[entry] = await startHandlerComparison(serveWith);
}
after(() => Object.values(comparisons).forEach((comparison) => comparison[Symbol.dispose]()));

for (const [entry, { compareHandler }] of Object.entries(comparisons)) {
  for (const [name, respond] of Object.entries(RESPONSES)) {
    test(`${entry}: ${name} is sent and replayed unchanged`, async () => {
      await compareHandler(respond);
    });
  }

  test(`${entry}: any chunks of a stream arrive as they were produced`, async () => {
    const markup = fc.constantFrom("<", "<a", "<svg>", "<select>", "<xmp>", "<!--", "\r\n", ">");
    const chunk = fc.oneof(markup, fc.uint8Array({ minLength: 1 }));
    const samples = await fc.sample(fc.array(chunk, { size: "medium" }), { seed: 9, numRuns: 15 });
    for (const chunks of samples) {
      await compareHandler(() => createResponse(createStream(chunks), "text/html"));
    }
  });
}

for (const [entry, serveWith] of Object.entries(FETCH_ENTRY_POINTS)) {
  const { compareHandler } = comparisons[entry];

  test(`${entry}: a producer may reuse its buffer synchronously`, async () => {
    function* produceLetters() {
      const chunk = new Uint8Array(1);
      for (const letter of encodeUtf8("abc")) yield chunk.fill(letter);
    }
    using app = await serveWith(
      () => new Response(ReadableStream.from(produceLetters())),
      createOptions(),
    );
    for (const _ of ["first", "retry"]) assert.equal(String((await sendRaw(app.port)).body), "abc");
  });

  for (const [coding, [compress, decompress]] of Object.entries(CODINGS)) {
    test(`${entry}: a proxied ${coding} response is readable, also if it is copied`, async () => {
      using upstream = serve(async (request) =>
        createResponse(compress(await request.text()), "text/plain", { "content-encoding": coding })
      );
      using app = await serveWith(async (request) => {
        const response = await fetch(upstream.url, { method: "POST", body: await request.text() });
        return request.url.endsWith("/copy") ? new Response(response.body, response) : response;
      }, createOptions());

      for (const [key, body] of [TEXT, '[{"id":1},{"id":2}]', '{"id":1}', "{}"].entries()) {
        for (const path of ["/original", "/copy"]) {
          for (const _ of ["first", "retry"]) {
            const response = await sendRaw(app.port, {
              path,
              body,
              headers: { "idempotency-key": key },
            });
            const isCompressed = findHeader(response, "content-encoding") !== undefined;
            assert.equal(String(isCompressed ? decompress(response.body) : response.body), body);
          }
        }
      }
    });
  }

  if (THIS_RUNTIME !== "bun") continue;

  for (const [name, respond] of Object.entries(BUN_RESPONSES)) {
    test(`${entry}: ${name} is sent and replayed unchanged`, async () => {
      using pdf = createPdf();
      await compareHandler(() => respond(pdf.path));
    });
  }

  test(`${entry}: a file too large to record is still sent as Bun sends it`, async () => {
    using pdf = createPdf();
    const respond = () => new Response(Bun.file(pdf.path));
    using app = await serveWith(respond, createOptions({ maxResponseBytes: 10 }));
    const first = await sendRaw(app.port);
    assert.match(findHeader(first, "content-disposition"), /f\.pdf/);
    assert.equal(first.body.length, 300_000);
    assert.equal((await sendRaw(app.port)).status, 410);
  });

  test(`${entry}: the producer of a direct stream runs once, with or without close()`, async () => {
    for (const closes of [false, true]) {
      let runCount = 0;
      const pull = async (controller) => {
        // Without this limit, a producer that is called repeatedly would make the test hang.
        if (++runCount > 5) return controller.close();
        controller.write("a");
        await controller.flush();
        await sleep(15);
        controller.write("b");
        if (closes) controller.close();
      };
      const respond = () =>
        createResponse(new ReadableStream({ type: "direct", pull }), "text/plain");
      await compareHandler(respond);
      assert.equal(runCount, 2, "once in each of the two apps");
    }
  });
}
