// Invalid options and requests, and the problem responses that report them.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { withIdempotency } from "../../mod.ts";
import { createRequest, openRequestSocket } from "../middleware/client.ts";
import { createGate, createOptions } from "../middleware/fixtures.ts";
import { assertProblem, readText, REPLAYED, startTestServer } from "../support/http.ts";
import { JSON_TYPE, toBytes, withContentType } from "../support/payload.ts";

const echoText = async (request) => new Response(await request.text());

const INVALID_OPTIONS = {
  store: [undefined, {}, "redis://localhost", Promise.resolve()],
  scope: [undefined, "user"],
  required: ["no"],
  methods: ["POST", [], [""], [1]],
  key: ["X-Key"],
  fingerprint: [null],
  retentionMs: [0, -1, 1.5, NaN, Infinity, "24h"],
  leaseMs: [30, null],
  maxRunMs: [0],
  waitMs: [-1],
  storeTimeoutMs: [0],
  maxRequestBytes: [-1, 2 ** 31],
  maxResponseBytes: ["4mb"],
  retryable: [[429]],
  onDuplicate: ["reject"],
  onAbandoned: [true],
  formatProblem: [{}],
  onEvent: [console],
  sha256: ["node"],
  ttl: [1000],
};

for (const [name, values] of Object.entries(INVALID_OPTIONS)) {
  test(`an invalid "${name}" option throws an error that names it`, () => {
    for (const value of values) {
      assert.throws(
        () => withIdempotency(() => {}, createOptions({ [name]: value })),
        { name: /^(Type|Range)Error$/, message: new RegExp(`"${name}"`) },
      );
    }
  });
}

test("a handler that is not a function throws", () => {
  assert.throws(() => withIdempotency({ fetch() {} }, {}), /"handler"/);
});

test("missing options throw an error that names the store", () => {
  assert.throws(() => withIdempotency(() => {}), /"store"/);
});

/** Resolves with the problem for a request without a key header, and asserts that no handler ran. */
async function getKeyProblem(options) {
  using app = startTestServer(undefined, options);
  const problem = await (await app.post({ key: null })).json();
  assert.equal(app.runs.length, 0);
  return problem;
}

test("a rejection has all the members of an RFC 9457 problem", async () => {
  const problem = await getKeyProblem();
  assert.deepEqual(Object.keys(problem), ["type", "title", "status", "detail", "code"]);
  assert.equal(problem.status, 400);
});

test("a problem's type contains its code and no version", async () => {
  assert.equal((await getKeyProblem()).type, "https://jsr.io/@oncekey/idempotency#key_missing");
});

test("the problem for a missing key names the header", async () => {
  assert.match((await getKeyProblem()).detail, /Send an Idempotency-Key header/);
});

test("the problem for a missing custom key does not name the header", async () => {
  const { code, detail } = await getKeyProblem({ key: () => undefined });
  assert.equal(code, "key_missing");
  assert.doesNotMatch(detail, /header/);
});

test("the problem for an invalid custom key does not describe the header's syntax", async () => {
  const { code, detail } = await getKeyProblem({ key: () => "k".repeat(256) });
  assert.equal(code, "key_invalid");
  assert.equal(detail, "The key must be a string of 1 to 255 characters.");
});

test("formatProblem replaces a rejection's body, and Retry-After is kept", async () => {
  const gate = createGate();
  const formatProblem = ({ code, status }) => Response.json({ error: { code } }, { status });
  using app = startTestServer(gate.wait, { formatProblem });
  const first = app.post();
  await gate.reached;
  const rejection = await app.post();
  assert.deepEqual(await rejection.json(), { error: { code: "in_progress" } });
  assert.equal(rejection.headers.get("retry-after"), "1");
  gate.open(new Response());
  await readText(first);
});

const MALFORMED_BODIES = {
  "invalid JSON": [JSON_TYPE, "{oops"],
  "JSON beyond the depth limit": [JSON_TYPE, "[".repeat(100_000) + "]".repeat(100_000)],
  "a truncated multipart body": ["multipart/form-data; boundary=x", "--x"],
};

for (const [name, [type, body]] of Object.entries(MALFORMED_BODIES)) {
  test(`${name} reaches the handler and is compared as bytes`, async () => {
    using app = startTestServer(echoText);
    assert.equal(await readText(app.post(withContentType(type, body))), body);
    await readText(app.post(withContentType(type, body)), REPLAYED);
    await assertProblem(app.post(withContentType(type, `${body} `)), 422, "payload_mismatch");
  });
}

const OVERSIZED_CHUNK = `b\r\n${"x".repeat(11)}\r\n`;
const UNFINISHED_UPLOADS = {
  "Content-Length": ["Content-Length: 1000", "x", / 413 /],
  "chunked encoding": ["Transfer-Encoding: chunked", OVERSIZED_CHUNK, / 413 /],
  "both headers": [
    "Content-Length: 5\r\nTransfer-Encoding: chunked",
    OVERSIZED_CHUNK,
    / 4(13|00) /,
  ],
};

for (const [name, [headers, bodyStart, expectedStatus]] of Object.entries(UNFINISHED_UPLOADS)) {
  test(`a body over maxRequestBytes with ${name} is rejected before it ends`, async () => {
    using app = startTestServer(echoText, { maxRequestBytes: 10 });
    const socket = openRequestSocket(app, `X-User: ada\r\n${headers}\r\n\r\n${bodyStart}`);
    const [data] = await once(socket, "data");
    socket.destroy();
    assert.match(String(data).split("\r\n")[0], expectedStatus);
    assert.equal(app.runs.length, 0);
  });
}

test("a body over maxRequestBytes gets 413 although its Content-Length is smaller", async () => {
  using app = startTestServer(echoText, { maxRequestBytes: 10 });
  const request = createRequest({ body: "x".repeat(11), headers: { "content-length": "1" } });
  await assertProblem(app.wrapped(request), 413, "request_too_large");
  assert.equal(app.runs.length, 0);
});

test("a body of exactly maxRequestBytes is accepted, chunked or not", async () => {
  using app = startTestServer(echoText, { maxRequestBytes: 10 });
  const body = ReadableStream.from([toBytes("12345"), toBytes("67890")]);
  assert.equal(await readText(app.post(withContentType("text/plain", body))), "1234567890");
  await readText(app.post(withContentType("text/plain", "1234567890")), REPLAYED);
});
