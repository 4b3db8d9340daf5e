import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { ExpiryQueue } from "../../internal/expiry_queue.ts";

const INSERTION = fc.record({
  elapsed: fc.nat(5),
  delay: fc.constantFrom(1, 7, 30),
  isRemoved: fc.boolean(),
});

test("property: the queue yields the nodes that were not removed, in expiry order", async () => {
  const property = fc.property(fc.array(INSERTION, { size: "medium" }), (insertions) => {
    const queue = new ExpiryQueue();
    const expected = [];
    let now = 0;
    for (const { elapsed, delay, isRemoved } of insertions) {
      now += elapsed;
      const node = queue.add(now, delay, null);
      if (isRemoved) node.remove();
      else expected.push(now + delay);
    }

    const actual = [];
    for (let node = queue.peek(); node; node = queue.peek()) {
      actual.push(node.expiresAt);
      node.remove();
    }
    assert.deepEqual(actual, expected.sort((a, b) => a - b));
  });
  await fc.assert(property, { seed: 5 });
});
