// Opens dedicated connections with `mysql2`. Every use of the driver's private API is in this file.

import { addAbortListener, type EventEmitter } from "node:events";
import type { Socket } from "node:net";
import { promisify } from "node:util";
import type { Query } from "../sql/connection.ts";
import { extractRows } from "./statements.ts";

type Callback = (error: Error | null, result?: unknown) => void;

export interface Mysql2Connection extends EventEmitter {
  /** Private API. Without it, an idle connection keeps the process alive until it is closed. */
  stream?: Socket;
  connect(callback: Callback): void;
  execute(options: object, params: string[], callback: Callback): void;
  query(options: object, callback: Callback): void;
  destroy(): void;
}

export interface Mysql2Pool extends EventEmitter {
  config: { connectionConfig: { database?: string } };
  _closed?: boolean;
  _allConnections?: { get(index: number): Mysql2Connection };
  getConnection(callback: Callback): void;
  end(callback: Callback): void;
}

/** Overrides the options of the application's pool that change the format of rows. */
const BINARY_ROW_OPTIONS = {
  rowsAsArray: true,
  nestTables: false,
  namedPlaceholders: false,
  typeCast: (field: { buffer(): unknown }): unknown => field.buffer(),
};

/** Waits until `connection` is open. When `signal` is aborted, it calls `quit` and closes it. */
export async function connectMysql2(
  connection: Mysql2Connection,
  quit: () => void,
  signal: AbortSignal,
): Promise<Query> {
  // An error without a listener would end the process. The next statement fails instead.
  connection.on("error", () => {});
  addAbortListener(signal, () => {
    // Without the quit command, the server logs an aborted connection.
    quit();
    connection.destroy();
    // The driver only half-closes the socket, and an unresponsive server never closes the other half.
    connection.stream?.destroy();
  });
  await promisify(connection.connect).call(connection);
  connection.stream?.unref();

  return (sql, params) =>
    new Promise((resolve, reject) => {
      const options = { sql, ...BINARY_ROW_OPTIONS };
      const done: Callback = (error, result) =>
        error ? reject(error) : resolve(extractRows(result));
      if (params.length > 0) connection.execute(options, params, done);
      else connection.query(options, done);
    });
}

/** Connects with the driver, the options and the `connection` listeners of `pool`. */
export async function connectLikePool(pool: Mysql2Pool, signal: AbortSignal): Promise<Query> {
  // A pool writes itself into its `connectionConfig`, so the private pool gets a copy.
  const { connectionConfig } = pool.config;
  const config = {
    connectionLimit: 1,
    connectionConfig: Object.create(
      Object.getPrototypeOf(connectionConfig),
      Object.getOwnPropertyDescriptors(connectionConfig),
    ),
  };
  const privatePool: Mysql2Pool = Reflect.construct(pool.constructor, [{ config }]);
  const opening = promisify(privatePool.getConnection).call(privatePool);
  opening.catch(() => {});
  // `opening` is the fallback: it resolves only after the handshake, too late to abort that.
  const connection = privatePool._allConnections?.get(0) ?? await opening as Mysql2Connection;
  const query = await connectMysql2(connection, () => privatePool.end(() => {}), signal);
  pool.emit("connection", connection);
  return query;
}

/** Without `_closed`, the dedicated connections are closed by their idle timeout instead. */
export function isMysql2PoolEnded(pool: Mysql2Pool): boolean {
  return pool._closed === true;
}
