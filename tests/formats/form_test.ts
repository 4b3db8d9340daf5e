// Queries and URL-encoded forms, which are compared by value.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";
import * as fc from "fast-check";
import { createRandom, pickItem } from "../support/json.ts";
import {
  assertPayloadMismatch,
  assertSamePayload,
  encodePayloadText,
  FORM_TYPE,
  withContentType,
} from "../support/payload.ts";

const asQuery = (text) => ({ path: `/orders?${text}` });
const asForm = (text) => withContentType(FORM_TYPE, text);
const withCharset = (charset, text) => withContentType(`${FORM_TYPE}; charset=${charset}`, text);

/** Asserts that the texts of each pair match, both as queries and as forms. */
async function assertPairsMatch(pairs) {
  for (const [first, retry] of pairs) {
    await assertSamePayload(asQuery(first), asQuery(retry));
    await assertSamePayload(asForm(first), asForm(retry));
  }
}

async function assertPairsMismatch(pairs) {
  for (const [first, retry] of pairs) {
    await assertPayloadMismatch(asQuery(first), asQuery(retry));
    await assertPayloadMismatch(asForm(first), asForm(retry));
  }
}

test("the same fields in another order or with other escapes match", async () => {
  await assertPairsMatch([
    ["a=1&b=2", "b=2&a=1"],
    ["a=1&b=x+y", "b=x%20y&a=1"],
    ["a=1&b=2&a=3", "b=2&a=1&a=3"],
    ["%61=caf%c3%a9", "a=café"],
    ["a=b=c", "a=b%3Dc"],
    ["meta[x]=1&meta[y]=2", "meta%5By%5D=2&meta%5Bx%5D=1"],
    ["a=[]&b=1", "b=1&a=%5B%5D"],
    ['a={"b":1}&c=2', "c=2&a=%7B%22b%22%3A1%7D"],
  ]);
});

test("empty pairs are ignored", async () => {
  await assertPairsMatch([["&a=1&&b=2&", "a=1&b=2"], ["&", ""]]);
});

test("a name without = has an empty value", async () => {
  await assertPairsMatch([["a", "a="]]);
});

test("a field with an empty name or value is not ignored", async () => {
  await assertPairsMismatch([["a=", ""], ["=", ""], ["a&a", "a"]]);
});

test("the order of one name's values is significant", async () => {
  await assertPairsMismatch([["a=1&a=2", "a=2&a=1"], ["a=1&%61=2", "%61=2&a=1"]]);
});

test("an escaped separator differs from an unescaped one", async () => {
  await assertPairsMismatch([
    ["a=1&b=2", "a=1%26b=2"],
    ["a=b=c", "a%3Db=c"],
    ["a=x+y", "a=x%2By"],
    ["a=%26", "a=%2526"],
  ]);
});

test("names and values are not normalized", async () => {
  await assertPairsMismatch([
    ["a=1", "A=1"],
    ["a=1", "%EF%BB%BFa=1"],
    ["a=1", "?a=1"],
    ["a=%C3%A9", "a=e%CC%81"],
  ]);
});

for (const brackets of ["[]", "%5B%5D", "%5b]", "[%5D"]) {
  test(`the order of all fields is significant if a name contains ${brackets}`, async () => {
    const item = `i${brackets}`;
    await assertPairsMismatch([
      [`${item}[x]=1&${item}[y]=2&${item}[x]=3`, `${item}[x]=1&${item}[x]=3&${item}[y]=2`],
      [`a=1&b=2&${item}=3`, `b=2&a=1&${item}=3`],
    ]);
  });

  test(`escapes are still decoded if a name contains ${brackets}`, async () => {
    await assertPairsMatch([[`b=x+y&a${brackets}=1`, "b=x%20y&a%5B%5D=1"]]);
  });
}

test("malformed escapes and invalid UTF-8 are compared as bytes", async () => {
  await assertPairsMismatch([
    ["a=%FF", "a=%FE"],
    ["a=%FF", "a=%ff"],
    ["a=%FF", "a=%EF%BF%BD"],
    ["a=%ED%A0%80", "a=%ed%a0%80"],
    ["a=100%", "a=100%25"],
    ["a=%zz%41", "a=%zzA"],
  ]);
  await assertPairsMatch([["a=100%&b=%FF", "a=100%&b=%FF"]]);
});

test("a partly escaped character is compared as bytes", async () => {
  await assertPayloadMismatch(asForm(Buffer.from("a=\xc3%A9", "latin1")), asForm("a=%C3%A9"));
});

test("JSON or XML with a form's Content-Type is compared as bytes", async () => {
  await assertPairsMismatch([['{"phone":"+1"}', '{"phone":"%201"}']]);
  await assertPayloadMismatch(asForm('["x&a&b&y"]'), asForm('["x&b&a&y"]'));
  await assertPayloadMismatch(asForm("<phone>+1</phone>"), asForm("<phone> 1</phone>"));
});

test("a form in UTF-8 or a single-byte charset is compared by value", async () => {
  await assertSamePayload(withCharset("UTF-8", "a=1&b=2"), asForm("b=2&a=1"));
  await assertSamePayload(
    withCharset("ISO-8859-1", "a=1&b=2"),
    withCharset("iso-8859-1", "b=2&a=1"),
  );
  await assertPayloadMismatch(
    withCharset("iso-8859-1", "a=%E9"),
    withCharset("iso-8859-1", "a=%E8"),
  );
});

test("the same form in another charset is a mismatch", async () => {
  await assertPayloadMismatch(withCharset("iso-8859-1", "a=%C3%A9"), asForm("a=%C3%A9"));
});

test("a form in another multi-byte charset is compared as bytes", async () => {
  await assertPayloadMismatch(withCharset("utf-16le", "a=%41"), withCharset("utf-16le", "a=A"));
});

test("a field in the query differs from the same field in the body", async () => {
  await assertPayloadMismatch({ ...asQuery("a=1"), ...asForm("b=2") }, {
    ...asQuery("b=2"),
    ...asForm("a=1"),
  });
});

test("text/plain is not parsed as a form", async () => {
  await assertPayloadMismatch(
    withContentType("text/plain", "a=1&b=2"),
    withContentType("text/plain", "b=2&a=1"),
  );
});

test("text that is compared as bytes does not match an identical canonical form", async () => {
  await assertPayloadMismatch(asQuery("?%7Ba=1"), asQuery("{a=1&"));
  await assertPayloadMismatch(asForm("%7Ba=1"), asForm("{a=1&"));
});

test("the stored format of a canonical query and form is unchanged", () => {
  assert.equal(
    encodePayloadText("?b=%7E&a", FORM_TYPE, "z=1&k%3D=a%26b=%25&z=0&k=x+y"),
    `[["a=&b=~&"],"${FORM_TYPE}","fields"]\nk%3D=a%26b=%25&k=x y&z=1&z=0&`,
  );
});

test("the stored format of a malformed query and form is unchanged", () => {
  assert.equal(encodePayloadText("?a=%", FORM_TYPE, "b=%"), `["?a=%","${FORM_TYPE}","bytes"]\nb=%`);
});

const text = fc.oneof(
  fc.constantFrom("", "a", "b", "ab", "a b", "a+b", "=", "&", "%", "%26", "[", "]", "{", "é", "😀"),
  fc.string({ unit: "binary", maxLength: 3 }),
);
const name = fc.oneof({ arbitrary: text, weight: 60 }, {
  arbitrary: fc.constant("a[]"),
  weight: 1,
});
const fields = fc.array(fc.tuple(name, text), { maxLength: 40, size: "max" });

const hasArrayName = (pairs) => pairs.some(([name]) => name.includes("[]"));

/** The oracle: equal values give equal strings. `toSorted` is stable. */
function toComparable(pairs) {
  const byName = ([a], [b]) => Number(a > b) - Number(a < b);
  return JSON.stringify(hasArrayName(pairs) ? pairs : pairs.toSorted(byName));
}

function serializeFields(pairs, random) {
  const escape = (character) => Buffer.from(character).toString("hex").replace(/../g, "%$&");
  const encoders = [
    escape,
    (character) => escape(character).toUpperCase(),
    (character) => character === " " ? "+" : encodeURIComponent(character),
    (character) => /[\0-&+<={]/.test(character) ? escape(character) : character,
  ];
  const encode = (text) =>
    [...text].map((character) => pickItem(encoders, random)(character)).join("");
  return pairs.map(([name, value]) => {
    const equals = name && !value && random(2) ? "" : "=";
    return encode(name) + equals + encode(value);
  }).join(random(4) ? "&" : "&&");
}

function encodeAsQueryAndForm(serialized) {
  const { search } = new URL(`http://host/?${serialized}`);
  return [encodePayloadText(search, null, ""), encodePayloadText("", FORM_TYPE, serialized)];
}

test("property: two queries or forms match exactly when their values are equal", async () => {
  const seenResults = new Set();
  await fc.assert(
    fc.property(fields, text, fc.nat(), (pairs, other, seed) => {
      const random = createRandom(seed);
      const edited = pairs.map((pair) => [...pair]);
      for (let editCount = pairs.length && random(3); editCount > 0; editCount--) {
        const [moved] = edited.splice(random(pairs.length), 1);
        if (random(4) === 0) moved[random(2)] = other;
        edited.splice(random(pairs.length), 0, moved);
      }
      const isEqual = toComparable(pairs) === toComparable(edited);
      const [query, form] = encodeAsQueryAndForm(serializeFields(pairs, random));
      const [editedQuery, editedForm] = encodeAsQueryAndForm(serializeFields(edited, random));
      assert.equal(query === editedQuery, isEqual);
      assert.equal(form === editedForm, isEqual);
      seenResults.add(isEqual);
    }),
    { seed: 4, numRuns: 1500 },
  );
  assert.equal(seenResults.size, 2);
});

test("property: a form that a framework has parsed and serialized again matches", async () => {
  await fc.assert(
    fc.property(fields.filter((pairs) => !hasArrayName(pairs)), fc.nat(), (pairs, seed) => {
      const sent = serializeFields(pairs, createRandom(seed));
      const parsed = Map.groupBy(new URLSearchParams(`&${sent}`), ([name]) => name);
      const rewritten = String(new URLSearchParams([...parsed.values()].flat()));
      assert.equal(
        encodePayloadText("", FORM_TYPE, rewritten),
        encodePayloadText("", FORM_TYPE, sent),
      );
    }),
    { seed: 5, numRuns: 500 },
  );
});
