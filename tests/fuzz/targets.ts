// Each target generates an input, and checks one of the project's parsers against a simple, slow oracle.
// It returns whether the input was accepted, so that a run can show that it covered both cases.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { decodeResult, encodeResult } from "../../formats/result.ts";
import { toReplayedHead } from "../../http/headers.ts";
import { parseKey } from "../../http/key.ts";
import { toRecordedBody } from "../../http/response_recorder.ts";
import { pickItem } from "../support/json.ts";
import { mutateText } from "./mutate.ts";
import { fuzzRedisValue } from "./redis_value.ts";

function tryParse(parse) {
  try {
    return parse();
  } catch (error) {
    assert.ok(error instanceof Error);
  }
}

/** The oracle for key headers. It follows the algorithm for strings in RFC 9651. */
function parseKeySlowly(field) {
  const chars = [...field];
  const keys = [];
  const skipWhitespace = () => {
    while (chars[0] === " " || chars[0] === "\t") chars.shift();
  };
  while (true) {
    let key = "";
    if (chars[0] === '"') {
      chars.shift();
      while (chars[0] !== '"') {
        let char = chars.shift();
        if (!(char >= " " && char <= "~")) return "";
        if (char === "\\") {
          char = chars.shift();
          if (char !== '"' && char !== "\\") return "";
        }
        key += char;
      }
      chars.shift();
      // The oracle does not parse parameters, so it has no result for them.
      if (chars[0] === ";") return undefined;
    } else {
      while (chars[0] > " " && chars[0] <= "~" && !'",'.includes(chars[0])) key += chars.shift();
    }
    keys.push(key);
    if (!chars.length) return keys.every((other) => other === key) && key.length <= 255 ? key : "";
    skipWhitespace();
    if (chars.shift() !== ",") return "";
    skipWhitespace();
  }
}

export const TARGETS = {
  key(random) {
    const seed = pickItem(["abc", '"abc"', '"a\\"b\\\\ c"', 'abc, "abc"', "k".repeat(254)], random);
    const field = mutateText(seed, ['"', "\\", ",", " ", "\t", "abc", "é", ";a", "=1"], random);
    const key = parseKey(field);
    assert.equal(
      key,
      field.length > 4096 ? "" : parseKeySlowly(field) ?? key,
      JSON.stringify(field),
    );
    return key !== "";
  },

  async record(random) {
    const text = mutateText('{"id":1}', ["\n", "\0", "\xff", "1h"], random);
    const body = new Uint8Array(Buffer.from(text, "latin1"));
    const head = { status: 201, statusText: "", headers: [["content-type", "a/b"], ["x", "\xe9"]] };
    const value = encodeResult({ kind: "response", head, body: toRecordedBody(head, body) });
    const replay = (text) => {
      const recorded = decodeResult(text);
      if (recorded.kind !== "response") throw new SyntaxError("Not a response");
      return new Response(recorded.body, toReplayedHead(recorded.head, []));
    };

    assert.deepEqual(new Uint8Array(await replay(value).arrayBuffer()), body);
    assert.equal(tryParse(() => replay(value.slice(0, random(value.length)))), undefined, value);
    const corrupted = mutateText(
      value,
      [":", "\n", "[", "]", ",", '"', "1", "-", "null", "base64"],
      random,
    );
    const response = tryParse(() => replay(corrupted));
    if (!response) return false;
    // Corruption that leaves a well-formed record is undetectable. The stored body must then be replayed.
    const bytes = await response.bytes();
    const storedBody = corrupted.slice(corrupted.indexOf("\n") + 1);
    const base64 = tryParse(() => Uint8Array.fromBase64(storedBody).toHex());
    assert.ok(
      new TextDecoder().decode(bytes) === storedBody || bytes.toHex() === base64,
      JSON.stringify(corrupted),
    );
    return true;
  },

  redisValue: fuzzRedisValue,
};
