// The fuzz targets for payloads: JSON, forms and multipart bodies.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { jsonTree, pickItem, serializeTree } from "../support/json.ts";
import { canonicalizeJson, encodePayloadText, FORM_TYPE } from "../support/payload.ts";
import { mutateText } from "./mutate.ts";

const TREES = await fc.sample(jsonTree, { seed: 6, numRuns: 2000 });

/** The oracle for JSON. It represents each number by its exact digits and exponent. */
function parseJsonExactly(text) {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  return JSON.parse(text.replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g, (token) => {
    // The result has no backslash escapes, which V8's `JSON.parse` can misread in a member's name.
    if (token[0] === '"') return `"string ${escape(JSON.parse(token))}"`;
    const [mantissa, power = "0"] = token.toLowerCase().split("e");
    let digits = BigInt(mantissa.replace(/[-.]/g, ""));
    let exponent = BigInt(power) - BigInt(mantissa.split(".")[1]?.length ?? 0);
    for (; digits && digits % 10n === 0n; exponent++) digits /= 10n;
    return `"number ${token[0] === "-"} ${digits} ${digits && exponent}"`;
  }));
}

/** The oracle for forms. It returns `undefined` for a form that must be compared as bytes. */
function canonicalizeFormSlowly(text) {
  const pairs = text.split("&").filter(Boolean).map((pair) =>
    /^([^=]*)=?(.*)$/s.exec(pair).slice(1)
  );
  if (pairs.some(([name]) => /[{"<]/.test(name))) return undefined;
  let fields;
  try {
    fields = pairs.map((pair) => pair.map((part) => decodeURIComponent(part.replaceAll("+", " "))));
  } catch {
    return undefined;
  }
  const encodedFields = fields.map(([name, value]) => [
    Buffer.from(`${name.replace(/[%&=]/g, encodeURIComponent)}=`),
    Buffer.from(`${value.replace(/[%&]/g, encodeURIComponent)}&`),
  ]);
  if (!fields.some(([name]) => name.includes("[]"))) encodedFields.sort(([a], [b]) => a.compare(b));
  return Buffer.concat(encodedFields.flat()).toString("latin1");
}

export const PAYLOAD_TARGETS = {
  json(random) {
    const tokens = [...'{}[]:,"\\09-.e ', "\\u", "null"];
    const text = mutateText(serializeTree(pickItem(TREES, random), random), tokens, random)
      .toWellFormed();
    const canonical = canonicalizeJson(text);
    const value = parseJsonExactly(text);
    const mayExceedLimits = text.replace(/[^[{]/g, "").length > 64 ||
      /e[+-]?\d{16}|^\ufeff/i.test(text);
    if (!mayExceedLimits) assert.equal(canonical === undefined, value === undefined, text);
    if (canonical === undefined) return false;
    // If the canonical form preserves the value, two different values can never match.
    assert.deepEqual(parseJsonExactly(canonical), value, text);
    assert.equal(canonicalizeJson(canonical), canonical, text);
    return true;
  },

  form(random) {
    const tokens = [..."&=%+[]{é", "[]", "%5B", "%5d", "%C3", "%A9", "%26", "%3D", "%25", "&a=2"];
    const text = mutateText("b=x+y&a=1&c%5Bk%5D=caf%C3%A9&a=0&d", tokens, random);
    const payload = encodePayloadText("", FORM_TYPE, text);
    const fields = canonicalizeFormSlowly(text);
    const [encoding, body] = fields === undefined
      ? ["bytes", Buffer.from(text).toString("latin1")]
      : ["fields", fields];
    assert.equal(payload, `["","${FORM_TYPE}","${encoding}"]\n${body}`);
    return fields !== undefined;
  },

  multipart(random) {
    // U+0100 is a placeholder for the boundary. Bodies may match only if their segments are equal.
    const form =
      "--\u0100\r\nname: a\r\n\r\none\r\n--\u0100\r\nname: b\r\n\r\ntwo\r\n--\u0100--\r\n";
    const template = mutateText(
      form,
      ["\r\n", "\n", "--", "\u0100", "\r\n--\u0100", "\xff"],
      random,
    );
    const other = random(2)
      ? template
      : mutateText(template, ["\r\n", "--", "\u0100", "\xfe"], random);
    const parameters = random(4) ? "" : mutateText('; a="b"', [";", "=", '"', "\\", " "], random);
    const encode = (text, boundary) =>
      encodePayloadText(
        "",
        `multipart/form-data; boundary=${boundary};${parameters}`,
        Buffer.from(text.replaceAll("\u0100", boundary), "latin1"),
      );
    const isMatch = encode(template, "first-boundary") === encode(other, "2nd.boundary");
    const splitSegments = (text, boundary) =>
      `\r\n${text}`.split("\r\n--\u0100").map((segment) => segment.replaceAll("\u0100", boundary));
    if (isMatch) {
      assert.deepEqual(
        splitSegments(template, "first-boundary"),
        splitSegments(other, "2nd.boundary"),
        JSON.stringify(template),
      );
    }
    return isMatch;
  },
};
