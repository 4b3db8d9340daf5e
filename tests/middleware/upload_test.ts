// An upload uses memory only for the bytes that have arrived, and all uploads share one memory budget.

import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { withIdempotency } from "../../mod.ts";
import { assertProblem, readText, waitUntil } from "../support/http.ts";
import { createRequest, openRequestSocket, sendRaw } from "./client.ts";
import { ENTRY_POINTS } from "./entry_points.ts";
import { createGate, createOptions } from "./fixtures.ts";

const MIB = 1024 * 1024;
const CHUNK = new Uint8Array(MIB);

function measureMemory() {
  const { rss, external } = process.memoryUsage();
  return Math.max(rss, external);
}

for (const [entry, serveWith] of Object.entries(ENTRY_POINTS)) {
  test(`${entry}: 100 uploads that declare 16 MiB and send one byte use little memory`, async () => {
    let requestCount = 0;
    let eventCount = 0;
    const options = createOptions({
      scope: () => String(++requestCount),
      onEvent: () => eventCount++,
    });
    using app = await serveWith(() => new Response("ok"), options);
    const bytesBefore = measureMemory();
    const sockets = Array.from(
      { length: 100 },
      () => openRequestSocket(app, `content-length: ${16 * MIB}\r\n\r\na`),
    );
    try {
      await waitUntil(() => requestCount === 100);
      assert.equal((await sendRaw(app.port, { body: CHUNK })).status, 200);
      const addedBytes = measureMemory() - bytesBefore;
      assert.ok(addedBytes < 200 * MIB, `Memory use grew by ${addedBytes} bytes`);
    } finally {
      for (const socket of sockets) socket.destroy();
    }
    await waitUntil(() => eventCount === 101);
  });
}

/** Sends `mebibytes` of a body, and then waits at `gate` before ending it. */
function startUpload(handler, key, mebibytes) {
  const gate = createGate();
  let sentCount = 0;
  async function pull(controller) {
    if (sentCount++ < mebibytes) return controller.enqueue(CHUNK);
    await gate.wait();
    controller.close();
  }
  const body = new ReadableStream({ pull }, { highWaterMark: 0 });
  return { response: handler(createRequest({ key, body })), gate };
}

// The cases share one test, because filling the budget allocates 256 MiB.
test("while the memory budget is exhausted, only large bodies get 503", async () => {
  const options = createOptions({ maxRequestBytes: 256 * MIB, fingerprint: () => "" });
  const handler = withIdempotency(() => new Response("ok"), options);
  const send = (key, body, headers) => handler(createRequest({ key, body, headers }));

  // The largest body that `maxRequestBytes` can allow fits the budget if there is no other.
  const largest = startUpload(handler, "largest", 256);
  await largest.gate.reached;
  const rejection = await assertProblem(startUpload(handler, "a", 1).response, 503, "overloaded");
  assert.equal(rejection.headers.get("retry-after"), "1");
  const declaredOnly = send("a", new ReadableStream(), { "content-length": String(MIB) });
  await assertProblem(declaredOnly, 503, "overloaded");
  await readText(send("small", "a".repeat(64 * 1024)));

  largest.gate.open();
  await readText(largest.response);
  await readText(send("a", CHUNK));
});
