// A test server that inserts one order for each request, inside `atomically`.

import { drain } from "../../../mod.ts";
import { PostgresStore } from "../../../stores/postgres/mod.ts";
import { startTestServer } from "../../support/http.ts";
import { createNamespace, sql } from "../../support/stores.ts";

/**
 * `handler` gets `createOrder(options)`, which runs the transaction and responds with the order's id.
 * Its options are:
 *
 * - `isolationLevel`
 * - `afterInsert(query)`, which runs inside `atomically` and may return another response
 * - `beforeCommit(query)`, which runs after `atomically` has returned
 */
export async function startOrderServer(
  driver,
  handler = ({ createOrder }) => createOrder(),
  { url, ...options } = {},
) {
  const stack = new AsyncDisposableStack();
  const namespace = stack.use(createNamespace("postgres"));
  const { schema } = namespace.options;
  const connection = stack.use(await driver.connect(url ?? namespace.url));
  const store = new PostgresStore(connection.query, { schema, autoPurge: false });
  await store.ready();
  await sql(`create table ${schema}.orders (id uuid default gen_random_uuid(), key text)`);

  function handleRequest(request, operation) {
    function createOrder({ isolationLevel = "read committed", afterInsert, beforeCommit } = {}) {
      return connection.transaction(isolationLevel, async (query) => {
        const response = await operation.atomically(store.within(query), async () => {
          const insert = `insert into ${schema}.orders (key) values ($1) returning id::text`;
          const [row] = await query(insert, [operation.key]);
          return await afterInsert?.(query) ?? new Response(Object.values(row)[0], { status: 201 });
        });
        await beforeCommit?.(query);
        return response;
      });
    }
    return handler({ createOrder, request, operation, connection, store, schema });
  }

  async function listOrderIds() {
    const rows = await sql(`select id from ${schema}.orders`);
    return rows.map(({ id }) => id).sort();
  }

  const app = stack.use(startTestServer(handleRequest, { store, ...options }));
  stack.defer(() => drain(store, { timeoutMs: 5000 }));
  return { ...app, namespace, listOrderIds, [Symbol.asyncDispose]: () => stack.disposeAsync() };
}
