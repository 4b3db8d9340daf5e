// A body that is rebuilt from its parsed value has the same payload as the original bytes.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { parse as parseForm } from "node:querystring";
import { test } from "node:test";
import * as fc from "fast-check";
import { serializeParsedBody } from "../../../middleware/node/parsed_body.ts";
import { encodePayloadText, FORM_TYPE, JSON_TYPE } from "../../support/payload.ts";

function assertSameEncoding(type, text, parsed) {
  const serialized = serializeParsedBody(parsed, type, Buffer.byteLength(text));
  assert.equal(encodePayloadText("", type, serialized), encodePayloadText("", type, text));
}

test("any JSON has the same payload after it is parsed or read as text", async () => {
  for (const text of await fc.sample(fc.json(), { seed: 14, numRuns: 300 })) {
    assertSameEncoding(JSON_TYPE, text, JSON.parse(text));
    assertSameEncoding(JSON_TYPE, text, text);
  }
});

test("any flat form has the same payload after it is parsed", async () => {
  const field = fc.tuple(fc.constantFrom("a", "b", "1", "é &", "c[d]"), fc.string());
  for (const fields of await fc.sample(fc.array(field), { seed: 14, numRuns: 300 })) {
    const text = String(new URLSearchParams(fields));
    assertSameEncoding(FORM_TYPE, text, parseForm(text));
  }
});

test("different parsed values are serialized as different bodies", () => {
  const lists = {
    [JSON_TYPE]: [null, Infinity, -Infinity, 0, -0, 2n ** 64n, 2n ** 64n + 1n, "0", new Date(0)],
    [FORM_TYPE]: ["1", ["1"], ["1", "2"], [["1", "2"]], { b: "1" }, [{ b: "1" }], "1,2"],
  };
  for (const [type, values] of Object.entries(lists)) {
    const bodies = values.map((a) => String(Buffer.from(serializeParsedBody({ a }, type))));
    assert.equal(new Set(bodies).size, values.length);
  }
});

test("JSON that is nested too deeply for recursion has the same payload after it is parsed", async () => {
  for (const inner of await fc.sample(fc.json(), { seed: 19, numRuns: 20 })) {
    const text = `${'{"a":[0,'.repeat(5000)}${inner}${"]}".repeat(5000)}`;
    assertSameEncoding(JSON_TYPE, text, JSON.parse(text));
  }
});

test("a circular value cannot be serialized", () => {
  const parsed = { items: [] };
  parsed.items.push(parsed);
  assert.equal(serializeParsedBody(parsed, JSON_TYPE), undefined);
});

test("a value that is not plain data cannot be serialized", () => {
  for (const type of [JSON_TYPE, FORM_TYPE]) {
    for (const parsed of [undefined, new Map(), { a: [new Set()] }, { a() {} }]) {
      assert.equal(serializeParsedBody(parsed, type), undefined);
    }
  }
});

test("a multipart body cannot be serialized", () => {
  assert.equal(serializeParsedBody({ a: "1" }, "multipart/form-data; boundary=b"), undefined);
});
