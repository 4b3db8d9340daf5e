import assert from "node:assert/strict";
import { test } from "node:test";
import { brotliCompressSync, deflateSync, gzipSync } from "node:zlib";
import { MemoryStore, withIdempotency } from "../../mod.ts";
import { createRequestInit, scope } from "../support/http.ts";

const TEXT = JSON.stringify({ receipt: "paid ".repeat(100) });
const ENCODED = {
  br: brotliCompressSync(TEXT),
  gzip: gzipSync(TEXT),
  deflate: deflateSync(TEXT),
  "gzip, br": brotliCompressSync(gzipSync(TEXT)),
  unknown: new TextEncoder().encode("opaque"),
};

/** Records a response in `coding`, and returns the replay for a retry with `retryHeaders`. */
async function getReplay(coding, retryHeaders, responseHeaders = {}) {
  const headers = { "content-type": "application/json", "content-encoding": coding };
  const handler = withIdempotency(
    () => new Response(ENCODED[coding], { headers: { ...headers, ...responseHeaders } }),
    { store: new MemoryStore(), scope },
  );
  const post = (headers) =>
    handler(new Request("http://localhost/pay", createRequestInit({ headers })));
  await (await post({ "accept-encoding": coding })).arrayBuffer();
  const response = await post(retryHeaders);
  assert.equal(response.headers.get("idempotent-replayed"), "true");
  return response;
}

async function assertDecoded(response) {
  assert.equal(response.headers.get("content-encoding"), null);
  assert.equal(await response.text(), TEXT);
}

async function assertEncoded(response, coding) {
  assert.equal(response.headers.get("content-encoding"), coding);
  assert.deepEqual([...await response.bytes()], [...ENCODED[coding]]);
}

for (const coding of ["br", "gzip", "deflate", "gzip, br"]) {
  test(`a response in ${coding} is decompressed for a retry that accepts only identity`, async () => {
    await assertDecoded(await getReplay(coding, { "accept-encoding": "identity" }));
  });
}

for (const accepted of ["", "gzip", "br;q=0, *", "*;q=0, identity", "BR; q=0.000"]) {
  test(`Accept-Encoding "${accepted}" excludes br`, async () => {
    await assertDecoded(await getReplay("br", { "accept-encoding": accepted }));
  });
}

for (const accepted of ["br", "gzip, BR;q=0.5", "*"]) {
  test(`Accept-Encoding "${accepted}" gets the recorded bytes`, async () => {
    await assertEncoded(await getReplay("br", { "accept-encoding": accepted }), "br");
  });
}

test("a retry without Accept-Encoding gets a negotiated response decompressed", async () => {
  await assertDecoded(await getReplay("gzip", {}, { vary: "Origin, Accept-Encoding" }));
});

test("a retry without Accept-Encoding gets any other response as recorded", async () => {
  await assertEncoded(await getReplay("gzip", {}), "gzip");
});

test("a decompressed replay has no digest of the encoded bytes", async () => {
  const digest = { "content-digest": "sha-256=:AAAA:" };
  const response = await getReplay("gzip", { "accept-encoding": "identity" }, digest);
  assert.equal(response.headers.get("content-digest"), null);
});

test("an unknown coding is replayed as recorded", async () => {
  await assertEncoded(await getReplay("unknown", { "accept-encoding": "identity" }), "unknown");
});
