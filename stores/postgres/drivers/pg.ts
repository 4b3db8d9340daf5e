// Opens dedicated connections with `pg`.

import { createHash } from "node:crypto";
import { addAbortListener, type EventEmitter } from "node:events";
import { promisify } from "node:util";
import type { Connect, Query } from "../../sql/connection.ts";
import { getSqlState } from "../statements.ts";

export interface PgClient extends EventEmitter {
  /** Private API. The client of `pg-native` has none. */
  connection?: EventEmitter & { stream: { destroy(): void } };
  connect(): Promise<unknown>;
  query(statement: { text: string; values: string[]; name?: string }): Promise<{ rows: object[] }>;
  end(): Promise<void>;
  unref(): void;
}

interface PgPool extends EventEmitter {
  /** Private API: the pool's client class. */
  Client?: new (options: object) => PgClient;
  options: {
    onConnect?(client: PgClient): unknown;
    verify?(client: PgClient, done: (error?: Error) => void): void;
  };
}

/** Connects `client`, and closes it when `signal` is aborted. */
export async function connectPgClient(client: PgClient, signal: AbortSignal): Promise<void> {
  // An error without a listener would end the process. The next statement fails instead.
  client.on("error", () => {});
  addAbortListener(signal, () => {
    client.end();
    // `end` waits for the server to close the socket, which an unresponsive server never does.
    client.connection?.stream?.destroy();
  });
  await client.connect();
  client.unref();
}

/** Connects as a `pg` pool does: with its client class, its options and its hooks, in its order. */
export function createPgPoolConnect(pgPool: object): Connect {
  const pool = pgPool as PgPool;
  const statements = new PreparedStatements();
  return async (signal) => {
    const { options } = pool;
    // @ts-ignore: the driver ships no types, and an application need not install them.
    const Client = pool.Client ?? (await import("pg")).default.Client;
    const client = new Client(options) as PgClient;
    await connectPgClient(client, signal);
    await options.onConnect?.(client);
    pool.emit("connect", client);
    client.once("end", () => pool.emit("remove", client));
    if (options.verify) await promisify(options.verify)(client);
    return statements.adapt(client);
  };
}

/** The server has no statement of that name, or already has one. In both cases nothing was run. */
const STATEMENT_NAME_ERRORS = ["26000", "42P05"];

/**
 * Names the statements of one pool, because `pg` prepares only named ones. None may run in a
 * transaction, which an error in `STATEMENT_NAME_ERRORS` would abort.
 */
export class PreparedStatements {
  readonly #namesByText = new Map<string, string>();
  /** False behind a pooler such as PgBouncer, which may route each statement to another session. */
  #shouldPrepare: boolean;

  constructor(shouldPrepare = true) {
    this.#shouldPrepare = shouldPrepare;
  }

  adapt(client: PgClient): Query {
    return async (text, values) => {
      // Without parameters, `text` may contain several statements.
      if (this.#shouldPrepare && values.length > 0) {
        try {
          return (await client.query({ text, values, name: this.#getName(text) })).rows;
        } catch (error) {
          if (!STATEMENT_NAME_ERRORS.includes(getSqlState(error))) throw error;
          this.#shouldPrepare = false;
        }
      }
      return (await client.query({ text, values })).rows;
    };
  }

  /** The name is a hash of `text`, because a pooler may share prepared statements between processes. */
  #getName(text: string): string {
    let name = this.#namesByText.get(text);
    if (name === undefined) {
      name = `oncekey_${createHash("sha256").update(text).digest("base64url")}`;
      this.#namesByText.set(text, name);
    }
    return name;
  }
}
