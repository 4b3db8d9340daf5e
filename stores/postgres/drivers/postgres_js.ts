// A postgres.js instance cannot open a connection outside its pool, and does not expose the function
// that created it. So `pg` opens the dedicated connections, with the instance's parsed options.

import { addAbortListener, once } from "node:events";
import { connect, type Socket } from "node:net";
import type { ConnectionOptions } from "node:tls";
// @ts-ignore: the driver ships no types, and an application need not install them.
import pg from "pg";
import type { Connect } from "../../sql/connection.ts";
import { readColumn } from "../statements.ts";
import { type PgClient, PreparedStatements } from "./pg.ts";
import { connectWithAuthPolicy } from "./pg_auth.ts";

type Credential = string | (() => string | Promise<string>);

export interface PostgresJsOptions {
  host: string[];
  port: number[];
  path: string | false;
  socket?(options: PostgresJsOptions, host: string, port: number): Socket | Promise<Socket>;
  user: Credential;
  pass: Credential;
  database: string | null;
  /** Startup parameters, such as `role`. */
  connection: Record<string, unknown>;
  ssl: boolean | string | ConnectionOptions;
  sslnegotiation?: string | null;
  channel_binding?: string;
  require_auth?: string | null;
  prepare: boolean;
}

/** Connects to the only host, or to the first of several that accepts writes. */
export function createPostgresJsConnect(options: PostgresJsOptions): Connect {
  const statements = new PreparedStatements(options.prepare);
  const hostCount = options.host.length;
  // Kept between calls, so that a host that timed out is not the first to be tried again.
  let nextHostIndex = 0;
  return async (signal) => {
    for (let attempt = 1;; attempt++) {
      const hostIndex = nextHostIndex;
      nextHostIndex = (hostIndex + 1) % hostCount;
      try {
        const client = await connectToHost(options, hostIndex, signal);
        if (hostCount > 1) await requireWritable(client);
        nextHostIndex = hostIndex;
        return statements.adapt(client);
      } catch (error) {
        if (attempt === hostCount || signal.aborted) throw error;
      }
    }
  };
}

async function requireWritable(client: PgClient): Promise<void> {
  const { rows } = await client.query({ text: "show transaction_read_only", values: [] });
  if (readColumn(rows)[0] === "off") return;
  client.end();
  throw new Error("The server is read-only (transaction_read_only is on)");
}

async function connectToHost(
  options: PostgresJsOptions,
  hostIndex: number,
  signal: AbortSignal,
): Promise<PgClient> {
  const host = options.host[hostIndex]!;
  const port = options.port[hostIndex] ?? options.port[0]!;
  const user = await resolveCredential(options.user);
  const ssl = toTlsOptions(options.ssl);
  const socket = await openSocket(options, host, port, signal);
  const client = new pg.Client({
    stream: () => socket,
    // The socket is already open, so `pg` uses `host` only as the name of the TLS server.
    host: (ssl && ssl.servername) || host,
    port,
    user,
    password: options.pass ? () => resolveCredential(options.pass) : undefined,
    database: options.database ?? user,
    ssl,
    sslnegotiation: options.sslnegotiation ?? "postgres",
    enableChannelBinding: options.channel_binding !== "disable",
  } as pg.ClientConfig) as unknown as PgClient;
  const policy = { channelBinding: options.channel_binding, requireAuth: options.require_auth };

  try {
    setStartupParameters(client, { user, database: options.database, ...options.connection });
    await connectWithAuthPolicy(client, policy, signal);
    return client;
  } catch (error) {
    socket.destroy();
    const isTlsOptional = options.ssl === "prefer" || options.ssl === "allow";
    if (!isTlsOptional || !/does not support SSL/.test(String(error))) throw error;
    return await connectToHost({ ...options, ssl: false }, hostIndex, signal);
  }
}

/** Overrides a private method. The public alternative is the `options` parameter, which PgBouncer rejects. */
function setStartupParameters(client: PgClient, parameters: Record<string, unknown>): void {
  // Without the parameters, the session could have another role.
  if (!("getStartupConf" in client)) {
    throw new Error('This version of "pg" cannot set startup parameters. Use openStore(url)');
  }
  const entries = Object.entries(parameters)
    .filter(([, value]) => value !== undefined && value !== null && value !== "")
    .map(([name, value]) => [name, String(value)]);
  client.getStartupConf = () => Object.fromEntries(entries);
}

async function resolveCredential(credential: Credential): Promise<string> {
  return typeof credential === "function" ? await credential() : credential;
}

/** Verifies the server's certificate in every mode in which postgres.js does. */
function toTlsOptions(ssl: PostgresJsOptions["ssl"]): ConnectionOptions | false {
  if (!ssl || ssl === "disable") return false;
  // A copy, because `pg` makes `key` non-enumerable, which would hide it from postgres.js.
  if (typeof ssl === "object") return { ...ssl };
  return ["require", "allow", "prefer"].includes(String(ssl)) ? { rejectUnauthorized: false } : {};
}

/** Opens a socket, and adds the methods that `pg` calls on one that it opens itself. */
async function openSocket(
  options: PostgresJsOptions,
  host: string,
  port: number,
  signal: AbortSignal,
): Promise<Socket> {
  const { path } = options;
  const socket = await options.socket?.(options, host, port) ??
    connect(path ? { path } : { host, port });
  addAbortListener(signal, () => socket.destroy());
  if (socket.connecting) await once(socket, "connect", { signal });
  // The `socket` option may return any duplex stream, such as an SSH channel.
  socket.setNoDelay ??= () => socket;
  socket.unref ??= () => socket;
  return Object.assign(socket, { connect: () => queueMicrotask(() => socket.emit("connect")) });
}
