import { createConnection } from "mysql2/promise";
import { MysqlStore } from "../../../stores/mysql/mod.ts";
import { createNamespace, mysql } from "../../support/stores.ts";
import { waitUntil } from "../../support/http.ts";

/** Runs a statement on a pool or connection of either driver. */
export async function runStatement(client, text) {
  return await (client.unsafe ? client.unsafe(text) : client.query(text));
}

/** A store on an application's pool of `max` connections. `url` may be a proxy's. */
export function createSharedPool(driver, { max = 10, url } = {}) {
  const stack = new AsyncDisposableStack();
  const namespace = stack.use(createNamespace("mysql"));
  const { schema } = namespace.options;
  const connection = driver.connect(url ?? namespace.url, max);
  const { pool, client } = connection;
  let closing;
  const close = () => closing ??= connection.close();
  stack.defer(close);
  const createStore = () => new MysqlStore(pool, { schema, autoPurge: false });
  const store = createStore();
  stack.defer(() => store.closeIdleConnections());

  const query = (text) => runStatement(client, text);

  /** Fills the pool and its queue with queries that last until the result is disposed. */
  async function fillPool() {
    const lockHolder = await createConnection(namespace.url);
    await lockHolder.query(`do get_lock('${schema}', 60)`);
    const waitSql = `do get_lock('${schema}', 60), release_lock('${schema}')`;
    const queries = Array.from({ length: 2 * max }, async () => {
      if (!client.reserve) return await query(waitSql);
      using reserved = await client.reserve();
      await reserved.unsafe(waitSql);
    });
    const listRunning = () =>
      mysql("select id from information_schema.processlist where info = ?", [waitSql]);
    const releaseLock = () => lockHolder.end().then(() => Promise.all(queries));
    await waitUntil(async () => (await listRunning()).length >= max).catch(async (error) => {
      await releaseLock();
      throw error;
    });
    return { [Symbol.asyncDispose]: releaseLock };
  }

  /** A statement that inserts a finished record under each of the ids. */
  function buildInsertSql(...ids) {
    const rows = ids.map((id) =>
      `(x'${id}', 'finished', '', '', 1, '', now(), now(), '2100-01-01', 0, '', '', '')`
    );
    return `insert into ${schema}.oncekey_records values ${rows.join()}`;
  }

  /** Resolves with the session of a batch, once that is waiting for a lock to insert. */
  async function findWaitingBatch() {
    const waitingSql = `select id from information_schema.processlist
      where db = ? and time > 0 and state = 'update'`;
    return (await waitUntil(async () => (await mysql(waitingSql, [schema]))[0])).id;
  }

  return {
    buildInsertSql,
    findWaitingBatch,
    namespace,
    pool,
    table: `${schema}.oncekey_records`,
    store,
    client,
    createStore,
    query,
    fillPool,
    close,
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };
}

/** Another session's open transaction, which has run `statement`. */
export async function holdLocks(url, statement, params = []) {
  const connection = await createConnection(url);
  await connection.query("begin");
  await connection.query(statement, params);
  let ending;
  const end = () => ending ??= connection.end();
  return { query: (text) => connection.query(text), end, [Symbol.asyncDispose]: end };
}
