import pg from "pg";
import * as postgres from "../../../stores/postgres/mod.ts";
import { waitUntil } from "../../support/http.ts";
import { createNamespace, sql } from "../../support/stores.ts";

/** A store on an application's pool of `max` connections. `url` may be a proxy's. */
export async function createSharedPool(driver, { max = 10, url } = {}) {
  const stack = new AsyncDisposableStack();
  const namespace = stack.use(createNamespace("postgres"));
  const { schema } = namespace.options;
  const pool = await driver.connect(url ?? namespace.url, { max });
  let closing;
  const close = () => closing ??= pool.close();
  stack.defer(close);
  const createStore = () =>
    new postgres.PostgresStore(postgres[driver.adapter](pool.client), { schema, autoPurge: false });
  const store = createStore();
  stack.defer(() => store.closeIdleConnections());
  await store.ready().catch(async (error) => {
    await stack.disposeAsync();
    throw error;
  });

  async function listSessions(condition) {
    const text = `select pid from pg_stat_activity where pid <> pg_backend_pid() and ${condition}`;
    return (await sql(text)).map(({ pid }) => pid);
  }

  /** Starts twice `max` transactions that last until disposal, and waits until `count` are running. */
  async function fillPool(count = max) {
    const lockHolder = new pg.Client(namespace.url);
    await lockHolder.connect();
    await lockHolder.query(`select pg_advisory_lock(hashtext('${schema}'))`);
    const waitSql = `select pg_advisory_xact_lock_shared(hashtext('${schema}'))::text`;
    const transactions = Array.from(
      { length: 2 * max },
      () => pool.transaction("read committed", (query) => query(waitSql, [])),
    );
    const releaseLock = () => lockHolder.end().then(() => Promise.all(transactions));
    const isWaiting = `wait_event = 'advisory' and query ~ '${schema}'`;
    await waitUntil(async () => (await listSessions(isWaiting)).length >= count).catch(
      async (error) => {
        await releaseLock();
        throw error;
      },
    );
    return { [Symbol.asyncDispose]: releaseLock };
  }

  return {
    namespace,
    pool,
    store,
    createStore,
    fillPool,
    close,
    listStoreSessions: () => listSessions(`query ~ '${schema}.*(claim|complete|swap_many)_v3'`),
    killSession: (pid) => sql("select pg_terminate_backend($1, 10000)", [pid]),
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };
}

/** Resolves once a statement that names `schema` waits for a lock. */
export function waitUntilBlocked(url, schema) {
  const blockedSql = "select from pg_stat_activity where wait_event_type = 'Lock' and query ~ $1";
  return waitUntil(async () => (await sql(blockedSql, [schema], url)).length);
}
