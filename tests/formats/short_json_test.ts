// Compares the canonicalizer of short JSON bodies with the general one.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { JsonCanonicalizer } from "../../formats/payload/canonical_json.ts";
import { CHUNK_BYTES } from "../../formats/payload/cursor.ts";
import { canonicalizeShortJson } from "../../formats/payload/short_json.ts";
import { WorkBudget } from "../../formats/payload/work_budget.ts";
import { toText } from "../../internal/bytes.ts";
import { createRandom, jsonTree, serializeTree } from "../support/json.ts";
import { toBytes } from "../support/payload.ts";

const OPTIONS = { seed: 21, numRuns: 3000 };

const ordinaryName = fc.oneof(
  fc.stringMatching(/^[a-c_A-C0-2$ !"\\-]{0,3}$/),
  fc.constantFrom("__proto__", "toJSON", "größe", "名前", "😀", "\uffee", "10", "9"),
);
const ordinaryScalar = fc.oneof(
  fc.constantFrom(
    null,
    true,
    false,
    "Zoë Müller",
    "東京 🎁",
    'a "b"\n',
    "2027-01-08T10:00:00.000Z",
  ),
  fc.uuid(),
  fc.webUrl(),
  fc.integer({ min: -1e14, max: 1e14 }),
  fc.tuple(fc.integer({ min: -1e9, max: 1e9 }), fc.integer({ min: 0, max: 6 }))
    .map(([digits, scale]) => Number(`${digits}e-${scale}`)),
);
const { ordinaryObject } = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 3 }, ordinaryScalar, fc.array(tie("value")), tie("ordinaryObject")),
  ordinaryObject: fc.array(fc.tuple(ordinaryName, tie("value")), { maxLength: 20, size: "xsmall" })
    .map(Object.fromEntries),
}));

/** Returns whether `canonicalizeShortJson` accepted `body`. */
function assertSameOrDeclined(body) {
  const bytes = toBytes(body);
  const actual = canonicalizeShortJson(bytes);
  const budget = new WorkBudget();
  if (actual) {
    assert.deepEqual(actual, budget.run(new JsonCanonicalizer(bytes, budget).canonicalize()));
  }
  return actual !== undefined;
}

/** Runs `check` on values of `arbitrary`, and returns the fraction for which it returned true. */
function measureAcceptance(arbitrary, check) {
  let acceptedCount = 0;
  const property = fc.property(arbitrary, (value) => {
    if (check(value)) acceptedCount++;
  });
  fc.assert(property, OPTIONS);
  return acceptedCount / OPTIONS.numRuns;
}

test("ordinary JSON, compact or indented, is accepted and has the general canonical form", () => {
  const texts = fc.tuple(ordinaryObject, fc.constantFrom(0, 2, "\t"))
    .map(([value, indent]) => JSON.stringify(value, null, indent));
  assert.equal(measureAcceptance(texts, assertSameOrDeclined), 1);
});

test("JSON in any notation is declined or has the general canonical form", () => {
  const texts = fc.tuple(jsonTree, fc.nat())
    .map(([tree, seed]) => serializeTree({ items: [tree] }, createRandom(seed)));
  const acceptance = measureAcceptance(texts, assertSameOrDeclined);
  assert.ok(acceptance > 0.2 && acceptance < 0.9, `acceptance is ${acceptance}`);
});

test("a number of any length has the general canonical form", () => {
  const numbers = fc.stringMatching(/^-?(0|[1-9][009]{0,25})(\.[0059]{1,25})?$/);
  assert.equal(measureAcceptance(numbers, assertSameOrDeclined), 1);
});

test("any sequence of tokens is declined or has the general canonical form", () => {
  const token = fc.constantFrom(
    ...'{}[],:-. \\"0e',
    '"a":',
    '"":',
    '"a"',
    "1",
    "true",
    "nul",
    "{}",
  );
  const texts = fc.tuple(
    fc.constantFrom("[%]", '{"b":1,%}', '{"b":%}', "%"),
    fc.array(token, { maxLength: 4 }),
  )
    .map(([template, tokens]) => template.replace("%", tokens.join("")));
  assert.ok(measureAcceptance(texts, assertSameOrDeclined) > 0.03);
});

test("JSON with one changed byte is declined or has the general canonical form", () => {
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(...toBytes('"\\:,.0e- !a')));
  const objects = fc.tuple(ordinaryObject, ordinaryScalar, ordinaryScalar);
  const bodies = fc.tuple(objects, fc.nat(), byte).map(([[a, b, c], index, byte]) => {
    const bytes = toBytes(JSON.stringify({ a, b, c }));
    return bytes.with(index % bytes.length, byte);
  });
  assert.ok(measureAcceptance(bodies, assertSameOrDeclined) > 0.1);
});

const ACCEPTED_BODIES = {
  "repeated names": '{"b":1,"a":3,"b":0,"a":2,"a":{"a":1,"a":0}}',
  "names that sort around the quote": '{"a#":1,"a b":1,"a":2,"a\\"":3,"a!":4,"":5}',
  "negative zero and trailing zeros": "[-0,-0.0,0.00,1.50,100,100.0,0.000001,-0.050]",
  "invalid UTF-8": Uint8Array.of(0x5b, 0x22, 0xff, 0x22, 0x5d),
  "64 levels": "[".repeat(64) + "1" + "]".repeat(64),
  "the greatest growth at 16 KiB": `[${"1.5,".repeat(4094)}1.5]`.padEnd(16 * 1024),
};

for (const [description, body] of Object.entries(ACCEPTED_BODIES)) {
  test(`a body with ${description} has the general canonical form`, () => {
    assert.ok(assertSameOrDeclined(body));
  });
}

const DECLINED_BODIES = {
  "an exponent": '{"a":1E400}',
  "a Unicode escape": '"\\u0061"',
  "an escaped slash": '"\\/"',
  "a byte order mark": "\ufeff{}",
  "65 levels": "[".repeat(65) + "1" + "]".repeat(65),
  "65 members": `{${'"a":1,'.repeat(64)}"a":1}`,
  "one byte over 16 KiB": "{}".padEnd(16 * 1024 + 1),
  "no bytes": "",
};

for (const [description, body] of Object.entries(DECLINED_BODIES)) {
  test(`a body with ${description} is declined`, () => {
    assert.equal(canonicalizeShortJson(toBytes(body)), undefined);
  });
}

/** Returns the canonical form of `body` from the general canonicalizer, with one character per byte. */
async function canonicalizeToText(body) {
  const budget = new WorkBudget();
  const bytes = await budget.run(new JsonCanonicalizer(toBytes(body), budget).canonicalize());
  return bytes && toText(bytes, "latin1");
}

test("an array has the same canonical form in a long body, wherever a chunk ends in it", async () => {
  const anyNotation = fc.tuple(jsonTree, fc.nat())
    .map(([tree, seed]) => `{"b":1.50,"a":${serializeTree(tree, createRandom(seed))}}`);
  const ordinary = ordinaryObject.map((value) => JSON.stringify(value, null, 1));
  const invalid = fc.constantFrom('{"a":1,}', '{"a":01}', '{"a":1', "{}{}");
  const element = fc.oneof(
    { arbitrary: ordinary, weight: 20 },
    { arbitrary: anyNotation, weight: 5 },
    { arbitrary: invalid, weight: 1 },
  );
  const arrays = fc.array(element, { maxLength: 6 }).map((elements) => `[${elements}]`)
    .filter((array) => toBytes(array).length <= CHUNK_BYTES);
  const property = fc.asyncProperty(arrays, fc.nat(), async (array, offset) => {
    const padding = " ".repeat(2 * CHUNK_BYTES - offset % (toBytes(array).length + 1));
    assert.equal(await canonicalizeToText(padding + array), await canonicalizeToText(array));
  });
  await fc.assert(property, { ...OPTIONS, numRuns: 500 });
});

for (const depth of [62, 63, 64, 65]) {
  test(`objects inside ${depth} arrays have the same canonical form in a long body`, async () => {
    for (const object of ["{}", '{"a":1}', '{"a":{"b":1}}']) {
      const array = "[".repeat(depth) + object + "]".repeat(depth);
      const longBody = array.padEnd(CHUNK_BYTES + 1);
      assert.equal(await canonicalizeToText(longBody), await canonicalizeToText(array));
    }
  });
}
