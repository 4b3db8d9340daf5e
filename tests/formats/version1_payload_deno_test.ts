// To match a record of format version 1, the payload must be exactly the bytes that release 0.1 hashed.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";
import * as fc from "fast-check";
import { encodeVersion1Payload } from "../../formats/legacy/version1_payload.ts";
import { mutateText } from "../fuzz/mutate.ts";
import { createRandom, jsonTree, pickItem, serializeTree } from "../support/json.ts";
import { concatPayload, FORM_TYPE, toBytes } from "../support/payload.ts";
import { loadRelease } from "../support/release.ts";

const { framePayload: encodeAsRelease01 } = await (await loadRelease()).load(
  "middleware/http/_payload.ts",
);

async function assertMatchesRelease01(query, type, body) {
  assert.equal(
    concatPayload(await encodeVersion1Payload(query, type, body)).toString("latin1"),
    Buffer.from(encodeAsRelease01(query, type, body)).toString("latin1"),
  );
}

const TYPES = [
  "application/json",
  "Application/Problem+JSON ; v=2; Charset=Latin1",
  'multipart/form-data; boundary="b"; a=1',
  "multipart/mixed;boundary=b",
  `${FORM_TYPE}; charset=UTF-8`,
  "text/plain",
];
const TYPE_TOKENS = [";", "=", '"', "\\", " ", "; boundary=b", "; charset=utf8", "json"];
const BODY_TOKENS = [...'{}[]:,"\\0-.eE+ \n', "\\u", "\\ud83d", "null", "\r\n", "--b", "\ufeff"];
const MULTIPART = "before\r\n--b\r\nname: a\r\n\r\none\r\n--b\r\n\r\ntwo\r\n--b--\r\nafter";

function createBodyText(type, tree, random) {
  if (type.startsWith("multipart")) return MULTIPART.slice(random(2) * "before\r\n".length);
  return type.startsWith(FORM_TYPE) ? "b=x+y&a=1" : serializeTree(tree, random);
}

test("property: any request has the same payload as in 0.1", async () => {
  await fc.assert(
    fc.asyncProperty(jsonTree, fc.nat(), async (tree, seed) => {
      const random = createRandom(seed);
      const query = pickItem(["", "?b=2&a=%31", "?é"], random);
      const type = pickItem(TYPES, random);
      const text = createBodyText(type, tree, random);
      const body = toBytes(random(2) ? text : mutateText(text, BODY_TOKENS, random));
      if (random(8) === 0) body[random(body.length)] = 0xff;
      await assertMatchesRelease01(
        query,
        random(4) ? type : mutateText(type, TYPE_TOKENS, random),
        body,
      );
    }),
    { seed: 8, numRuns: 6000 },
  );
});

test("property: objects of any size are sorted as in 0.1, including duplicate names", async () => {
  const name = fc.string({ unit: fc.constantFrom(...'ab "\\!#é😀'), maxLength: 4 });
  const names = fc.array(name, { maxLength: 400, size: "max" });
  await fc.assert(
    fc.asyncProperty(names, fc.constantFrom(0, 1, 900), async (list, prefixLength) => {
      const prefix = "p".repeat(prefixLength);
      const members = list.map((name, index) => `${JSON.stringify(prefix + name)}:${index}`);
      const inner = `{${members.slice(0, 30)}}`;
      const body = toBytes(`{"z":${inner},${members},"y":${inner}}`);
      await assertMatchesRelease01("", "application/json", body);
    }),
    { seed: 9, numRuns: 150 },
  );
});

test("a chunk boundary at any byte of a document does not change the payload", async () => {
  const document = '{"b \\u00e9":[-10.0250e+012,"x \\ud83d\\ude00\\n",true,{},[]],"a":0}';
  // This is `CHUNK_BYTES` in formats/payload/cursor.ts.
  const chunkBytes = 16 * 1024;
  for (let offset = 0; offset <= document.length; offset++) {
    await assertMatchesRelease01(
      "",
      "application/json",
      toBytes(" ".repeat(chunkBytes - offset) + document),
    );
  }
});

async function assertMatchesWithEveryType(documents) {
  for (const document of documents) {
    for (const type of [null, ...TYPES]) await assertMatchesRelease01("", type, toBytes(document));
  }
}

test("an empty body and a byte order mark are encoded as in 0.1", async () => {
  await assertMatchesWithEveryType(["", "\ufeff", "\ufeff1"]);
});

test("extreme exponents are encoded as in 0.1", async () => {
  await assertMatchesWithEveryType(["1e1000000000000000", "1e1000000000000001", "-0e5"]);
});

test("the depth limit is the same as in 0.1", async () => {
  for (const depth of [64, 65, 66]) {
    await assertMatchesWithEveryType([
      "[".repeat(depth) + "]".repeat(depth),
      `${'{"a":'.repeat(depth)}0${"}".repeat(depth)}`,
    ]);
  }
});
