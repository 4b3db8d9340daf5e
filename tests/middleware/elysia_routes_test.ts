// Which Elysia routes are protected, and which hooks run before a replay.

import { test } from "node:test";
import { Elysia, status } from "elysia";
import { idempotency } from "../../middleware/elysia.ts";
import { assertProblem } from "../support/http.ts";
import { assertReplayed, assertStatus, postOrder } from "./client.ts";
import { listenWithElysia } from "./elysia_app.ts";
import { createOptions } from "./fixtures.ts";

const createOrder = () => ({ id: crypto.randomUUID() });
const createPlugin = (options) => idempotency(createOptions(options));
const requireAdmin = ({ headers }) => headers["x-user"] === "admin" ? undefined : status(403);
const createAuth = () =>
  new Elysia({ name: "auth" }).derive(
    { as: "scoped" },
    ({ headers }) => ({ user: headers["x-user"] }),
  );

const AUTHORIZED_ROUTES = {
  "a route's beforeHandle": (app) =>
    app.post("/orders", createOrder, { beforeHandle: requireAdmin }),
  "a route's resolve": (app) => app.post("/orders", createOrder, { resolve: requireAdmin }),
  "a later onBeforeHandle": (app) => app.onBeforeHandle(requireAdmin).post("/orders", createOrder),
  "a guard with a callback": (app) =>
    app.guard({ beforeHandle: requireAdmin }, (guard) => guard.post("/orders", createOrder)),
  "a guard without a callback": (app) =>
    app.guard({ beforeHandle: requireAdmin }).post("/orders", createOrder),
  "a group's hook": (app) =>
    app.group("", { beforeHandle: requireAdmin }, (group) => group.post("/orders", createOrder)),
  "a route's macro": (app) =>
    app.macro({ admin: { beforeHandle: requireAdmin } })
      .post("/orders", createOrder, { admin: true }),
  "a guard's macro": (app) =>
    app.macro({ admin: { beforeHandle: requireAdmin } })
      .guard({ admin: true }, (guard) => guard.post("/orders", createOrder)),
  "a child instance's hook": (app) =>
    app.use(new Elysia().onBeforeHandle(requireAdmin).post("/orders", createOrder)),
};

for (const [name, addRoute] of Object.entries(AUTHORIZED_ROUTES)) {
  for (const precompile of [false, true]) {
    test(`${name} runs before a replay, with precompile: ${precompile}`, async () => {
      using server = listenWithElysia(addRoute(new Elysia({ precompile }).use(createPlugin())));
      await assertReplayed(server, { user: "admin" });
      await assertStatus(postOrder(server, { user: "viewer" }), 403);
    });
  }
}

test("a response from beforeHandle leaves the key unused", async () => {
  const beforeHandle = ({ headers }) => headers["x-user"] === "ada" ? undefined : status(400);
  using server = listenWithElysia(
    new Elysia().use(createPlugin()).post("/orders", createOrder, { beforeHandle }),
  );
  await assertStatus(postOrder(server, { user: "bob" }), 400);
  await assertReplayed(server);
});

test("scope gets the user that a route's macro has resolved", async () => {
  const app = new Elysia()
    .macro({ auth: { resolve: ({ headers }) => ({ user: headers["x-user"] }) } })
    .use(createPlugin({ scope: ({ user }) => user }))
    .post("/orders", createOrder, { auth: true });
  using server = listenWithElysia(app);
  await assertReplayed(server, { user: "ada" });
  await assertReplayed(server, { user: "bob" });
});

const addOrders = (app) => app.use(createAuth()).use(createPlugin()).post("/orders", createOrder);
const createNamedPlugin = () => new Elysia({ name: "idempotency" }).use(createPlugin());

const LAYOUTS = {
  "in a group, after a named plugin": () => new Elysia().group("", addOrders),
  "in a guard, after a named plugin": () => new Elysia().guard({}, addOrders),
  "in a guard in a group": () => new Elysia().group("", (group) => group.guard({}, addOrders)),
  "in an instance in a group": () =>
    new Elysia().group("", (group) => group.use(addOrders(new Elysia({ name: "orders" })))),
  "in a named instance without routes": () =>
    new Elysia().use(createNamedPlugin()).post("/orders", createOrder),
  "in a named instance that is scoped": () =>
    new Elysia().use(createNamedPlugin().as("scoped")).post("/orders", createOrder),
  "in a named instance in another": () =>
    new Elysia().use(new Elysia({ name: "setup" }).use(createNamedPlugin()))
      .post("/orders", createOrder),
  "in a named instance after its last route": () =>
    new Elysia().use(new Elysia({ name: "setup" }).post("/login", "ok").use(createPlugin()))
      .post("/orders", createOrder),
  "in a named instance before a GET route": () =>
    new Elysia().use(createNamedPlugin().get("/health", "ok")).post("/orders", createOrder),
  "in a named instance that a parent and its child use": () => {
    const plugin = createNamedPlugin();
    return new Elysia().use(plugin).use(new Elysia().use(plugin).post("/orders", createOrder));
  },
  "before a constant response": () => new Elysia().use(createPlugin()).post("/orders", "made"),
  "in a subclass of Elysia": () => addOrders(new (class extends Elysia {})()),
};

for (const [name, createApp] of Object.entries(LAYOUTS)) {
  test(`the plugin ${name} protects the route`, async () => {
    using server = listenWithElysia(createApp());
    await assertReplayed(server);
    await assertProblem(postOrder(server, { key: null }), 400, "key_missing");
  });
}

test("an instance that has a protected route does not protect its parent's", async () => {
  const orders = new Elysia({ name: "orders" }).use(createNamedPlugin()).post("/orders", "ok");
  using server = listenWithElysia(new Elysia().use(orders).post("/login", createOrder));
  await assertStatus(postOrder(server, { path: "/login", key: null }), 200);
});

test("a hooks object that two routes share does not protect the unprotected one", async () => {
  const hooks = { beforeHandle: [() => {}] };
  const app = new Elysia()
    .group("", (group) => group.use(createPlugin()).post("/orders", createOrder, hooks))
    .post("/login", createOrder, hooks);
  using server = listenWithElysia(app);
  await assertStatus(postOrder(server, { path: "/login", key: null }), 200);
});

test("the router's 404 is not recorded", async () => {
  const options = createOptions();
  using oldServer = listenWithElysia(
    new Elysia().use(idempotency(options)).post("/other", createOrder),
  );
  using newServer = listenWithElysia(
    new Elysia().use(idempotency(options)).post("/orders", createOrder),
  );
  await assertStatus(postOrder(oldServer), 404);
  await assertReplayed(newServer);
});
