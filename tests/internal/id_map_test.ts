import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { IdMap } from "../../internal/id_map.ts";

test("it behaves as a Map does, with colliding ids and while it grows", () => {
  // Ids with the same ten characters at the start always share a bucket.
  const id = fc.noBias(fc.tuple(fc.nat(600), fc.nat(2))).map(([a, b]) =>
    `${a}`.padEnd(10, "f") + b
  );
  const command = fc.tuple(fc.constantFrom("set", "set", "set", "delete"), id, fc.nat());
  const commands = fc.array(command, { minLength: 1500, maxLength: 1500 });
  const property = fc.property(commands, (commands) => {
    const actual = new IdMap();
    const expected = new Map();
    for (const [method, id, value] of commands) {
      actual[method](id, value);
      expected[method](id, value);
    }
    assert.ok(expected.size > 256);
    for (const [, id] of commands) assert.equal(actual.get(id), expected.get(id));
  });
  fc.assert(property, { seed: 21, numRuns: 20 });
});
