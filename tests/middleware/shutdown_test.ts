// What `drain` waits for, in every entry point.

import assert from "node:assert/strict";
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { test } from "node:test";
import { drain, MemoryStore } from "../../mod.ts";
import { waitUntil } from "../support/http.ts";
import { sendRaw } from "./client.ts";
import { ENTRY_POINTS } from "./entry_points.ts";
import { createGate, createGatedStore, createOptions } from "./fixtures.ts";

for (const [entry, serveWith] of Object.entries(ENTRY_POINTS)) {
  for (const stage of ["scope", "upload", "reserve"]) {
    test(`${entry}: drain waits for a request that is in its ${stage} stage`, async () => {
      const gate = createGate();
      const waitInStage = async (current) => current === stage && await gate.wait();
      const store = stage === "reserve" ? createGatedStore(gate) : new MemoryStore();
      const scopeCalled = Promise.withResolvers();
      async function scope() {
        scopeCalled.resolve();
        await waitInStage("scope");
        return "ada";
      }
      const outcomes = [];
      const onEvent = ({ outcome }) => outcomes.push(outcome);
      using app = await serveWith(
        () => new Response("ok"),
        createOptions({ store, scope, onEvent }),
      );

      const headers = { "idempotency-key": "k", "content-length": 2 };
      const request = httpRequest(app.url, { method: "POST", headers, agent: false });
      const responseReceived = once(request, "response");
      request.write("a");
      scopeCalled.promise.then(() => waitInStage("upload")).then(() => request.end("b"));
      await gate.reached;
      const drained = drain(store).then((isIdle) => ({ isIdle, outcomes: [...outcomes] }));
      gate.open();
      const stateAfterDrain = await drained;
      const [response] = await responseReceived;
      response.resume();
      assert.deepEqual(stateAfterDrain, { isIdle: true, outcomes: ["recorded"] });
    });
  }

  test(`${entry}: drain does not wait for an unprotected request`, async () => {
    const gate = createGate();
    const options = createOptions({ required: false, key: () => undefined });
    using app = await serveWith(gate.wait, options);
    const pendingResponse = sendRaw(app.port);
    await gate.reached;
    assert.equal(await drain(options.store, { timeoutMs: 0 }), true);
    gate.open(new Response("ok"));
    assert.equal((await pendingResponse).status, 200);
  });

  test(`${entry}: formatProblem is not called for a stream that times out after its headers`, async () => {
    const formattedCodes = [];
    const outcomes = [];
    const options = createOptions({
      maxRunMs: 200,
      onEvent: ({ outcome }) => outcomes.push(outcome),
      formatProblem({ code }) {
        formattedCodes.push(code);
        throw new Error("Unexpected call");
      },
    });
    const start = (controller) => controller.enqueue(new Uint8Array(1));
    using app = await serveWith(() => new Response(new ReadableStream({ start })), options);
    const headers = { "idempotency-key": "k" };
    const request = httpRequest(app.url, { method: "POST", headers, agent: false }).end();
    const [response] = await once(request.on("error", () => {}), "response");
    response.on("error", () => {}).destroy();
    await waitUntil(() => outcomes.includes("timed_out"));
    assert.equal(await drain(options.store), true);
    assert.deepEqual([response.statusCode, formattedCodes], [200, []]);
  });
}
