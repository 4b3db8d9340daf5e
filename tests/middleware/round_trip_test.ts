// Response bodies and the results of `once` are unchanged after a round trip through each real store.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";
import * as fc from "fast-check";
import { encodeUtf8 } from "../../internal/bytes.ts";
import { once } from "../../middleware/once.ts";
import { startScript } from "../support/child.ts";
import { startTestServer } from "../support/http.ts";
import { OTHER_RUNTIME } from "../support/runtime.ts";
import { createNamespace, KINDS } from "../support/stores.ts";
import { VALUES } from "../support/values.ts";

const TEXTS = ["", "\0", "\ufeffbom", "Zoë 😀", "a\r\nb\n", "'; -- \\ $1", `${"a".repeat(5000)}é`];
const BODIES = [
  Uint8Array.from({ length: 256 }, (_, byte) => byte),
  new Uint8Array(4 * 1024 * 1024).map((_, index) => index * 31 % 251),
  ...await fc.sample(fc.uint8Array({ size: "medium" }), { seed: 4, numRuns: 15 }),
  ...TEXTS.map(encodeUtf8),
];

for (const kind of KINDS) {
  test(`${kind}: any bytes reach the handler, the first client and the retry`, async () => {
    await using namespace = createNamespace(kind);
    using app = startTestServer(async (request) => new Response(await request.bytes()), {
      store: await namespace.open(),
    });
    for (const [key, body] of BODIES.entries()) {
      for (const replayed of [null, "true"]) {
        const response = await app.post({ key, body });
        assert.equal(Buffer.compare(await response.bytes(), body), 0, `body ${key}`);
        assert.equal(response.headers.get("idempotent-replayed"), replayed);
      }
    }
  });
}

for (const kind of ["sqlite", "redis", "postgres"]) {
  test(`${kind}: the results of once are replayed unchanged on another runtime`, async () => {
    await using namespace = createNamespace(kind);
    const store = await namespace.open();
    const getValue = once(({ key }) => VALUES[key], { store, name: "values", key: (name) => name });
    for (const [name, value] of Object.entries(VALUES)) assert.equal(await getValue(name), value);

    await using child = startScript(OTHER_RUNTIME, "child_once.ts", namespace);
    assert.equal(await child.exited, 0, child.stderr());
    assert.deepEqual(child.lines, [{ runs: 0, unequal: [] }]);
  });
}
