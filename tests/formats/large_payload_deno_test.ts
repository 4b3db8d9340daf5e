// A large payload is encoded in time slices. These tests count event loop turns and measure no time.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { encodeVersion1Payload } from "../../formats/legacy/version1_payload.ts";
import { encodePayload } from "../../formats/payload/mod.ts";
import { createRequestInit, readText, startTestServer } from "../support/http.ts";
import { concatPayload, FORM_TYPE, JSON_TYPE, toBytes } from "../support/payload.ts";
import { loadRelease } from "../support/release.ts";

const { framePayload: encodeAsRelease01 } = await (await loadRelease()).load(
  "middleware/http/_payload.ts",
);

const MULTIPART_TYPE = "multipart/form-data; boundary=b";
const MIB = 1024 * 1024;

const fill = (unit, size) => unit.repeat(size / unit.length);

/** `count` distinct names in shuffled order, each converted by `format`. */
function listNames(count, format) {
  return Array.from({ length: count }, (_, index) => format((index * 7919 % count).toString(36)));
}

function createObject(size, prefixLength) {
  const prefix = "p".repeat(prefixLength);
  const count = Math.floor(size / (prefixLength + 9));
  return `{${listNames(count, (name) => `"${prefix}${name}":0`)}}`;
}

/** Each function returns a body of about `size` bytes. */
const BODIES = [
  ["many short names", JSON_TYPE, (size) => createObject(size, 0)],
  ["many names with a long shared prefix", JSON_TYPE, (size) => createObject(size, 150)],
  ["a few names with a huge shared prefix", JSON_TYPE, (size) => createObject(size, size / 8)],
  ["one name many times", JSON_TYPE, (size) => `{${listNames(size / 16, (v) => `"name":"${v}"`)}}`],
  ["many small objects", JSON_TYPE, (size) => `[${fill('{"b":0,"a":1},', size)}0]`],
  [
    "objects whose names have a long shared prefix",
    JSON_TYPE,
    (size) => `[${fill(`${createObject(750, 40)},`, size)}0]`,
  ],
  [
    "objects in arrays around a large value",
    JSON_TYPE,
    (size) => `${'[{"b":'.repeat(32)}"${fill("x ", size)}"${',"a":0}]'.repeat(32)}`,
  ],
  [
    "deep nesting around a large value",
    JSON_TYPE,
    (size) => `${'{"b":'.repeat(64)}"${fill("x ", size)}"${',"a":0}'.repeat(64)}`,
  ],
  ["escapes", JSON_TYPE, (size) => `"${fill("\\u00e9\\n\\ud800\\ud83d\\ude00 ", size)}"`],
  ["a long integer", JSON_TYPE, (size) => `1${fill("0", size)}`],
  ["a long fraction", JSON_TYPE, (size) => `0.${fill("010", size)}`],
  ["a long exponent", JSON_TYPE, (size) => `1e-${fill("0", size)}5`],
  ["whitespace", JSON_TYPE, (size) => `[${fill(" ", size)}]`],
  ["truncated JSON", JSON_TYPE, (size) => `[${fill("1.5,", size)}`],
  [
    "many fields",
    FORM_TYPE,
    (size) => listNames(size / 32, (name) => name + fill("=", 28)).join("&"),
  ],
  ["one long field", FORM_TYPE, (size) => `a=${fill("%C3%A9+", size)}`],
  ["empty pairs", FORM_TYPE, (size) => fill("&", size)],
  ["many parts", MULTIPART_TYPE, (size) => `${fill(`--b\r\n\r\n${fill("x", 23)}\r\n`, size)}--b--`],
  ["many lines", MULTIPART_TYPE, (size) => `--b\r\n${fill("\n", size)}\r\n--b--`],
  ["one long line", MULTIPART_TYPE, (size) => `--b\r\n${fill("--b", 2 * size).slice(1)}\r\n--b--`],
];

/** Resolves with the result of `work`, and the number of event loop turns that it took. */
async function countTurns(work) {
  let turnCount = 0;
  let isDone = false;
  const pending = Promise.resolve(work()).finally(() => {
    isDone = true;
  });
  await setImmediate();
  for (; !isDone; turnCount++) await setImmediate();
  return { turnCount, result: await pending };
}

for (const [name, type, createBody] of BODIES) {
  test(`${name}: a small body is encoded synchronously`, () => {
    assert.ok(Array.isArray(encodePayload("?b=1&a=2", type, toBytes(createBody(1024)))));
  });

  test(`${name}: the number of event loop turns is linear in the size`, async () => {
    const half = await countTurns(() => encodePayload("", type, toBytes(createBody(MIB))));
    const full = await countTurns(() => encodePayload("", type, toBytes(createBody(2 * MIB))));
    const message = `${half.turnCount} turns for 1 MiB, ${full.turnCount} for 2 MiB`;
    assert.ok(full.turnCount >= 2, message);
    // Each slice has a fixed cost, so quadratic work would take four times as many turns.
    assert.ok(full.turnCount <= 2.5 * (half.turnCount + 2), message);
  });

  test(`${name}: yielding does not change the payload`, async () => {
    const body = toBytes(createBody(MIB));
    const payload = concatPayload(await encodeVersion1Payload("", type, body));
    assert.ok(payload.equals(encodeAsRelease01("", type, body)));
  });
}

test("a long query is canonicalized over several event loop turns", async () => {
  const fields = listNames(90_000, (name) => `${name}=x+y`);
  const encodeQuery = (list) => encodePayload(`?${list.join("&")}`, null, new Uint8Array());
  const { turnCount, result } = await countTurns(() => encodeQuery(fields));
  assert.ok(turnCount >= 2, `${turnCount} turns`);
  assert.ok(concatPayload(result).equals(concatPayload(await encodeQuery(fields.toReversed()))));
});

async function getBodyEncoding(type, text) {
  const [prefix] = await encodePayload("", type, toBytes(text));
  return JSON.parse(prefix).at(-1);
}

test("a form with more than 100,000 fields is compared as bytes", async () => {
  assert.equal(await getBodyEncoding(FORM_TYPE, "a&".repeat(100_000)), "fields");
  assert.equal(await getBodyEncoding(FORM_TYPE, "a&".repeat(100_001)), "bytes");
});

test("a multipart body with more than 100,000 parts is compared as bytes", async () => {
  const createParts = (count) => `${"--b\r\n\r\n".repeat(count)}--b--`;
  assert.equal((await getBodyEncoding(MULTIPART_TYPE, createParts(100_000))).length, 100_002);
  assert.equal(await getBodyEncoding(MULTIPART_TYPE, createParts(100_001)), "bytes");
});

test("payloads that are encoded concurrently do not affect each other", async () => {
  const bodies = [0, 3, 150].map((prefixLength) => toBytes(createObject(MIB / 2, prefixLength)));
  const payloads = await Promise.all(bodies.map((body) => encodePayload("", JSON_TYPE, body)));
  for (const [index, body] of bodies.entries()) {
    assert.ok(concatPayload(payloads[index]).equals(encodeAsRelease01("", JSON_TYPE, body)));
  }
});

test("other requests complete while a large body is fingerprinted", async () => {
  const bodyRead = Promise.withResolvers();
  // `key` is called once the body has been read, and before it is fingerprinted.
  const key = (request) => {
    bodyRead.resolve();
    return request.headers.get("idempotency-key");
  };
  using app = startTestServer(undefined, { key, sha256: "sync" });
  const hasRunLarge = () => app.runs.some((operation) => operation.key === "large");
  const large = app.wrapped(
    new Request(app.url, createRequestInit({ key: "large", body: createObject(8 * MIB, 150) })),
  );
  await bodyRead.promise;
  let completedCount = 0;
  for (; completedCount < 3 && !hasRunLarge(); completedCount++) {
    // The call is direct, because a round trip on a socket may take any number of turns under load.
    await readText(
      app.wrapped(new Request(app.url, createRequestInit({ key: `k${completedCount}` }))),
    );
  }
  assert.ok(!hasRunLarge(), `the large request ran after ${completedCount} others`);
  await readText(large);
});
