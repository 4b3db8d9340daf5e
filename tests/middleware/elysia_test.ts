import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { cors } from "@elysiajs/cors";
import { Elysia, status, t } from "elysia";
import { idempotency } from "../../middleware/elysia.ts";
import { drain, operationOf, withIdempotency } from "../../mod.ts";
import {
  assertProblem,
  createRequestInit,
  readText,
  REPLAYED,
  serve,
  waitUntil,
} from "../support/http.ts";
import { THIS_RUNTIME } from "../support/runtime.ts";
import { assertReplayed, assertStatus, postOrder } from "./client.ts";
import { listenWithElysia } from "./elysia_app.ts";
import { createOptions } from "./fixtures.ts";

const createOrder = () => ({ id: crypto.randomUUID() });

function createAuth() {
  return new Elysia({ name: "auth" }).derive(
    { as: "scoped" },
    ({ headers }) => headers["x-user"] ? { user: headers["x-user"] } : status(401),
  );
}

test("the plugin protects only the later routes of its app, group, guard or instance", async () => {
  const createPlugin = () => idempotency(createOptions());
  using server = listenWithElysia(
    new Elysia()
      .group("/group", (app) => app.use(createPlugin()).post("/", createOrder))
      .guard({}, (app) => app.use(createPlugin()).post("/guard", createOrder))
      .use(
        new Elysia({ prefix: "/instance" }).use(createAuth()).use(createPlugin()).post(
          "/",
          createOrder,
        ),
      )
      .post("/open", createOrder)
      .use(createPlugin())
      .post("/app/:id", createOrder)
      .use(new Elysia().post("/child", createOrder))
      .put("/put", createOrder),
  );
  for (const path of ["/group", "/guard", "/instance", "/app/1", "/child"]) {
    await assertReplayed(server, { path });
    await assertProblem(postOrder(server, { path, key: null }), 400, "key_missing");
  }
  await readText(postOrder(server, { path: "/open", key: null }));
  await readText(postOrder(server, { path: "/put", key: null, method: "PUT" }));
  await assertStatus(postOrder(server, { path: "/none", key: null }), 404);
});

test("the plugin throws in an app without aot", () => {
  assert.throws(() => new Elysia({ aot: false }).use(idempotency(createOptions())), /aot/);
});

test("a route with the same plugin twice runs its handler once", async () => {
  const plugin = idempotency(createOptions());
  using server = listenWithElysia(
    new Elysia().use(plugin).use(plugin).post("/orders", createOrder),
  );
  await assertReplayed(server);
});

test("a route with two instances of the plugin causes an error", async () => {
  const app = new Elysia().use(idempotency(createOptions())).use(idempotency(createOptions()));
  using server = listenWithElysia(app.post("/orders", createOrder));
  assert.match(await (await postOrder(server)).text(), /applied twice/);
});

test("one Request that is handled again, concurrently or later, runs once", async () => {
  let runCount = 0;
  const app = new Elysia().use(idempotency(createOptions())).post("/orders", () => ++runCount);
  const request = new Request("http://localhost/orders", createRequestInit({ body: null }));
  await Promise.all([app.handle(request), app.handle(request)]);
  await app.handle(request);
  assert.equal(runCount, 1);
});

test("scope and labels get the context, including the values from earlier hooks", async () => {
  const events = [];
  const options = createOptions({
    scope: ({ user, cookie }) => `${cookie.tenant.value}/${user}`,
    labels: ({ route, query }) => ({ route, via: query.via }),
    onEvent: (event) => events.push(event),
  });
  const app = new Elysia().use(createAuth()).use(idempotency(options));
  using server = listenWithElysia(
    app.post("/orders/:id", ({ request }) => operationOf(request).id),
  );
  const createCaller = (user, cookie) => ({ path: "/orders/1?via=app", user, headers: { cookie } });
  const ids = new Set();
  for (
    const request of [
      createCaller("a", "tenant=x"),
      createCaller("b", "tenant=x"),
      createCaller("a", "tenant=y"),
    ]
  ) {
    ids.add(await assertReplayed(server, request));
  }
  assert.equal(ids.size, 3);
  assert.deepEqual({ ...events[0].labels }, { route: "/orders/:id", via: "app" });
  await assertStatus(postOrder(server, createCaller(null, "tenant=x")), 401);
});

test("scope works after a hook that replaces the context", async () => {
  const options = createOptions({ scope: ({ user }) => user });
  const app = new Elysia().mapResolve(() => ({ user: "ada" })).use(idempotency(options));
  using server = listenWithElysia(app.post("/orders", createOrder));
  await assertReplayed(server);
});

test("an error from scope reaches onError", async () => {
  const options = createOptions({ scope: () => Promise.reject(new Error("Expired")) });
  const app = new Elysia().onError(({ error }) => status(403, error.message));
  using server = listenWithElysia(app.use(idempotency(options)).post("/orders", assert.fail));
  const response = await postOrder(server);
  assert.deepEqual([response.status, await response.text()], [403, "Expired"]);
});

test("outer headers are set anew on replays and rejections, and are not recorded", async () => {
  const options = createOptions();
  const app = new Elysia().use(cors()).derive(({ set, headers }) => {
    set.headers["X-Request-Id"] = headers.origin;
    set.headers["set-cookie"] = [`a=${headers.origin}`, "b=1"];
  });
  using server = listenWithElysia(app.use(idempotency(options)).post("/orders", createOrder));
  const requests = [["first", 200], ["retry", 200], ["other", 422, { body: "[]" }]];
  for (const [origin, expected, requestOptions] of requests) {
    const response = await postOrder(server, { headers: { origin }, ...requestOptions });
    await assertStatus(response, expected, { replayed: origin === "retry" });
    assert.equal(response.headers.get("access-control-allow-origin"), origin);
    assert.equal(response.headers.get("x-request-id"), origin);
    assert.deepEqual(response.headers.getSetCookie(), [`a=${origin}`, "b=1"]);
  }
  using wrapperServer = serve(withIdempotency(assert.fail, options));
  const replay = await postOrder(wrapperServer);
  await readText(replay, REPLAYED);
  assert.equal(replay.headers.get("x-request-id"), null);
});

test("a payload that validation rejects leaves the key unused", async () => {
  const app = new Elysia().use(idempotency(createOptions()));
  using server = listenWithElysia(
    app.post("/orders", createOrder, { body: t.Object({ item: t.String() }) }),
  );
  await assertStatus(postOrder(server, { body: "{}" }), 422);
  await assertStatus(postOrder(server, { body: "{" }), 400);
  await assertReplayed(server, { body: '{"item":"a"}' });
  await assertProblem(postOrder(server, { body: '{"item":"b"}' }), 422, "payload_mismatch");
});

test("key gets the unparsed bytes of a body that Elysia has parsed", async () => {
  const key = (_request, body) => `${body.length}`;
  const app = new Elysia().use(idempotency(createOptions({ key })));
  using server = listenWithElysia(
    app.post("/orders", ({ body, request }) => [body, operationOf(request).key]),
  );
  assert.equal(await assertReplayed(server, { body: "[ 1.0 ]" }), '[[1],"7"]');
});

test("maxRequestBytes applies to a body that Elysia has parsed", async () => {
  const app = new Elysia().use(idempotency(createOptions({ maxRequestBytes: 10 })));
  using server = listenWithElysia(app.post("/orders", ({ body }) => body));
  await assertProblem(postOrder(server, { body: "[1234567890]" }), 413, "request_too_large");
});

test("a replay runs only beforeHandle and afterResponse, which gets its status", async () => {
  const calls = [];
  const statuses = [];
  using server = listenWithElysia(
    new Elysia().use(idempotency(createOptions())).post("/orders", () => status(201, "created"), {
      beforeHandle: () => void calls.push("beforeHandle"),
      afterHandle: () => void calls.push("afterHandle"),
      afterResponse: ({ set }) => void statuses.push(set.status),
    }),
  );
  await assertReplayed(server);
  await waitUntil(() => statuses.length === 2);
  assert.deepEqual(statuses, [201, 201]);
  assert.deepEqual(calls, ["beforeHandle", "afterHandle", "beforeHandle"]);
});

const throwError = () => Promise.reject(new Error("Failed"));
const FAILING_HOOKS = {
  "a 429 from afterHandle": [{ afterHandle: () => status(429) }, "released"],
  "a throw from mapResponse": [{ mapResponse: async () => await throwError() }, "recorded"],
  "a throw from onError": [
    { afterHandle: async () => await throwError(), error: throwError },
    "recorded",
  ],
};

for (const [name, [hooks, outcome]] of Object.entries(FAILING_HOOKS)) {
  test(`${name} ends the attempt`, async () => {
    const events = [];
    const options = createOptions({ onEvent: (event) => events.push(event.outcome) });
    using server = serve(
      new Elysia().use(idempotency(options)).post("/orders", createOrder, hooks).fetch,
    );
    const response = await postOrder(server);
    assert.ok(response.status >= 400, await response.text());
    assert.deepEqual(events, [outcome]);
    assert.ok(await drain(options.store, { timeoutMs: 1000 }));
  });
}

test("retryable gets the handler's error, although Elysia has converted it to a response", async () => {
  const options = createOptions({ retryable: (outcome) => outcome instanceof RangeError });
  const app = new Elysia().use(idempotency(options)).post("/orders", ({ request }) => {
    if (operationOf(request).attempt === 1) throw new RangeError("No connection");
    return createOrder();
  });
  using server = listenWithElysia(app);
  await assertStatus(postOrder(server), 500);
  await assertReplayed(server);
});

test("a 429 that Elysia took from an SDK's error does not release the key", async () => {
  let chargeCount = 0;
  const app = new Elysia().use(idempotency(createOptions())).post("/orders", () => {
    chargeCount++;
    throw Object.assign(new Error("Rate limited"), { status: 429 });
  });
  using server = listenWithElysia(app);
  await assertStatus(postOrder(server), 429);
  await assertStatus(postOrder(server), 429, REPLAYED);
  assert.equal(chargeCount, 1);
});

if (THIS_RUNTIME === "bun") {
  test("scope and the handler can get the client's address", async () => {
    const getAddress = ({ server, request }) => server.requestIP(request).address;
    using server = listenWithElysia(
      new Elysia().use(idempotency(createOptions({ scope: getAddress })))
        .post("/orders", ({ server, request, body }) => [getAddress({ server, request }), body]),
    );
    assert.equal(await assertReplayed(server), '["127.0.0.1",{}]');
  });

  test("a WebSocket route after the plugin works", async () => {
    using server = listenWithElysia(
      new Elysia().use(idempotency(createOptions()))
        .ws("/echo", { message: (socket, text) => socket.send(text) }),
    );
    const socket = new WebSocket(`ws://127.0.0.1:${server.port}/echo`);
    await once(socket, "open");
    socket.send("hello");
    assert.equal((await once(socket, "message"))[0].data, "hello");
    socket.close();
  });
}
