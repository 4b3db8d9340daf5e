// Most tests run on Redis and Postgres concurrently, since they spend most of their time waiting.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { openStore } from "../../../stores/open.ts";
import { startProxy } from "../../support/proxy.ts";
import { type Server, startPostgres, startRedis } from "../../support/servers/mod.ts";
import { sql } from "../../support/stores.ts";
import {
  awaitAll,
  createClaim,
  retryUntilSuccess,
  roundTrip,
  runConcurrentRoundTrips,
} from "../helpers.ts";
import { openStoresInChild } from "./child_process.ts";

const servers = await Promise.all([
  startRedis(),
  startPostgres(),
]);
const [, postgres] = servers;
after(() => Promise.all(servers.map((server) => server.stop())));

function testOnBothServers(check: (server: Server) => Promise<void>): () => Promise<void> {
  return () => awaitAll(servers.map(check));
}

describe("openStore in an outage", () => {
  test(
    "calls fail while the server is down, and succeed after it restarts",
    testOnBothServers(async (server) => {
      await using store = await openStore(server.url);
      const id = await roundTrip(store);
      await server.kill();
      const rejectedClaim = createClaim();
      await assert.rejects(store.reserve(rejectedClaim));
      await assert.rejects(store.inspect(id));
      // A pool may first use connections whose failure it has not yet detected.
      await retryUntilSuccess(() => assert.rejects(store.inspect(id), /ECONNREFUSED/));
      await assert.rejects(openStore(server.url), {
        code: "unavailable",
        message: new RegExp(`^Cannot open \\w+://127.0.0.1:${server.port}: .*ECONNREFUSED`),
      });
      await server.start();
      await retryUntilSuccess(() => runConcurrentRoundTrips(store));
      assert.equal((await store.inspect(id))?.result, "done");
      assert.equal(await store.inspect(rejectedClaim.id), undefined, "nothing was queued");
    }),
  );

  test(
    "calls time out on a frozen server or a blackholed connection, and the store reconnects",
    testOnBothServers(async (server) => {
      await using proxy = await startProxy(server.url);
      await using store = await openStore(proxy.url, { autoPurge: false });
      const id = await roundTrip(store);
      proxy.blackhole();
      server.freeze();
      await awaitAll([
        assert.rejects(store.inspect(id), /(within 5 seconds|after 5000 ms)$/),
        assert.rejects(openStore(server.url), /Cannot open .*(within 5 seconds|after 5000 ms)/),
      ]).finally(() => server.thaw());
      proxy.restore();
      await retryUntilSuccess(() => runConcurrentRoundTrips(store));
    }),
  );

  test("the store replaces Postgres connections that have become read-only", async () => {
    await sql("create database demoted", [], postgres.url);
    const url = postgres.url.replace(/postgres$/, "demoted");
    await using store = await openStore(url, { autoPurge: false });
    await sql("alter database demoted set default_transaction_read_only = on", [], postgres.url);
    const terminate =
      "select pg_terminate_backend(pid, 10000) from pg_stat_activity where datname = 'demoted'";
    await sql(terminate, [], postgres.url);
    await assert.rejects(roundTrip(store), /read-only/);
    await sql("alter database demoted reset default_transaction_read_only", [], postgres.url);
    await roundTrip(store);
  });

  test("close() rejects pending calls, and lets the process exit", async () => {
    const outage = (): void => servers.forEach((server) => server.freeze());
    const output = await openStoresInChild(servers.map(({ url }) => url), {}, { outage })
      .finally(() => servers.forEach((server) => server.thaw()));
    assert.equal(output, "open\nclosed closed");
  });
});
