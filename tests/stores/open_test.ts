// URLs, options and closing. Outages, TLS and passwords are in deployments/.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { inspect } from "node:util";
import { type OpenOptions, openStore } from "../../stores/open.ts";
import {
  createNamespace,
  createUniqueName,
  KINDS,
  POSTGRES_URL,
  REDIS_URL,
} from "../support/stores.ts";
import { openStoresInChild } from "./deployments/child_process.ts";
import { createClaim, roundTrip } from "./helpers.ts";

describe("openStore rejects an invalid URL with the cause, and without the password", () => {
  const cases: [url: string | undefined, cause: RegExp][] = [
    [undefined, /is blank/],
    ["", /is blank/],
    [" \n", /is blank/],
    ["s3cret", /must start with memory:, sqlite:PATH, redis:/],
    ["mongodb://app:s3cret@127.0.0.1/app", /must start with/],
    ["memory:s3cret", /Nothing may follow "memory:"/],
    ["sqlite:", /names no file/],
    ["redis://", /names no host/],
    ["postgres:///s3cret", /names no host/],
    ["redis://app:s3cret", /is malformed/],
    ["redis://:s3cret@127.0.0.1:99999", /is malformed/],
    ["redis://:s3cret%@127.0.0.1", /percent-encode/],
    ["redis://:s3cret%ff@127.0.0.1", /percent-encode/],
    ["postgres://app:s3cret/x@127.0.0.1/app", /percent-encode/],
    ["postgres://127.0.0.1:1/s3cret@127.0.0.1/app", /percent-encode/],
    ["postgres://127.0.0.1:1#s3cret@127.0.0.1/app", /percent-encode/],
    ["postgres://127.0.0.1:1?s3cret@127.0.0.1/app", /percent-encode/],
    ["postgres://127.0.0.1:1/s3?cret@127.0.0.1/app", /percent-encode/],
    ["redis://:s3cret@127.0.0.1:1/orders", /database number/],
    ["redis://:s3cret@127.0.0.1:1?tls=true", /use rediss:/],
  ];
  for (const [url, cause] of cases) {
    test(JSON.stringify(url) ?? "undefined", async () => {
      await assert.rejects(openStore(url), (error: Error) => {
        assert.ok(error instanceof TypeError);
        assert.match(error.message, cause);
        assert.doesNotMatch(inspect(error), /s3cret/);
        return true;
      });
    });
  }
});

describe("openStore", () => {
  test("an invalid option is named in the error", async () => {
    const cases: [string, OpenOptions, RegExp][] = [
      ["memory:", { prefx: "a" } as OpenOptions, /"prefx" is not an option/],
      ["memory:", { maxBytes: -1 }, /"maxBytes"/],
      [REDIS_URL, { prefix: 1 as never }, /"prefix"/],
      [POSTGRES_URL, { table: "a b" }, /"table"/],
      [POSTGRES_URL, { ca: "" }, /"ca" must be the text of a certificate/],
      [POSTGRES_URL, { ca: "ca.pem" }, /"ca" must be the text of a certificate/],
      ["redis://127.0.0.1:1", { ca: "-----BEGIN CERTIFICATE-----" }, /"ca" needs a rediss:/],
    ];
    for (const [url, options, cause] of cases) await assert.rejects(openStore(url, options), cause);
  });

  test("a Postgres database that does not exist is named in the error", async () => {
    const url = Object.assign(new URL(POSTGRES_URL), { pathname: createUniqueName() }).href;
    await assert.rejects(
      openStore(url),
      /Cannot open .*database "oncekey_test_\w+" does not exist/,
    );
  });

  test("a Redis database number that is out of range is reported", async () => {
    const url = Object.assign(new URL(REDIS_URL), { pathname: "/99999" }).href;
    await assert.rejects(openStore(url), /Cannot open .*DB index is out of range/);
  });

  test("a Postgres URL may name its host in the query, and may have surrounding whitespace", async () => {
    await using namespace = createNamespace("postgres");
    const { username, password, hostname, port, pathname, searchParams } = new URL(POSTGRES_URL);
    searchParams.set("host", hostname);
    searchParams.set("port", port || "5432");
    const url = ` postgresql://${username}:${password}@${pathname}?${searchParams}\n`;
    await roundTrip(await namespace.open({}, url));
  });

  test("a process that uses and closes a store of each kind prints nothing, and exits", async () => {
    await using stack = new AsyncDisposableStack();
    const namespaces = KINDS.map((kind) => stack.use(createNamespace(kind)));
    assert.equal(await openStoresInChild(namespaces), "closed");
  });

  for (const kind of KINDS.filter((kind) => kind !== "memory")) {
    test(`${kind}: close() is idempotent, and later calls are rejected`, async () => {
      await using namespace = createNamespace(kind);
      const store = await namespace.open();
      await roundTrip(store);
      await Promise.all([store.close(), store.close()]);
      await store[Symbol.asyncDispose]();
      await assert.rejects(store.reserve(createClaim()), { name: "StoreError", code: "closed" });
      await assert.rejects(store.inspect(createClaim().id), { name: "StoreError", code: "closed" });
    });
  }
});
