// The request lifecycle of `withIdempotency`, and the options that change it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { idOf, operationOf, withIdempotency } from "../../mod.ts";
import { assertReplayed, assertStatus, createRequest } from "../middleware/client.ts";
import { createGate, createOptions } from "../middleware/fixtures.ts";
import {
  assertProblem,
  readText,
  scope,
  sleep,
  startTestServer,
  waitUntil,
} from "../support/http.ts";

test("a retry gets the first response without running the handler", async () => {
  using app = startTestServer();
  await assertReplayed(app);
  assert.equal(app.runs.length, 1);
});

test("the same body with a new key runs the handler again", async () => {
  using app = startTestServer();
  assert.notEqual(await readText(app.post()), await readText(app.post({ key: "other" })));
  assert.equal(app.runs.length, 2);
});

test("a duplicate of a running request gets 409 with Retry-After", async () => {
  const gate = createGate();
  using app = startTestServer(gate.wait);
  const first = app.post();
  await gate.reached;
  const duplicate = await assertProblem(app.post(), 409, "in_progress");
  assert.equal(duplicate.headers.get("retry-after"), "1");
  gate.open(new Response("done"));
  assert.equal(await readText(first), "done");
});

test("an async scope can respond to a request that has no key", async () => {
  using app = startTestServer(undefined, {
    required: false,
    scope: () => sleep(1, new Response("no", { status: 403 })),
  });
  await assertStatus(app.post({ key: null }), 403);
  assert.equal(app.runs.length, 0);
});

test("a request with a key and a missing or empty scope gets 401", async () => {
  using app = startTestServer(undefined, { required: false });
  await assertProblem(app.post({ user: null }), 401, "scope_missing");
  await assertProblem(app.post({ user: "" }), 401, "scope_missing");
  assert.equal(app.runs.length, 0);
});

test("a request without an optional key needs no scope", async () => {
  using app = startTestServer(undefined, { required: false });
  await readText(app.post({ user: null, key: null }));
  assert.deepEqual(app.runs, [undefined]);
});

test("scope is called once for each request with a protected method, and for no other", async () => {
  const methods = [];
  using app = startTestServer(undefined, {
    required: false,
    scope(request) {
      methods.push(request.method);
      return scope(request);
    },
  });
  for (const options of [{}, { key: null }, { method: "PUT" }]) await readText(app.post(options));
  assert.deepEqual(methods, ["POST", "POST"]);
  assert.deepEqual(app.runs.map((operation) => operation?.key), ["k", undefined, undefined]);
});

test("a scope that is not a string throws, instead of merging all callers", async () => {
  for (const value of [{ id: 1 }, 7, true]) {
    using app = startTestServer(undefined, { scope: () => value });
    await assert.rejects(app.wrapped(createRequest()), /"scope" must return a string/);
    assert.equal(app.runs.length, 0);
  }
});

test("a scope that reads the body causes an error that names it", async () => {
  using app = startTestServer(undefined, { scope: (request) => request.text() });
  assert.match(await (await app.post()).text(), /body has been read, by "scope"/);
  assert.equal(app.runs.length, 0);
});

test("methods replaces the list of protected methods", async () => {
  using app = startTestServer(undefined, { methods: ["delete", "GET"] });
  for (const method of ["DELETE", "GET"]) await assertReplayed(app, { method, body: null });
  await readText(app.post({ key: null }));
});

/** Sends a duplicate while the first attempt runs, and resolves with both response texts. */
async function sendWaitingDuplicate({ releasesFirstAttempt }) {
  let requestCount = 0;
  // `labels` is called for each request, just before its key is reserved.
  const labels = () => ({ request: String(++requestCount) });
  using app = startTestServer(async (_request, { attempt, release }) => {
    await waitUntil(() => requestCount === 2);
    // The duplicate needs a few event loop turns to find that the key is reserved.
    await sleep(50);
    if (releasesFirstAttempt && attempt === 1) release();
    return new Response(`attempt ${attempt}`);
  }, { waitMs: 20_000, labels });
  const responses = await Promise.all([app.post(), app.post()]);
  return (await Promise.all(responses.map((response) => response.text()))).sort();
}

test("with waitMs, a duplicate waits for the replay", async () => {
  assert.deepEqual(await sendWaitingDuplicate({ releasesFirstAttempt: false }), [
    "attempt 1",
    "attempt 1",
  ]);
});

test("with waitMs, a duplicate acquires a key that is released", async () => {
  assert.deepEqual(await sendWaitingDuplicate({ releasesFirstAttempt: true }), [
    "attempt 1",
    "attempt 2",
  ]);
});

test("a duplicate gets 409 after waitMs", async () => {
  const gate = createGate();
  using app = startTestServer(gate.wait, { waitMs: 50 });
  const first = app.post();
  await gate.reached;
  await assertProblem(app.post(), 409, "in_progress");
  gate.open(new Response());
  await readText(first);
});

test('with onDuplicate "conflict", a duplicate of a finished request gets 409', async () => {
  using app = startTestServer(undefined, { onDuplicate: "conflict" });
  await readText(app.post());
  await assertProblem(app.post(), 409, "already_completed");
});

test('with onDuplicate "conflict", a different payload still gets 422', async () => {
  using app = startTestServer(undefined, { onDuplicate: "conflict" });
  await readText(app.post());
  await assertProblem(app.post({ body: "1" }), 422, "payload_mismatch");
});

test("a key can be reused after retentionMs", async () => {
  using app = startTestServer(undefined, { retentionMs: 20 });
  await readText(app.post());
  await sleep(60);
  await readText(app.post());
  assert.deepEqual(app.runs.map(({ attempt }) => attempt), [1, 1]);
});

test("a handler that exceeds maxRunMs is aborted, and its outcome remains unknown", async () => {
  const gate = createGate();
  using app = startTestServer(gate.wait, { maxRunMs: 50 });
  await assertProblem(app.post(), 500, "outcome_unknown");
  assert.equal(app.runs[0].signal.reason.code, "timed_out");
  gate.open(new Response("too late"));
  await assertProblem(app.post(), 500, "outcome_unknown");
  assert.equal(app.runs.length, 1);
});

const SECRETS = { key: "secret-key", user: "secret-user", body: '"secret-body"' };
const SECRET_ID = await idOf({
  scope: SECRETS.user,
  method: "post",
  path: "/orders",
  key: SECRETS.key,
});

/** Sends a first request, a retry, a mismatching retry and a request without a key. */
async function collectEvents() {
  using app = startTestServer();
  for (const changes of [{}, {}, { body: "1" }, { key: null }]) {
    await (await app.post({ ...SECRETS, ...changes })).text();
  }
  return app.events;
}

test("each request emits an event with its outcome", async () => {
  const events = await collectEvents();
  const id = SECRET_ID;
  assert.deepEqual(events.map(({ storeMs: _, ...event }) => event), [
    { outcome: "recorded", id, attempt: 1, result: "response", status: 201 },
    { outcome: "replayed", id, attempt: 1, result: "response", status: 201 },
    { outcome: "refused", id, attempt: 1, code: "payload_mismatch", status: 422 },
    { outcome: "refused", attempt: 0, code: "key_missing", status: 400 },
  ]);
  assert.ok(events[0].storeMs > 0);
});

test("events contain no key, scope or body", async () => {
  assert.doesNotMatch(JSON.stringify(await collectEvents()), /secret/);
});

test("the operation has the request's id and key", async () => {
  using app = startTestServer();
  await readText(app.post(SECRETS));
  assert.deepEqual([app.runs[0].id, app.runs[0].key], [SECRET_ID, SECRETS.key]);
});

test("a throw or rejection from onEvent does not affect the request", async () => {
  for (const onEvent of [() => assert.fail("sync"), () => Promise.reject(new Error("async"))]) {
    using app = startTestServer(undefined, { onEvent });
    await assertReplayed(app);
  }
});

test("the handler gets its this and all arguments, for any method", async () => {
  const calls = [];
  const handler = withIdempotency(function (_request, ...rest) {
    calls.push([this, ...rest]);
  }, createOptions({ scope: (_request, user) => user }));
  const receiver = {};
  for (const request of [new Request("http://localhost/"), createRequest()]) {
    assert.equal(await handler.call(receiver, request, "ada", 2), undefined);
  }
  assert.deepEqual(calls, [[receiver, "ada", 2], [receiver, "ada", 2]]);
});

test("the retry of a handler that returned undefined gets 410", async () => {
  const handler = withIdempotency(() => {}, createOptions());
  assert.equal(await handler(createRequest()), undefined);
  await assertProblem(handler(createRequest()), 410, "response_unavailable");
});

test("a handler that is wrapped twice throws and does not run", async () => {
  using app = startTestServer();
  const handler = withIdempotency(app.wrapped, createOptions({ store: app.store }));
  await assert.rejects(handler(createRequest()), {
    name: "TypeError",
    message: /^Idempotency is applied twice/,
  });
  assert.equal(app.runs.length, 0);
});

test("an unprotected request has no operation", () => {
  assert.equal(operationOf(createRequest()), undefined);
});
