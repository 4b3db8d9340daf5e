// Helpers that several of the protocol's test files use. None of them needs a server.

import assert from "node:assert/strict";
import { once } from "../../middleware/once.ts";
import { MemoryStore } from "../../mod.ts";
import { interceptStore, startTestServer, waitUntil } from "../support/http.ts";

/** The options of a step that begins at most once. */
export const AT_MOST_ONCE = { onAbandoned: "refuse" };
export const ENCRYPTION = { keys: [btoa("k".repeat(32))] };

export function rejectAsDown() {
  return Promise.reject(new Error("down"));
}

export function waitForever() {
  return new Promise(() => {});
}

/** Calls `run(index)` `count` times concurrently. */
export function runConcurrently(count, run) {
  return Promise.all(Array.from({ length: count }, (_, index) => run(index)));
}

/** A `once` function whose key is its argument. By default it has a memory store of its own. */
export function createJob(work, options) {
  const defaults = { store: new MemoryStore(), name: "job", key: (key = "k") => key, onEvent() {} };
  return once(work, { ...defaults, ...options });
}

/** One `once` function in `pay` for each of `stores`. Their work waits until `finish` is called. */
export function createPayments(stores, options) {
  const gate = Promise.withResolvers();
  const payments = { runCount: 0, finish: gate.resolve };
  async function work() {
    payments.runCount++;
    await gate.promise;
    return "paid";
  }
  payments.pay = stores.map((store) => createJob(work, { store, key: () => "k", ...options }));
  return payments;
}

/** Starts a request whose handler waits for `respond(response)`, and then forgets its key. */
export async function startReplacedOwner({ store, ...options }) {
  const gate = Promise.withResolvers();
  const app = startTestServer(() => gate.promise, { store: interceptStore(store, {}), ...options });
  const response = app.post();
  const { id } = await waitUntil(() => app.runs[0]);
  await store.forget(id, { force: true });
  return { ...app, response, respond: gate.resolve };
}

export const SECRET = "sk_live_0123456789abcdef";

/** Stores `SECRET` in a step, and responds with it. Under the key "suspended", attempt 1 throws. */
export async function respondWithSecret(_, { step, key, attempt }) {
  const { token } = await step("token", () => ({ token: SECRET }));
  if (key === "suspended" && attempt === 1) throw new Error("after the first step");
  const body = key === "bytes" ? new TextEncoder().encode(`${token}é`) : token;
  return new Response(body, { headers: { "x-token": token } });
}

/** The attempt number of each run of a test server's handler. */
export function listAttempts(app) {
  return app.runs.map(({ attempt }) => attempt);
}

export async function assertStatus(pendingResponse, expected) {
  const response = await pendingResponse;
  assert.equal(response.status, expected, await response.text());
}

/** The message of the error that the handler threw, which the test server sends with status 599. */
export async function readThrownMessage(pendingResponse) {
  const response = await pendingResponse;
  const text = await response.text();
  assert.equal(response.status, 599, text);
  return text.replace(/^thrown: /, "");
}

/** Collects what `console.error` prints in `lines`, until the result is disposed. */
export function captureConsoleErrors() {
  const original = console.error;
  const lines = [];
  console.error = (...args) => lines.push(args.join(" "));
  return {
    lines,
    [Symbol.dispose]() {
      console.error = original;
    },
  };
}
