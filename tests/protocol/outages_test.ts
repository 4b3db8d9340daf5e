// Stores that are unreachable or slow, and store clocks that jump.

import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { drain } from "../../mod.ts";
import {
  assertProblem,
  readText,
  REPLAYED,
  retryUntilFinal,
  sleep,
  startTestServer,
  waitUntil,
  watchCalls,
} from "../support/http.ts";
import { startProxy } from "../support/proxy.ts";
import { createNamespace, redis, sql } from "../support/stores.ts";
import { createJob } from "./fixtures.ts";
import { describeConcurrently, selectForRuntime } from "./scheduling.ts";

/** A test server that reaches its store through `proxy`. */
async function startBehindProxy(kind, handler, options) {
  const stack = new AsyncDisposableStack();
  const namespace = stack.use(createNamespace(kind));
  const proxy = stack.use(await startProxy(namespace.url));
  const store = await namespace.open({}, proxy.url);
  const app = stack.use(startTestServer(handler, { store, storeTimeoutMs: 1000, ...options }));
  stack.defer(() => drain(store, { timeoutMs: 0 }));
  return { ...app, namespace, proxy, [Symbol.asyncDispose]: () => stack.disposeAsync() };
}

function openSqlite({ url }) {
  return new DatabaseSync(url.slice("sqlite:".length));
}

/** Returns the URL for the owner, and functions that begin and end an outage of that URL. */
async function prepareOutage(kind, namespace, stack) {
  if (kind === "sqlite") {
    const database = stack.adopt(openSqlite(namespace), (database) => database.close());
    const begin = () => database.exec("begin immediate");
    return { url: namespace.url, begin, end: () => database.exec("rollback") };
  }
  const proxy = stack.use(await startProxy(namespace.url));
  return { url: proxy.url, begin: proxy.refuse, end: proxy.restore };
}

/** Changes a record as if the store's clock had jumped a minute forward. */
const CLOCK_JUMPS = {
  async redis({ options: { prefix } }, id) {
    const ttlMs = await redis(["PTTL", prefix + id]);
    await redis(["PEXPIRE", prefix + id, String(ttlMs - 60_000)]);
  },
  postgres: ({ options: { schema } }) =>
    sql(`update ${schema}.oncekey_records set lease_ends_at = lease_ends_at - interval '1 min'`),
  sqlite(namespace) {
    const database = openSqlite(namespace);
    database.exec("update oncekey_records_v1 set lease_ends_at = lease_ends_at - 60000");
    database.close();
  },
};

describeConcurrently("a lease that expires while its owner is alive", (test) => {
  for (const kind of selectForRuntime(["sqlite", "postgres", "redis"])) {
    for (const onAbandoned of ["rerun", "refuse"]) {
      test(`${kind}, "${onAbandoned}": 40 handlers that finish during an outage all replay`, async () => {
        await using stack = new AsyncDisposableStack();
        const namespace = stack.use(createNamespace(kind));
        const options = { leaseMs: 2000, onAbandoned };
        using other = startTestServer(undefined, { store: await namespace.open(), ...options });
        const outage = await prepareOutage(kind, namespace, stack);
        const store = await namespace.open({}, outage.url);
        stack.defer(() => drain(store, { timeoutMs: 0 }));
        const gate = Promise.withResolvers();
        const handler = (_, { key }) => gate.promise.then(() => new Response(key));
        using owner = startTestServer(handler, { store, ...options });

        const keys = Array.from({ length: 40 }, (_, index) => index);
        const firstBodies = keys.map((key) => readText(retryUntilFinal(() => owner.post({ key }))));
        await waitUntil(() => owner.runs.length === keys.length);
        outage.begin();
        gate.resolve();
        for (const { id } of owner.runs) {
          await waitUntil(async () => (await other.store.inspect(id)).lapsed);
        }
        outage.end();

        const replayedBodies = keys.map((key) => {
          const app = key % 2 === 0 ? owner : other;
          return readText(retryUntilFinal(() => app.post({ key })), REPLAYED);
        });
        assert.deepEqual(await Promise.all(replayedBodies), await Promise.all(firstBodies));
        assert.equal(owner.runs.length, keys.length);
        assert.equal(other.runs.length, 0);
      });

      test(`${kind}, "${onAbandoned}": a forward jump of the store's clock causes no takeover`, async () => {
        await using namespace = createNamespace(kind);
        const gate = Promise.withResolvers();
        using owner = startTestServer(() => gate.promise, { store: await namespace.open() });
        using other = startTestServer(undefined, { store: await namespace.open(), onAbandoned });
        const first = owner.post();
        const { id } = await waitUntil(() => owner.runs[0]);
        await CLOCK_JUMPS[kind](namespace, id);
        assert.equal((await other.store.inspect(id)).lapsed, true);

        const retry = await other.post();
        gate.resolve(new Response("once"));
        await assertProblem(retry, 409, "in_progress");
        assert.equal(await readText(first), await readText(other.post(), REPLAYED));
      });
    }
  }
});

describeConcurrently("an unreachable store", (test) => {
  for (const kind of selectForRuntime(["redis", "postgres"])) {
    for (const fault of ["refuse", "blackhole"]) {
      test(`${kind}, ${fault}: a request gets 503 without details, and runs only when it is retried`, async () => {
        await using app = await startBehindProxy(kind);
        app.proxy[fault]();
        const response = await app.post();
        assert.doesNotMatch(await response.clone().text(), /127\.0\.0\.1|ECONN|ms/);
        await assertProblem(response, 503, "store_unavailable");
        assert.equal(response.headers.get("retry-after"), "1");

        app.proxy.restore();
        await readText(retryUntilFinal(() => app.post({ key: "other" })));
        assert.deepEqual(app.runs.map(({ key }) => key), ["other"]);
        await readText(retryUntilFinal(app.post));
      });
    }

    test(`${kind}: a reservation that is granted after its timeout is released`, async () => {
      const options = { leaseMs: 600_000, storeTimeoutMs: 300 };
      await using app = await startBehindProxy(kind, undefined, options);
      await readText(retryUntilFinal(() => app.post({ key: "warm-up" })));
      const reservations = watchCalls(app.store, "reserve");
      app.proxy.delay(500);
      await assertProblem(app.post(), 503, "store_unavailable");
      assert.equal((await reservations[0]).state, "running");

      app.proxy.delay(0);
      await readText(retryUntilFinal(app.post));
      assert.equal(app.runs.length, 2);
    });

    test(`${kind}: a reservation whose reply is lost does not block its key`, async () => {
      await using app = await startBehindProxy(kind, undefined, { leaseMs: 600_000 });
      await readText(retryUntilFinal(() => app.post({ key: "warm-up" })));
      app.proxy.dropReplyTo(/2:r:|running/);
      // The Redis store fails the call, whereas the Postgres store resends it on a new connection.
      if (kind === "redis") await assertProblem(app.post(), 503, "store_unavailable");

      await readText(retryUntilFinal(app.post));
      assert.equal(app.runs.length, 2);
    });

    test(`${kind}: under "refuse", an unacknowledged reservation is released after an outage of five leases`, async () => {
      const leaseMs = 300;
      await using namespace = createNamespace(kind);
      await using proxy = await startProxy(namespace.url);
      const store = await namespace.open({}, proxy.url);
      const reserve = store.reserve.bind(store);
      store.reserve = async (claim) => {
        store.reserve = reserve;
        await reserve(claim);
        proxy.refuse();
        throw new Error("The outage began before the reply arrived");
      };
      const options = { store, onAbandoned: "refuse" };
      const charge = () => "charged";

      await assert.rejects(createJob(charge, { ...options, leaseMs })(), {
        code: "store_unavailable",
      });
      await sleep(5 * leaseMs);
      proxy.restore();
      assert.ok(await drain(store));
      assert.equal(await createJob(charge, options)(), "charged");
    });

    test(`${kind}: if complete() fails, the response is sent, and drain waits for its record`, async () => {
      await using app = await startBehindProxy(kind, () => {
        app.proxy.refuse();
        return new Response("paid");
      });
      assert.equal(await readText(retryUntilFinal(app.post)), "paid");
      const draining = drain(app.store);
      const completions = watchCalls(app.store, "complete");
      const retried = waitUntil(() => completions.length >= 2).then(() => "retried");
      assert.equal(await Promise.race([draining, retried]), "retried");

      app.proxy.restore();
      assert.equal(await draining, true);
      using other = startTestServer(undefined, { store: await app.namespace.open() });
      assert.equal(await readText(other.post(), REPLAYED), "paid");
    });

    test(`${kind}: an owner that cannot renew for a lease and a grace period is aborted`, async () => {
      await using app = await startBehindProxy(kind, async (_, { signal }) => {
        app.proxy.refuse();
        await waitUntil(() => signal.aborted);
        return new Response(signal.reason.code);
      }, { leaseMs: 800 });
      // On a slow machine, a reservation may time out before the handler has run.
      const response = await waitUntil(async () => {
        const response = await app.post();
        return app.runs.length > 0 && response;
      });
      // Another owner may have recorded another response, so this one is withheld until it is recorded.
      await assertProblem(response, 503, "store_unavailable");

      app.proxy.restore();
      assert.equal(await readText(retryUntilFinal(app.post), REPLAYED), "lease_lost");
    });
  }
});
