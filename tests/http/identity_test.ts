// How a request's key, id and fingerprint are derived.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import * as fc from "fast-check";
import { parseKey } from "../../http/key.ts";
import { parseTarget } from "../../http/target.ts";
import { idOf } from "../../mod.ts";
import { createRequest } from "../middleware/client.ts";
import {
  assertProblem,
  createRequestInit,
  readText,
  REPLAYED,
  startTestServer,
} from "../support/http.ts";

test("requests that differ in scope, method, path or key have separate records", async () => {
  using app = startTestServer();
  const requests = [
    { user: "ada" },
    { user: "Ada" },
    { user: "a:b", key: "c" },
    { user: "a", key: "b:c" },
    { user: 'a","POST', key: "c" },
    { key: "K" },
    { key: `${"k".repeat(254)}a` },
    { key: `${"k".repeat(254)}b` },
    { method: "PATCH" },
    { path: "/orders/" },
    { path: "/Orders" },
  ];
  const firstTexts = [];
  for (const request of requests) firstTexts.push(await readText(app.post(request)));
  for (const [index, request] of requests.entries()) {
    assert.equal(await readText(app.post(request), REPLAYED), firstTexts[index]);
  }
});

test("a key is the same whether quoted or not, in either header or in both", async () => {
  using app = startTestServer();
  await readText(app.post({ key: "abc" }));
  const retries = [
    { key: '"abc"' },
    { key: null, headers: { "x-idempotency-key": "abc" } },
    { key: null, headers: { "x-idempotency-key": '"abc"' } },
    { key: "abc", headers: { "x-idempotency-key": '"abc"' } },
    { key: "abc, abc" },
    { key: '"abc";a; b=1;c="x,y"' },
  ];
  for (const retry of retries) await readText(app.post(retry), REPLAYED);
  assert.deepEqual(app.runs.map(({ key }) => key), ["abc"]);
});

test("a quoted key is unescaped", async () => {
  using app = startTestServer();
  await readText(app.post({ key: String.raw`"a, \"b\" \\"` }));
  assert.equal(app.runs[0].key, 'a, "b" \\');
});

test("a malformed, empty or overlong key gets 400", async () => {
  using app = startTestServer();
  const malformedKeys = ['"abc', 'a"b', "a b", "a,b", "a,", '"a"b', '"a";', '"\\n"', "é"];
  for (const key of [...malformedKeys, "", '""', "k".repeat(256)]) {
    await assertProblem(app.post({ key }), 400, "key_invalid");
  }
  assert.equal(app.runs.length, 0);
});

test("a request with two different keys gets 400", async () => {
  using app = startTestServer();
  for (const name of ["idempotency-key", "x-idempotency-key"]) {
    await assertProblem(app.post({ key: "a", headers: { [name]: "b" } }), 400, "key_invalid");
  }
  assert.equal(app.runs.length, 0);
});

test("property: any printable ASCII key can be quoted", async () => {
  await fc.assert(
    fc.property(fc.string({ minLength: 1, maxLength: 255, size: "max" }), (key) => {
      assert.equal(parseKey(`"${key.replace(/["\\]/g, "\\$&")}"`), key);
    }),
    { seed: 1, numRuns: 1000 },
  );
});

/** A webhook receiver, whose key is the `id` in the body. */
function startWebhookServer() {
  return startTestServer(async (request) => new Response(await request.text()), {
    async key(_request, body) {
      const { id } = await new Response(body).json();
      return id === "forged" ? new Response("bad signature", { status: 400 }) : id;
    },
    fingerprint: () => "",
  });
}

test("the key option can read the key from the body", async () => {
  using app = startWebhookServer();
  const first = await readText(app.post({ key: null, body: '{"id":"évt 1","try":1}' }));
  assert.equal(await readText(app.post({ body: '{"id":"évt 1","try":2}' }), REPLAYED), first);
  assert.equal(app.runs.length, 1);
});

test("the key option can return a response", async () => {
  using app = startWebhookServer();
  assert.equal(await (await app.post({ body: '{"id":"forged"}' })).text(), "bad signature");
  assert.equal(app.runs.length, 0);
});

test("a missing or invalid result of the key option gets 400", async () => {
  using app = startWebhookServer();
  await assertProblem(app.post({ body: "{}" }), 400, "key_missing");
  await assertProblem(app.post({ body: '{"id":7}' }), 400, "key_invalid");
  await assertProblem(app.post({ body: '{"id":""}' }), 400, "key_invalid");
  assert.equal(app.runs.length, 0);
});

test("only the result of the fingerprint option is compared, by code unit", async () => {
  using app = startTestServer(undefined, {
    fingerprint: async (_request, body) => (await new Response(body).json()).a,
  });
  await readText(app.post({ body: '{"a":"\\ud800","b":1}' }));
  await readText(app.post({ body: '{"a":"\\ud800","b":2}' }), REPLAYED);
  await assertProblem(app.post({ body: '{"a":"\\ud801"}' }), 422, "payload_mismatch");
});

test("a fingerprint option that returns undefined throws", async () => {
  using app = startTestServer(undefined, { fingerprint: () => undefined });
  await assert.rejects(app.wrapped(createRequest()), /"fingerprint" must return/);
});

const computeDigest = (data) => createHash("sha256").update(data).digest();

for (const [name, sha256] of Object.entries({ '"sync"': "sync", "a function": computeDigest })) {
  test(`sha256 as ${name} replays the records of the default hasher`, async () => {
    using app = startTestServer();
    using otherApp = startTestServer(undefined, { store: app.store, sha256 });
    for (const value of [{}, "é😀".repeat(10), "é".repeat(6000), "x".repeat(100_000)]) {
      for (const headers of [{}, { "content-type": "text/plain" }]) {
        const request = { key: crypto.randomUUID(), body: JSON.stringify(value), headers };
        const first = await readText(app.post(request));
        assert.equal(await readText(otherApp.post(request), REPLAYED), first);
      }
    }
  });
}

test("a sha256 function that returns a string throws", async () => {
  using app = startTestServer(undefined, { sha256: (data) => computeDigest(data).toString("hex") });
  await assert.rejects(app.wrapped(createRequest()), /"sha256" must return the 32 bytes/);
});

test("no two identities of requests or calls have the same id", async () => {
  const parts = ["", "a", '"', '","', "\\", "\ud800", "\ufffd", "POST", "/", "http"];
  const ids = [];
  for (const scope of parts) {
    for (const key of parts) {
      ids.push(await idOf({ scope, method: "POST", path: "/", key }));
      for (const name of parts) ids.push(await idOf({ scope, name, key }));
    }
  }
  assert.equal(new Set(ids).size, ids.length);
});

const getIdOfPath = (path) => idOf({ scope: "ada", method: "POST", path, key: "k" });

test("idOf accepts a path that is unescaped, has a query or is a URL", async () => {
  using app = startTestServer();
  await readText(app.post({ path: "/café/a b?x=1" }));
  for (const path of ["/café/a b", "/caf%C3%A9/a%20b?y=2", "https://api.example/café/a b"]) {
    assert.equal(await getIdOfPath(path), app.runs[0].id);
  }
});

test("idOf does not parse a leading // as a host", async () => {
  using app = startTestServer();
  await app.wrapped(new Request(`${app.url}//double`, createRequestInit()));
  assert.equal(await getIdOfPath("//double"), app.runs[0].id);
});

test("idOf requires a scope for a request", async () => {
  await assert.rejects(idOf({ method: "POST", path: "/", key: "k" }), /"scope"/);
});

test("property: parseTarget returns the same path and query as URL", async () => {
  const token = fc.oneof(
    fc.constantFrom("/", "/", ".", "..", "%2e", "%2E", "?", "a", "=", "%", "\\", "#", "é", "'"),
    fc.string({ maxLength: 1 }),
  );
  const targets = fc.array(token).map((tokens) => `/${tokens.join("")}`);
  const origins = fc.constantFrom("", "http://a:80", "https://[::1]");
  await fc.assert(
    fc.property(targets, origins, (target, origin) => {
      const { pathname, search } = new URL(`http://a${target}`);
      assert.deepEqual(parseTarget(origin + target), { path: pathname, query: search });
    }),
    { seed: 2, numRuns: 5000 },
  );
});
