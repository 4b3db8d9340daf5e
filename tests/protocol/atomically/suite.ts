// The guarantees of `atomically` that are tested with every driver.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  assertProblem,
  readText,
  REPLAYED,
  retryUntilFinal,
  sleep,
  startTestServer,
  waitUntil,
} from "../../support/http.ts";
import { assertStatus, readThrownMessage, rejectAsDown, runConcurrently } from "../fixtures.ts";
import { describeConcurrently } from "../scheduling.ts";
import { startOrderServer } from "./order_server.ts";

const ISOLATION_LEVELS = ["read committed", "repeatable read", "serializable"];
const LEASE_MS = 1000;

export function describeAtomically(driver) {
  /** Starts a server whose every request calls `createOrder(orderOptions)`. */
  function startServer(orderOptions, options) {
    return startOrderServer(driver, ({ createOrder }) => createOrder(orderOptions), options);
  }

  describeConcurrently(`atomically with ${driver.name}`, (test) => {
    for (const isolationLevel of ISOLATION_LEVELS) {
      test(`${isolationLevel}: a transaction outlasts its lease, and duplicates get 409`, async () => {
        let isLocked = false;
        let shouldCommit = false;
        async function afterInsert(query) {
          isLocked = true;
          while (!shouldCommit) await query("select pg_sleep(0.05)::text", []);
        }
        await using app = await startServer({ isolationLevel, afterInsert }, { leaseMs: LEASE_MS });
        using refusing = startTestServer(undefined, { store: app.store, onAbandoned: "refuse" });
        const first = app.post();
        try {
          await waitUntil(() => isLocked);
          await sleep(1.3 * LEASE_MS);
          await assertProblem(app.post(), 409, "in_progress");
          await assertProblem(refusing.post(), 409, "in_progress");
        } finally {
          shouldCommit = true;
        }
        assert.deepEqual([await readText(first)], await app.listOrderIds());
        assert.deepEqual(app.runs.map(({ signal }) => signal.aborted), [false]);
      });
    }

    test("work that is idle for longer than its lease keeps its transaction", async () => {
      async function afterInsert(query) {
        await sleep(1.5 * LEASE_MS);
        await query("select 'still open'", []);
      }
      await using app = await startServer({ afterInsert }, { leaseMs: LEASE_MS });
      assert.deepEqual([await readText(retryUntilFinal(app.post))], await app.listOrderIds());
      assert.equal(app.runs.length, 1);
    });

    for (const isolationLevel of ISOLATION_LEVELS) {
      test(`${isolationLevel}: 8 concurrent keys each commit one order, and replay it`, async () => {
        let openCount = 0;
        async function afterInsert() {
          openCount++;
          await waitUntil(() => openCount >= 8);
        }
        await using app = await startServer({ isolationLevel, afterInsert });
        const orderIds = await runConcurrently(8, (key) => readText(app.post({ key })));
        const replayedIds = await runConcurrently(
          8,
          (key) => readText(app.post({ key }), REPLAYED),
        );
        assert.deepEqual(replayedIds, orderIds);
        assert.deepEqual(await app.listOrderIds(), orderIds.sort());
      });
    }

    for (const hook of ["afterInsert", "beforeCommit"]) {
      test(`after a rollback in ${hook}, the retry runs`, async () => {
        await using app = await startOrderServer(
          driver,
          ({ createOrder, operation }) =>
            createOrder(operation.attempt === 1 ? { [hook]: rejectAsDown } : {}),
        );
        assert.equal(await readThrownMessage(app.post()), "down");
        assert.deepEqual([await readText(app.post())], await app.listOrderIds());
      });
    }

    test("a retryable response is sent, and its writes are rolled back", async () => {
      const afterInsert = () => new Response(null, { status: 429 });
      await using app = await startServer({ afterInsert });
      await assertStatus(app.post(), 429);
      assert.deepEqual(await app.listOrderIds(), []);
    });

    test("after a commit the retry replays, even if the handler then threw", async () => {
      const handler = ({ createOrder }) => createOrder().then(rejectAsDown);
      await using app = await startOrderServer(driver, handler);
      await assertStatus(app.post(), 599);
      assert.deepEqual([await readText(app.post(), REPLAYED)], await app.listOrderIds());
    });

    test("a success is not sent if a swallowed SQL error turned the commit into a rollback", async () => {
      const beforeCommit = (query) => query("select (1 / 0)::text", []).catch(() => {});
      await using app = await startOrderServer(driver, ({ createOrder, operation }) => {
        const orderOptions = operation.attempt === 1 ? { beforeCommit } : {};
        return createOrder(orderOptions).catch(() => new Response("success"));
      });
      assert.match(await readThrownMessage(app.post()), /did not commit/);
      assert.deepEqual([await readText(app.post())], await app.listOrderIds());
    });

    test("an owner that has lost its lease gets lease_lost, and writes nothing", async () => {
      await using app = await startOrderServer(
        driver,
        async ({ createOrder, operation, store }) => {
          await store.forget(operation.id, { force: true });
          const { code } = await createOrder().catch((error) => error);
          return Response.json({ code, isAborted: operation.signal.aborted }, { status: 500 });
        },
      );
      assert.deepEqual(await (await app.post()).json(), { code: "lease_lost", isAborted: true });
      assert.deepEqual(await app.listOrderIds(), []);
    });
  });

  // This test runs alone, because its burst would delay the renewals of the others.
  test(`atomically with ${driver.name}: 100 requests on a pool of 10 each commit an order`, async () => {
    // The last transaction waits for a connection for longer than `storeTimeoutMs`.
    await using app = await startOrderServer(driver, async ({ createOrder }) => {
      await waitUntil(() => app.runs.length === 100);
      return await createOrder({ afterInsert: () => sleep(120) });
    }, { storeTimeoutMs: 900 });
    const orderIds = await runConcurrently(100, (key) => readText(app.post({ key })));
    assert.deepEqual(await app.listOrderIds(), orderIds.sort());
  });
}
