// Records that the code of release 0.2 has written, in the schemas that it has created.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import * as current from "../../mod.ts";
import { assertProblem, createRequestInit, readText, REPLAYED } from "../support/http.ts";
import { loadRelease } from "../support/release.ts";
import { createNamespace } from "../support/stores.ts";

const previous = await loadRelease("0.2");
const encryption = { keys: [new Uint8Array(32).fill(7).toBase64()] };

/** Sends one request to `handler`, which gets the operation, through a release's middleware. */
function post(release, store, handler, requestOptions) {
  const protectedHandler = release.withIdempotency(
    (request) => handler(release.operationOf(request)),
    { store, encryption, scope: () => "ada", onEvent() {} },
  );
  return protectedHandler(
    new Request("http://localhost/orders", createRequestInit(requestOptions)),
  );
}

async function postWithPreviousRelease(namespace, handler) {
  await using store = await previous.openStore(namespace.url, namespace.options);
  await (await post(previous, store, handler)).arrayBuffer();
  await previous.drain(store);
}

for (const kind of ["sqlite", "redis", "postgres", "mysql"]) {
  describe(`the records of 0.2 on ${kind}`, () => {
    test("a response replays, for its own payload only", async () => {
      await using namespace = createNamespace(kind);
      await postWithPreviousRelease(namespace, () => new Response("created"));
      const store = await namespace.open();
      assert.equal(await readText(post(current, store, assert.fail), REPLAYED), "created");
      await assertProblem(
        post(current, store, assert.fail, { body: "1" }),
        422,
        "payload_mismatch",
      );
    });

    test("an unfinished operation resumes with its step values and step ids", async () => {
      await using namespace = createNamespace(kind);
      let shipmentId;
      await postWithPreviousRelease(namespace, async ({ step }) => {
        await step("charge", () => "charged");
        await step("ship", ({ id }) => {
          shipmentId = id;
          throw new Error("The carrier is unavailable");
        }).catch(() => {});
        return new Response(null, { status: 503 });
      });
      const response = post(current, await namespace.open(), async ({ step }) => {
        const values = [await step("charge", assert.fail), await step("ship", ({ id }) => id)];
        return new Response(values.join());
      });
      assert.equal(await readText(response), `charged,${shipmentId}`);
    });
  });
}
