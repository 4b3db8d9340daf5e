// What comes back for each kind of value, from a step in every attempt and from a duplicate of `once`.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { Readable } from "node:stream";
import { describe, test } from "node:test";
import { types } from "pg";
import { decodeValue, encodeValue } from "../../formats/value.ts";
import { createJob } from "../protocol/fixtures.ts";

class Decimal {
  #digits;
  constructor(digits) {
    this.#digits = digits;
  }
  toJSON() {
    return this.#digits;
  }
}

class Account {
  id = 7;
  close = () => {};
  describe() {}
}

const parseInterval = types.getTypeParser(types.builtins.INTERVAL);

const CONVERSIONS = {
  "a Buffer": [Buffer.from("cafe", "hex"), Buffer.from("cafe", "hex")],
  "an empty Buffer": [[Buffer.alloc(0)], [Buffer.alloc(0)]],
  "a Uint8Array": [Uint8Array.of(1), Uint8Array.of(1)],
  "a row with a pg interval": [[{ wait: parseInterval("3 days") }], [{ wait: { days: 3 } }]],
  "an empty pg interval": [parseInterval("00:00:00"), {}],
  "a price with a decimal": [{ amount: new Decimal("19.5") }, { amount: "19.5" }],
  "decimals in a Map and a Set": [
    new Map([[new Decimal("1"), new Set([new Decimal("2")])]]),
    new Map([["1", new Set(["2"])]]),
  ],
  "an instance with methods": [new Account(), { id: 7 }],
  "an error": [
    Object.assign(new RangeError("far"), { code: 1 }),
    { name: "RangeError", message: "far", code: 1 },
  ],
  "a subclass of Array": [(class extends Array {}).of(1), [1]],
  "a subclass of Date": [new (class extends Date {})(5), new Date(5)],
  "a URL": [new URL("https://shop.example/a"), new URL("https://shop.example/a")],
  "an object with a symbol key": [{ id: 1, [Symbol("meta")]: 2 }, { id: 1 }],
};

for (const [description, [value, expected]] of Object.entries(CONVERSIONS)) {
  describe(description, () => {
    test("comes back from a step", async () => {
      assert.deepEqual(await createJob(({ step }) => step("a", () => value))(), expected);
    });

    test("comes back from a duplicate of once", async () => {
      const call = createJob(() => value);
      assert.equal(await call(), value);
      assert.deepEqual(await call(), expected);
    });
  });
}

test("an instance keeps a cycle, and toJSON keeps a shared reference", () => {
  const account = new Account();
  const price = { toJSON: () => ({ cents: 5 }) };
  const decoded = decodeValue(encodeValue(Object.assign(account, { account, a: price, b: price })));
  assert.equal(decoded.account, decoded);
  assert.equal(decoded.a, decoded.b);
});

const NOT_DATA = {
  "a function": () => {},
  "a Response": new Response("paid"),
  "a web stream": new ReadableStream(),
  "a Node stream": Readable.from([]),
  "a promise": Promise.resolve(),
  "a WeakMap": new WeakMap(),
  "an instance with only getters": new (class {
    get cents() {
      return 5;
    }
  })(),
};

for (const [description, member] of Object.entries(NOT_DATA)) {
  test(`${description} is an error that names the member`, () => {
    assert.throws(() => encodeValue({ a: [member] }), /^TypeError: value\.a\[0\] cannot be kept/);
  });
}
