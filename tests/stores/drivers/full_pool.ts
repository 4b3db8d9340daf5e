// The tests of dedicated connections that Postgres and MySQL share.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { run } from "../../support/command.ts";
import {
  assertProblem,
  readText,
  REPLAYED,
  sleep,
  startTestServer,
  waitUntil,
} from "../../support/http.ts";
import { startProxy } from "../../support/proxy.ts";
import { getRuntimeCommand, THIS_RUNTIME } from "../../support/runtime.ts";
import { awaitAll, roundTrip } from "../helpers.ts";
import { createLease } from "../lease.ts";

const LEASE_MS = 800;

/** Asserts that a handler keeps its lease, and records `responseBytes`, after `fillPool`. */
export async function assertSingleRun(shared, fillPool, responseBytes = 10) {
  await roundTrip(shared.store);
  const response = Promise.withResolvers();
  using owner = startTestServer(() => response.promise, { store: shared.store, leaseMs: LEASE_MS });
  using other = startTestServer(undefined, {
    store: await shared.namespace.open(),
    leaseMs: LEASE_MS,
  });
  const firstResponse = owner.post();
  await waitUntil(() => owner.runs.length);
  await using _fullPool = await fillPool();
  // This outlasts a lease and a grace period.
  const deadline = Date.now() + LEASE_MS * 2;
  while (Date.now() < deadline) {
    await assertProblem(other.post(), 409, "in_progress");
    await sleep(50);
  }
  response.resolve(new Response("x".repeat(responseBytes)));
  assert.equal(await readText(firstResponse), await readText(other.post(), REPLAYED));
  assert.equal(other.runs.length, 0);
}

/** Runs shutdown_child.ts, and asserts that it exits long before its idle connections time out. */
export async function assertProcessExits(driverName, url, schema) {
  const script = fileURLToPath(new URL("shutdown_child.ts", import.meta.url));
  const [bin, ...args] = getRuntimeCommand(THIS_RUNTIME);
  const output = await run(bin, [...args, script, driverName, url, schema], { timeout: 60_000 });
  assert.equal(output.trim(), "done");
}

/** `createShared(driver, { max, url })` resolves with a store on a pool of `driver`. */
export function testDedicatedConnections(drivers, serverUrl, createShared) {
  /** These tests mostly wait, so each runs on all of `selectedDrivers` concurrently. */
  function testDrivers(name, check, selectedDrivers = drivers) {
    async function checkDriver(driver) {
      try {
        await check(driver);
      } catch (cause) {
        throw new Error(`Failed on ${driver.name}`, { cause });
      }
    }
    assert.ok(selectedDrivers.length > 0);
    test(name, () => awaitAll(selectedDrivers.map(checkDriver)));
  }

  for (const [max, responseBytes] of [[1, 10], [2, 200_000]]) {
    const name = `a full pool of ${max} causes no second run, with ${responseBytes} bytes`;
    testDrivers(name, async (driver) => {
      await using shared = await createShared(driver, { max });
      await assertSingleRun(shared, shared.fillPool, responseBytes);
    });
  }

  testDrivers("a full pool of 10 causes no second run after a connection reset", async (driver) => {
    await using shared = await createShared(driver, { max: 10 });
    await assertSingleRun(shared, async () => {
      const sessions = await waitUntil(async () => {
        const found = await shared.listStoreSessions();
        return found.length > 0 && found;
      });
      const fullPool = await shared.fillPool();
      for (const session of sessions) await shared.killSession(session);
      return fullPool;
    });
  });

  testDrivers("a new store works while the pool is full", async (driver) => {
    await using shared = await createShared(driver, { max: 1 });
    shared.store.closeIdleConnections();
    await using _fullPool = await shared.fillPool();
    await roundTrip(shared.createStore());
  });

  testDrivers("a connection that was closed while idle fails no call", async (driver) => {
    await using proxy = await startProxy(serverUrl);
    await using shared = await createShared(driver, { url: proxy.url });
    await roundTrip(shared.store);
    proxy.cut();
    await roundTrip(shared.store);
  });

  testDrivers("the stores on one pool share a connection", async (driver) => {
    await using shared = await createShared(driver);
    for (let count = 0; count < 3; count++) await roundTrip(shared.createStore());
    await waitForSessionCount(shared, 1);
  });

  testDrivers("closeIdleConnections closes the connection of another store", async (driver) => {
    await using shared = await createShared(driver);
    await roundTrip(shared.createStore());
    await waitForSessionCount(shared, 1);
    shared.store.closeIdleConnections();
    await waitForSessionCount(shared, 0);
  });

  testDrivers("an outcome is recorded after the application has ended its pool", async (driver) => {
    await using shared = await createShared(driver);
    const lease = createLease();
    await shared.store.reserve(lease);
    await shared.close();
    assert.equal(await shared.store.complete(lease, "done"), true);
  });

  // The other drivers do not expose that a pool has ended.
  const driversWithEnd = drivers.filter(({ adapter }) =>
    ["fromPg", "fromMysql2"].includes(adapter)
  );
  testDrivers("the dedicated connections are closed after the pool's end", async (driver) => {
    await using shared = await createShared(driver);
    await roundTrip(shared.store);
    await shared.close();
    await waitForSessionCount(shared, 0);
  }, driversWithEnd);

  testDrivers("the process exits after drain and the pool's end", async (driver) => {
    await using shared = await createShared(driver);
    await assertProcessExits(driver.name, serverUrl, shared.namespace.options.schema);
  });
}

function waitForSessionCount(shared, count) {
  return waitUntil(async () => (await shared.listStoreSessions()).length === count);
}

/** Asserts that aborting `connect(url, signal)` closes a socket on which the server sends nothing. */
export async function assertHandshakeAborts(serverUrl, connect) {
  await using proxy = await startProxy(serverUrl);
  proxy.blackhole();
  const controller = new AbortController();
  connect(proxy.url, controller.signal).catch(() => {});
  await waitUntil(() => proxy.hasSilentConnection());
  controller.abort();
  // This is shorter than the 10 s after which mysql2 would close the socket itself.
  await waitUntil(() => !proxy.hasSilentConnection(), 8000);
}
