// `atomically` under crashes, lost replies and misuse. None of this depends on the driver.

import assert from "node:assert/strict";
import { test } from "node:test";
import { startChild } from "../../support/child.ts";
import {
  assertProblem,
  interceptStore,
  readText,
  REPLAYED,
  retryUntilFinal,
  sleep,
  startTestServer,
  waitUntil,
} from "../../support/http.ts";
import { startProxy } from "../../support/proxy.ts";
import { THIS_RUNTIME } from "../../support/runtime.ts";
import { POSTGRES_URL } from "../../support/stores.ts";
import {
  assertStatus,
  createJob,
  readThrownMessage,
  rejectAsDown,
  runConcurrently,
} from "../fixtures.ts";
import { describeConcurrently } from "../scheduling.ts";
import { RUNTIME_DRIVER } from "./drivers.ts";
import { startOrderServer } from "./order_server.ts";

function startServer(handler, options) {
  return startOrderServer(RUNTIME_DRIVER, handler, options);
}

/** Starts a process on the records of `app`, and resolves once its request has frozen at `point`. */
async function startFrozenOwner(app, point, leaseMs) {
  const script = "../protocol/atomically/child_order_server.ts";
  const child = await startChild(THIS_RUNTIME, app.namespace, { leaseMs }, { script });
  const status = child.post({ plan: point }).then(({ status }) => status, () => "disconnected");
  await waitUntil(() => child.getValues("frozenAt").length > 0);
  return { ...child, status };
}

describeConcurrently("an owner that is killed or frozen", (test) => {
  test("killed after the commit: the retry replays without waiting for the lease", async () => {
    await using app = await startServer();
    await using owner = await startFrozenOwner(app, "after commit", 60_000);
    await owner.kill();
    assert.deepEqual([await readText(app.post(), REPLAYED)], await app.listOrderIds());
  });

  test("killed before the commit: the retry inserts the only order", async () => {
    await using app = await startServer();
    await using owner = await startFrozenOwner(app, "before commit", 1500);
    await owner.kill();
    assert.deepEqual([await readText(retryUntilFinal(app.post))], await app.listOrderIds());
    assert.equal(app.runs[0].attempt, 2);
  });

  test("frozen before the commit: Postgres ends its transaction after a lease", async () => {
    await using app = await startServer();
    await using owner = await startFrozenOwner(app, "before commit", 1500);
    const orderId = await readText(retryUntilFinal(app.post));
    owner.thaw();
    assert.equal(await owner.status, 599);
    assert.deepEqual(await app.listOrderIds(), [orderId]);
  });

  test("frozen before the commit: its lock blocks no duplicate, key, renewal or purge", async () => {
    await using app = await startServer();
    await using _owner = await startFrozenOwner(app, "before commit", 600_000);
    using slowApp = startTestServer(() => sleep(1500, new Response()), {
      store: app.store,
      leaseMs: 1000,
    });
    await Promise.all([
      assertProblem(app.post(), 409, "in_progress"),
      assertProblem(app.post({ body: "1" }), 422, "payload_mismatch"),
      readText(app.post({ key: "other" })),
      readText(slowApp.post({ key: "slow" })),
      app.store.purge(),
    ]);
    assert.deepEqual(slowApp.events.map(({ outcome }) => outcome), ["recorded"]);
  });
});

describeConcurrently("atomically in a handler", (test) => {
  test("if the commit's acknowledgement is lost, the retry replays", async () => {
    await using proxy = await startProxy(POSTGRES_URL);
    const beforeCommit = () => proxy.dropReplyTo(/commit/);
    await using app = await startServer(({ createOrder }) => createOrder({ beforeCommit }), {
      url: proxy.url,
    });
    await assertStatus(app.post(), 599);
    const orderId = await readText(retryUntilFinal(app.post), REPLAYED);
    assert.deepEqual(await app.listOrderIds(), [orderId]);
    assert.equal(app.runs.length, 1);
  });

  test("a success is withheld while the store cannot confirm the commit", async () => {
    await using proxy = await startProxy(POSTGRES_URL);
    await using app = await startServer(({ createOrder }) => createOrder().finally(proxy.refuse), {
      url: proxy.url,
    });
    await assertProblem(app.post(), 503, "store_unavailable");
    proxy.restore();
    const orderId = await readText(retryUntilFinal(app.post), REPLAYED);
    assert.deepEqual(await app.listOrderIds(), [orderId]);
  });

  test("work that throws is rolled back, even if its caller swallows the error", async () => {
    await using app = await startServer(({ operation, connection, store, schema }) =>
      connection.transaction("read committed", (query) => {
        async function insertAndThrow() {
          await query(`insert into ${schema}.orders default values`, []);
          throw new Error("after the insert");
        }
        return operation.atomically(store.within(query), insertAndThrow)
          .catch(() => new Response("failed", { status: 500 }));
      })
    );
    await assertStatus(app.post(), 500);
    assert.deepEqual(await app.listOrderIds(), []);
  });

  test("a handler may retry its transaction after a rollback, but not after a commit", async () => {
    await using app = await startServer(async ({ createOrder }) => {
      await assert.rejects(createOrder({ beforeCommit: rejectAsDown }), /down/);
      const response = await createOrder();
      await assert.rejects(createOrder(), { code: "lease_lost" });
      return response;
    });
    assert.deepEqual([await readText(app.post())], await app.listOrderIds());
  });

  for (
    const { effect, status, runCount, orderCount } of [
      { effect: "is committed as the outcome", status: 402, runCount: 1, orderCount: 1 },
      { effect: "is rolled back, and frees the key", status: 429, runCount: 2, orderCount: 0 },
    ]
  ) {
    test(`a ${status} ${effect}`, async () => {
      const afterInsert = () => new Response(null, { status });
      await using app = await startServer(({ createOrder }) => createOrder({ afterInsert }));
      await assertStatus(app.post(), status);
      await assertStatus(app.post(), status);
      assert.equal(app.runs.length, runCount);
      assert.equal((await app.listOrderIds()).length, orderCount);
    });
  }

  test("a stream is read to its end inside the transaction", async () => {
    async function* generateChunks() {
      yield new TextEncoder().encode("one ");
      await sleep(50);
      yield new TextEncoder().encode("two");
    }
    const afterInsert = () => new Response(ReadableStream.from(generateChunks()));
    await using app = await startServer(({ createOrder }) => createOrder({ afterInsert }));
    assert.equal(await readText(app.post()), "one two");
    assert.equal(await readText(app.post(), REPLAYED), "one two");
  });

  test("a transaction that exceeds maxRunMs is rolled back", async () => {
    await using app = await startServer(({ createOrder, operation }) => {
      async function afterInsert() {
        await waitUntil(() => operation.signal.aborted);
      }
      return createOrder({ afterInsert });
    }, { maxRunMs: 400 });
    await assertProblem(app.post(), 500, "outcome_unknown");
    await assertProblem(retryUntilFinal(app.post), 500, "outcome_unknown");
    assert.deepEqual(await app.listOrderIds(), []);
  });

  test("after a rollback, the key is free for the same payload only", async () => {
    const chargedAmounts = new Map();
    await using app = await startServer(async ({ createOrder, operation, request }) => {
      // Like a payment provider, this keeps the first charge of each idempotency key.
      const { amount } = await request.json();
      if (!chargedAmounts.has(operation.id)) chargedAmounts.set(operation.id, amount);
      return await createOrder(operation.attempt === 1 ? { afterInsert: rejectAsDown } : {});
    });
    const pay = (amount) => app.post({ body: JSON.stringify({ amount }) });

    await assertStatus(pay(100), 599);
    await assertProblem(pay(99_900), 422, "payload_mismatch");
    assert.deepEqual([await readText(pay(100))], await app.listOrderIds());
    assert.deepEqual([...chargedAmounts.values()], [100]);
  });

  test("a pool or a query function in place of a transaction throws before the work", async () => {
    const work = () => assert.fail("The work ran");
    await using app = await startServer(async ({ operation, connection, store }) => {
      assert.throws(() => store.within(connection.client), /fromPg/);
      await assert.rejects(operation.atomically(connection.query, work), /takes store\.within/);
      return await operation.atomically(store.within(connection.query), work);
    });
    assert.match(await readThrownMessage(app.post()), /open transaction, not a pool/);
    // The key is not used up.
    assert.match(await readThrownMessage(app.post()), /open transaction, not a pool/);
  });
});

describeConcurrently("atomically in once", (test) => {
  /** A function that inserts an order in `atomically`, and returns `getResult(orderId, attempt)`. */
  function createConsumer(app, connection, getResult, options) {
    const insert = `insert into ${app.namespace.options.schema}.orders default values returning id`;
    const consume = ({ atomically, attempt }) =>
      connection.transaction(
        "serializable",
        (query) =>
          atomically(app.store.within(query), async () => {
            const [{ id }] = await query(insert, []);
            return getResult(id, attempt);
          }),
      );
    return createJob(consume, { store: app.store, ...options });
  }

  test("the result commits with the writes, without a call of complete()", async () => {
    await using app = await startServer();
    await using connection = await RUNTIME_DRIVER.connect(app.namespace.url);
    const getResult = (id, attempt) => attempt === 1 ? rejectAsDown() : new Set([id]);
    const store = interceptStore(app.store, { complete: assert.fail });
    const consume = createConsumer(app, connection, getResult, { store });

    await assert.rejects(consume(), /down/);
    const result = await consume();
    assert.deepEqual(await consume(), result);
    assert.deepEqual(new Set(await app.listOrderIds()), result);
  });

  test("a retryable result rolls the writes back, and frees the key", async () => {
    await using app = await startServer();
    await using connection = await RUNTIME_DRIVER.connect(app.namespace.url);
    const getResult = (id, attempt) => attempt === 1 ? "busy" : id;
    const retryable = (result) => result === "busy";
    const consume = createConsumer(app, connection, getResult, { retryable });

    assert.equal(await consume(), "busy");
    assert.deepEqual(await app.listOrderIds(), []);
    const orderId = await consume();
    assert.deepEqual(await app.listOrderIds(), [orderId]);
    assert.equal(await consume(), orderId);
  });
});

test("handlers that hold every connection of the pool neither deadlock nor commit twice", async () => {
  async function afterInsert(query) {
    for (let index = 0; index < 14; index++) await query("select pg_sleep(0.05)::text", []);
  }
  await using app = await startServer(({ createOrder }) => createOrder({ afterInsert }), {
    leaseMs: 500,
    storeTimeoutMs: 300,
  });
  function retryUntilSuccess(key) {
    return waitUntil(async () => {
      const response = await app.post({ key });
      const text = await response.text();
      return response.ok && text;
    }, 60_000);
  }

  // There are two clients for each of 25 keys.
  const orderIds = new Set(await runConcurrently(50, (index) => retryUntilSuccess(index % 25)));
  assert.equal(orderIds.size, 25);
  assert.deepEqual(await app.listOrderIds(), [...orderIds].sort());
});
