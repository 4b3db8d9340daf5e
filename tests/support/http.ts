// Servers and clients for the tests, on the runtime under test.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { MemoryStore, operationOf, withIdempotency } from "../../mod.ts";
import { THIS_RUNTIME } from "./runtime.ts";
import { serve } from "./serve.ts";

export { serve, sleep };
export const IS_DENO = THIS_RUNTIME === "deno";

/** A POST's options. A `key` of null sends none. */
export function createRequestInit(
  { key = "k", body = "{}", user = "ada", headers = {}, ...rest } = {},
) {
  const all = new Headers(headers);
  if (key !== null) all.append("idempotency-key", key);
  if (user !== null) all.set("x-user", user);
  if (typeof body === "string" && !all.has("content-type")) {
    all.set("content-type", "application/json");
  }
  return { method: "POST", body, headers: all, redirect: "manual", duplex: "half", ...rest };
}

export function scope(request) {
  return request.headers.get("x-user");
}

/** A protected handler on a real socket, with the runs and events that it has seen. */
export function startTestServer(
  handler = () => Response.json({ n: Math.random() }, { status: 201 }),
  options = {},
) {
  const runs = [];
  const events = [];
  const store = options.store ?? new MemoryStore();
  const wrapped = withIdempotency((request, ...rest) => {
    runs.push(operationOf(request));
    return handler(request, operationOf(request), ...rest);
  }, { store, scope, onEvent: (event) => events.push(event), ...options });
  const server = serve(wrapped);
  const post = ({ path = "/orders", ...rest } = {}) =>
    fetch(server.url + path, createRequestInit(rest));
  return { ...server, store, runs, events, wrapped, post };
}

export async function assertProblem(pendingResponse, status, code) {
  const response = await pendingResponse;
  const text = await response.text();
  assert.equal(response.status, status, text);
  assert.equal(response.headers.get("content-type"), "application/problem+json");
  assert.equal(JSON.parse(text).code, code);
  return response;
}

/** Asserts that the response is, or is not, a replay, and returns its text. */
export async function readText(pendingResponse, { replayed = false } = {}) {
  const response = await pendingResponse;
  const text = await response.text();
  assert.ok(response.ok, `${response.status} ${text}`);
  assert.equal(response.headers.get("idempotent-replayed"), replayed ? "true" : null);
  return text;
}

export const REPLAYED = { replayed: true };

/** Polls until `probe` returns a truthy value, and returns that. */
export async function waitUntil(probe, timeoutMs = 20_000) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(15)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`Timed out after ${timeoutMs} ms waiting for: ${probe}`);
}

/** Retries as a client should, through 409 and 503. */
export function retryUntilFinal(send) {
  return waitUntil(async () => {
    const response = await send();
    if (response.status !== 409 && response.status !== 503) return response;
    await response.body?.cancel();
  });
}

/** The promises that `store[method]` returns from now on, in a list that grows. */
export function watchCalls(store, method) {
  const original = store[method].bind(store);
  const calls = [];
  store[method] = (...args) => {
    calls.push(original(...args));
    return calls.at(-1);
  };
  return calls;
}

/** `store` as another process sees it, with some of its methods replaced. */
export function interceptStore(store, methods) {
  const names = ["renew", "complete", "release", "inspect", "forget", "purge"];
  return {
    ...Object.fromEntries(names.map((name) => [name, store[name].bind(store)])),
    // A clone has no symbol keys, so `store` does not track the request as one of this process.
    reserve: (claim) => store.reserve(structuredClone(claim)),
    ...methods,
  };
}
