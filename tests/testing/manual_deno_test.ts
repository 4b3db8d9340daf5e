// The first code blocks of the manual's pages on steps and transactions, run unchanged on a `TestStore`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { describe, test } from "node:test";
import postgres from "postgres";
import { withIdempotency } from "../../mod.ts";
import { SimulatedCrash, TestStore } from "../../testing/mod.ts";
import { createRequestInit } from "../support/http.ts";
import { createNamespace } from "../support/stores.ts";

function importFirstBlock(page) {
  const text = readFileSync(new URL(`../../docs/${page}`, import.meta.url), "utf8");
  const [, code] = /```ts\n(.*?)```/s.exec(text);
  return import(`data:application/typescript,${encodeURIComponent(code)}`);
}

const { checkout } = await importFirstBlock("steps.md");
const { createOrder } = await importFirstBlock("transactions.md");

/** Each returns a postgres.js instance, and a function that counts the committed orders. */
const DATABASES = {
  "a stub of postgres.js"(store) {
    let orderCount = 0;
    const begin = (callback) =>
      store.transaction((transaction) => {
        function tx() {
          transaction.onCommit(() => orderCount++);
          return [{ id: 1 }];
        }
        return callback(Object.assign(tx, { unsafe: assert.fail, typed: assert.fail }));
      });
    return { sql: { begin }, countOrders: () => orderCount };
  },

  async Postgres(_, stack) {
    const { url, options: { schema } } = stack.use(createNamespace("postgres"));
    // With one connection, the retry hangs unless the crash has returned it to the pool.
    const sql = postgres(url, { max: 1, connection: { search_path: schema } });
    stack.defer(() => sql.end());
    await sql.unsafe(`create schema ${schema}; create table orders (id serial)`);
    return { sql, countOrders: async () => (await sql`select from orders`).count };
  },
};

for (const [name, openDatabase] of Object.entries(DATABASES)) {
  describe(`with ${name}`, () => {
    async function startApp(stack, handler) {
      const store = new TestStore();
      const { sql, countOrders } = await openDatabase(store, stack);
      const options = { store, scope: () => "ada" };
      const wrapped = withIdempotency((request) => handler(request, sql, store), options);
      const post = () => wrapped(new Request("http://localhost/", createRequestInit()));
      return { store, post, countOrders };
    }

    for (const stepName of ["order", "charge"]) {
      test(`the checkout writes one order after a crash in "${stepName}"`, async () => {
        await using stack = new AsyncDisposableStack();
        const shop = { charge: () => "ch_1", sendReceipt() {} };
        const app = await startApp(
          stack,
          (request, sql, store) => checkout(request, { sql, store, ...shop }),
        );
        app.store.crashAt(stepName);
        await assert.rejects(app.post(), SimulatedCrash);
        assert.equal((await app.post()).status, 201);
        assert.equal(await app.countOrders(), 1);
      });
    }

    test("the handler with atomically writes one order for two requests", async () => {
      await using stack = new AsyncDisposableStack();
      const app = await startApp(stack, createOrder);
      assert.equal(await (await app.post()).text(), await (await app.post()).text());
      assert.equal(await app.countOrders(), 1);
    });
  });
}
