// An Elysia instance that has the plugin, and that its parent receives as a promise.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Elysia } from "elysia";
import { idempotency } from "../../middleware/elysia.ts";
import { assertReplayed } from "./client.ts";
import { listenWithElysia } from "./elysia_app.ts";
import { createOptions } from "./fixtures.ts";

const createOrder = () => ({ id: crypto.randomUUID() });
const createSetup = () => new Elysia({ name: "setup" }).use(idempotency(createOptions()));

// This test is first, so that the outer `use` is read before the plugin has patched Elysia.
test("the first instance passes the plugin on while another module is pending", async () => {
  const app = new Elysia().use(Promise.resolve(new Elysia())).post("/login", "ok")
    .use(createSetup()).post("/orders", createOrder);
  await app.modules;
  using server = listenWithElysia(app);
  await assertReplayed(server);
});

test("a promise that resolves after its parent's POST route causes an uncaught error", async () => {
  let uncaughtError;
  function onError(event) {
    event.preventDefault();
    uncaughtError = event.error;
  }
  addEventListener("error", onError, { once: true });
  await new Elysia().use(Promise.resolve(createSetup())).post("/orders", createOrder).modules;
  removeEventListener("error", onError);
  assert.match(String(uncaughtError), /await the promise/);
});

test("a promise passes the plugin on to the routes that are added after it resolves", async () => {
  const app = new Elysia().use(Promise.resolve(createSetup()));
  await app.modules;
  using server = listenWithElysia(app.post("/orders", createOrder).compile());
  await assertReplayed(server);
});

test("a promise of an instance with a protected route protects that route", async () => {
  const orders = createSetup().post("/orders", createOrder);
  const app = new Elysia().use(Promise.resolve(orders)).post("/login", "ok");
  await app.modules;
  using server = listenWithElysia(app);
  await assertReplayed(server);
});
