import assert from "node:assert/strict";
import { test } from "node:test";
import { idempotentFetch } from "../../client/mod.ts";
import { serve } from "../../examples/support/serve.ts";
import * as got from "../../examples/clients/got.ts";
import * as ky from "../../examples/clients/ky.ts";
import { createClient, formatProblem, stopAtReplays } from "../../examples/clients/stripe.ts";
import { type HttpOptions, MemoryStore, operationOf, withIdempotency } from "../../mod.ts";
import { interceptStore } from "../support/http.ts";
import { startProxy } from "../support/proxy.ts";

/** An API behind a proxy. With `dropsFirst`, the first connection closes while the handler runs. */
async function startProxiedApi(options: Partial<HttpOptions>, dropsFirst = false) {
  const events: string[] = [];
  const duplicateRejected = Promise.withResolvers<void>();
  let runCount = 0;
  const server = serve(withIdempotency(async (request) => {
    const customer = { id: `cus_${++runCount}`, sent: await request.text() };
    if (dropsFirst && runCount === 1) {
      proxy.cut();
      await duplicateRejected.promise;
    }
    return Response.json(customer);
  }, {
    store: new MemoryStore(),
    scope: () => "user",
    onEvent({ outcome, code }) {
      events.push(code ?? outcome);
      if (code === "in_progress") duplicateRejected.resolve();
    },
    ...options,
  }));
  const proxy = await startProxy(server.url);
  async function close() {
    duplicateRejected.resolve();
    await proxy.close();
    await server.stop();
  }
  return { proxy, events, getRunCount: () => runCount, [Symbol.asyncDispose]: close };
}

/** Starts an API that is configured for `client`, and logs the status of each response. */
function startApi(client: string, handle, options = {}) {
  const isStripe = client === "stripe";
  const protectedHandler = withIdempotency(handle, {
    store: new MemoryStore(),
    scope: () => "user",
    ...isStripe && { formatProblem },
    ...options,
  });
  const handler = isStripe ? stopAtReplays(protectedHandler) : protectedHandler;
  const statuses: string[] = [];
  const server = serve(async (request) => {
    const response = await handler(request).catch(() => createFailure(500));
    const isReplay = response.headers.has("idempotent-replayed");
    statuses.push(`${response.status}${isReplay ? " replayed" : ""}`);
    return response;
  });
  return { url: server.url, statuses, [Symbol.asyncDispose]: server.stop };
}

function createFailure(status: number, headers = {}): Response {
  return Response.json({ error: { message: "Failed" } }, { status, headers });
}

/** Skips and sums the clients' retry delays. Their timeouts are longer, and are not affected. */
function skipRetryDelays() {
  const realSetTimeout = globalThis.setTimeout;
  const delays = { totalMs: 0, [Symbol.dispose]: () => globalThis.setTimeout = realSetTimeout };
  globalThis.setTimeout = (callback, ms, ...args) => {
    const isRetryDelay = ms >= 250 && ms <= 5000;
    if (isRetryDelay) delays.totalMs += ms;
    return realSetTimeout(callback, isRetryDelay ? 0 : ms, ...args);
  };
  return delays;
}

const CLIENTS: Record<string, (url: string, name: string) => Promise<unknown>> = {
  idempotentFetch: async (url, name) =>
    (await idempotentFetch(url, { method: "POST", body: JSON.stringify({ name }) })).json(),
  ky: (url, name) => ky.post(url, { name }),
  got: (url, name) => got.post(url, { name }),
  stripe: (url, name) => createClient(new URL(url), "test").customers.create({ name }),
};

for (const [client, createCustomer] of Object.entries(CLIENTS)) {
  const options = client === "stripe" ? { formatProblem } : {};
  const expected = { id: "cus_1", sent: client === "stripe" ? "name=Ada" : '{"name":"Ada"}' };

  test(`${client} gets the replay of a response that was lost`, async () => {
    await using server = await startProxiedApi(options);
    server.proxy.dropReplyTo(/^POST /);
    assert.deepEqual(await createCustomer(server.proxy.url, "Ada"), expected);
    assert.deepEqual([server.getRunCount(), server.events], [1, ["recorded", "replayed"]]);
    // The next call is another operation, with a key of its own.
    assert.deepEqual(await createCustomer(server.proxy.url, "Ada"), { ...expected, id: "cus_2" });
  });

  test(`${client} retries a 409`, async () => {
    await using server = await startProxiedApi(options, true);
    assert.deepEqual(await createCustomer(server.proxy.url, "Ada"), expected);
    assert.deepEqual([server.getRunCount(), server.events], [1, [
      "in_progress",
      "recorded",
      "replayed",
    ]]);
  });

  /** Only idempotentFetch resolves with a failure. */
  const tryCreateCustomer = (url: string) => createCustomer(url, "Ada").catch(() => {});

  test(`${client} stops at a replay, although it is a 503 with Retry-After`, async () => {
    using _delays = skipRetryDelays();
    await using server = startApi(client, () => createFailure(503, { "Retry-After": "1" }));
    await tryCreateCustomer(server.url);
    assert.deepEqual(server.statuses, ["503", "503 replayed"]);
  });

  test(`${client} stops at a final rejection`, async () => {
    using _delays = skipRetryDelays();
    await using unknown = startApi(client, () => Promise.reject(new Error("Failed")));
    await tryCreateCustomer(unknown.url);
    assert.deepEqual(unknown.statuses, ["500", "500"]);

    await using completed = startApi(client, () => createFailure(503), { onDuplicate: "conflict" });
    await tryCreateCustomer(completed.url);
    assert.deepEqual(completed.statuses, ["503", "409"]);
  });

  // Stripe's SDK has no setting for its statuses, and retries a 4xx only if it is 409.
  for (const status of client === "stripe" ? [520, 524] : [408, 425, 520, 524]) {
    test(`${client} retries a gateway's ${status}`, async () => {
      using _delays = skipRetryDelays();
      const responses = [createFailure(status), Response.json({ id: "cus_1" })];
      const server = serve(() => responses.shift()!);
      await using _server = { [Symbol.asyncDispose]: server.stop };
      assert.deepEqual(await createCustomer(server.url, "Ada"), { id: "cus_1" });
    });
  }

  test(`${client} retries a 500, which resumes the handler's steps`, async () => {
    using _delays = skipRetryDelays();
    await using server = startApi(client, async (request) => {
      const id = await operationOf(request)!.step("create", ({ attempt }) => {
        if (attempt === 1) throw new Error("The provider is down");
        return "cus_1";
      });
      return Response.json({ id });
    });
    assert.deepEqual(await createCustomer(server.url, "Ada"), { id: "cus_1" });
    assert.deepEqual(server.statuses, ["500", "200"]);
  });

  test(`${client} retries until a dead owner's key is free under the default lease`, async () => {
    using delays = skipRetryDelays();
    const memory = new MemoryStore();
    let deadOwner;
    // The lease and its grace period elapse on the client's clock.
    const store = interceptStore(memory, {
      async reserve(claim) {
        deadOwner ??= await memory.reserve({ ...claim, owner: "dead" });
        if (delays.totalMs >= 1.5 * claim.leaseMs) await memory.forget(claim.id, { force: true });
        return await memory.reserve(claim);
      },
    });
    await using server = startApi(client, () => Response.json({ id: "cus_1" }), { store });
    assert.deepEqual(await createCustomer(server.url, "Ada"), { id: "cus_1" });
    assert.ok(delays.totalMs >= 45_000, `It waited ${delays.totalMs} ms`);
    assert.deepEqual([...new Set(server.statuses)], ["409", "200"]);
  });
}

test("Stripe's SDK treats a rejection as a success, unless it has formatProblem", async () => {
  async function reuseKey(options: Partial<HttpOptions>) {
    await using server = await startProxiedApi(options);
    const { customers } = createClient(new URL(server.proxy.url), "test");
    await customers.create({ name: "Ada" }, { idempotencyKey: "k" });
    return await customers.create({ name: "Bob" }, { idempotencyKey: "k" });
  }
  await assert.doesNotReject(reuseKey({}));
  await assert.rejects(reuseKey({ formatProblem }), { code: "payload_mismatch", statusCode: 422 });
});
