// Which media types, JSON documents and multipart bodies have the same fingerprint.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { changeOneValue, createRandom, jsonTree, serializeTree } from "../support/json.ts";
import {
  assertPayloadMismatch,
  assertSamePayload,
  canonicalizeJson,
  encodePayloadText,
  JSON_TYPE,
  withContentType,
} from "../support/payload.ts";

const DOCUMENT = '{"a":1.50,"b":["é",100]}';

test("a different query is a mismatch", async () => {
  await assertPayloadMismatch({ path: "/?a=1" }, { path: "/?a=2" });
});

for (
  const [type, otherType] of [
    [JSON_TYPE, "application/merge-patch+json"],
    ["application/json; v=1", "application/json; v=2"],
    ["text/plain", "text/plain; charset=utf-16"],
  ]
) {
  test(`the media type ${otherType} does not match ${type}`, async () => {
    await assertPayloadMismatch(withContentType(type, "{}"), withContentType(otherType, "{}"));
  });
}

for (
  const [type, otherType] of [
    [JSON_TYPE, 'Application/JSON ; Charset="UTF-8";'],
    [JSON_TYPE, "application/json; charset=iso-8859-1"],
    ["text/plain", "text/plain;charset=UTF-8"],
  ]
) {
  test(`the media type ${otherType} matches ${type}`, async () => {
    await assertSamePayload(withContentType(type, DOCUMENT), withContentType(otherType, DOCUMENT));
  });
}

test("another serialization of the same JSON value matches", async () => {
  const body = '\ufeff{\r\n  "b": [ "\\u00E9", 1e2 ],\r\n  "a": 1.5\r\n}\r\n';
  await assertSamePayload({ body: DOCUMENT }, { body });
});

test("a JSON value of another type is a mismatch", async () => {
  await assertPayloadMismatch({ body: '{"a":1}' }, { body: '{"a":"1"}' });
});

test("a JSON array in another order is a mismatch", async () => {
  await assertPayloadMismatch({ body: "[1,2]" }, { body: "[2,1]" });
});

test("different values that JavaScript would conflate are a mismatch", async () => {
  const pairs = [
    ["9007199254740993", "9007199254740992"],
    ["0.1", "0.10000000000000000001"],
    ["1e400", "1e401"],
    ["1e9007199254740993", "1e9007199254740992"],
    ["0", "-0"],
    ['{"a":1,"a":2}', '{"a":2}'],
    ['{"a":1,"a":2}', '{"a":2,"a":1}'],
    ['"\\ud800"', '"\\ufffd"'],
  ];
  for (const [first, retry] of pairs) await assertPayloadMismatch({ body: first }, { body: retry });
});

for (const type of [JSON_TYPE, "text/plain"]) {
  test(`${type} bodies that differ only in invalid UTF-8 are a mismatch`, async () => {
    await assertPayloadMismatch(
      withContentType(type, Uint8Array.of(34, 0xff, 34)),
      withContentType(type, Uint8Array.of(34, 0xfe, 34)),
    );
  });
}

test("canonical JSON that is longer than its input is not truncated", () => {
  const repeat = (number) => Array(1000).fill(number).join();
  assert.equal(canonicalizeJson("1.5"), "15e-1");
  assert.equal(
    canonicalizeJson(`{"b":[${repeat("1.5")}],"a":10}`),
    `{"a":1e1,"b":[${repeat("15e-1")}]}`,
  );
  assert.equal(canonicalizeJson("[1e20,100000000000000000000]"), "[1e20,1e20]");
});

function encodeTree(tree, random) {
  return encodePayloadText("", JSON_TYPE, serializeTree(tree, random));
}

test("property: all serializations of a JSON value match", async () => {
  await fc.assert(
    fc.property(jsonTree, fc.nat(), (tree, seed) => {
      const random = createRandom(seed);
      assert.equal(encodeTree(tree, random), encodeTree(tree, random));
    }),
    { seed: 2, numRuns: 3000 },
  );
});

test("property: JSON documents that differ in any value never match", async () => {
  await fc.assert(
    fc.property(jsonTree, jsonTree, fc.nat(), (tree, otherTree, seed) => {
      const random = createRandom(seed);
      const payload = encodeTree(tree, random);
      assert.notEqual(payload, encodeTree(changeOneValue(tree, random), random));
      const isEqual = JSON.stringify(tree) === JSON.stringify(otherTree);
      assert.equal(payload === encodeTree(otherTree, random), isEqual);
    }),
    { seed: 3, numRuns: 3000 },
  );
});

function createUpload(content, fileName = "a.bin") {
  const body = new FormData();
  body.set("note", "hello");
  body.set("file", new Blob([Uint8Array.from(content)]), fileName);
  return { body };
}

test("a multipart form with a new boundary matches", async () => {
  await assertSamePayload(createUpload([1, 0xff]), createUpload([1, 0xff]));
});

test("a multipart form with other file content is a mismatch", async () => {
  await assertPayloadMismatch(createUpload([1, 0xff]), createUpload([1, 0xfe]));
});

test("a multipart form with another file name is a mismatch", async () => {
  await assertPayloadMismatch(createUpload([1]), createUpload([1], "b.bin"));
});

test("a multipart form with its parts in another order is a mismatch", async () => {
  function createForm(...names) {
    const body = new FormData();
    for (const name of names) body.set(name, name === "file" ? new Blob(["x"]) : "x");
    return { body };
  }
  await assertPayloadMismatch(createForm("directory", "file"), createForm("file", "directory"));
});

function encodeOnePart(boundary, content) {
  const body = `--${boundary}\r\n\r\n${content}\r\n--${boundary}--\r\n`;
  return encodePayloadText("", `multipart/mixed; boundary="${boundary}"`, body);
}

test("a quoted boundary is removed", () => {
  assert.equal(encodeOnePart("a b", "x"), encodeOnePart("c", "x"));
});

test("content that only resembles a delimiter is not removed", () => {
  assert.notEqual(encodeOnePart("a", "x\r\n--aZ"), encodeOnePart("b", "x\r\n--bZ"));
  assert.notEqual(encodeOnePart("a", "x\n--a\r\n"), encodeOnePart("b", "x\n--b\r\n"));
});
