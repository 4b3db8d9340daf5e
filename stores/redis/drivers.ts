// Opens the store's own connections: with `@redis/client`, or on Bun with its faster native client.

import { addAbortListener } from "node:events";
import { createClient } from "@redis/client";
import { BUN, IS_BUN_1_5_OR_LATER } from "../../internal/platform.ts";

export interface NodeOptions {
  host: string;
  port: number;
  username?: string;
  password?: string;
  database?: number;
  tls?: { ca?: string; servername?: string };
}

/** Sends one command on an open connection. */
export type Send = (command: string[]) => Promise<unknown>;

/**
 * Opens a connection that never reconnects. Aborting `signal` closes it, even while it is being opened,
 * and `onError` is called when it breaks.
 */
export async function connectDriver(
  options: NodeOptions,
  signal: AbortSignal,
  onError: (error: Error) => void,
): Promise<Send> {
  // The native client needs RESP3, which some proxies reject, and its errors do not name their cause.
  const isNative = IS_BUN_1_5_OR_LATER && !options.tls;
  const send = isNative && await connectBunClient(options, signal, onError).catch(() => undefined);
  signal.throwIfAborted();
  return send || await connectNodeRedis(options, signal, onError);
}

async function connectNodeRedis(
  { host, port, tls, ...credentials }: NodeOptions,
  signal: AbortSignal,
  onError: (error: Error) => void,
): Promise<Send> {
  // `signal` also destroys a socket that is still connecting, which the driver's destroy() does not.
  const socket = { host, port, signal, reconnectStrategy: false as const };
  const client = createClient({
    ...credentials,
    socket: tls ? { ...socket, ...tls, tls: true } : socket,
    RESP: 2,
    disableClientInfo: true,
    // The driver's own timeout creates a timer for each command.
    commandOptions: { timeout: undefined },
  });
  client.on("error", onError);
  addAbortListener(signal, () => client.destroy());
  await client.connect();
  return (command) => client.sendCommand(command);
}

async function connectBunClient(
  { host, port, username = "", password = "", database = 0 }: NodeOptions,
  signal: AbortSignal,
  onError: (error: Error) => void,
): Promise<Send> {
  const credentials = `${encodeURIComponent(username)}:${encodeURIComponent(password)}@`;
  const address = `${host.includes(":") ? `[${host}]` : host}:${port}`;
  const url = `redis://${username || password ? credentials : ""}${address}/${database}`;
  const client = new BUN!.RedisClient(url, { autoReconnect: false });
  addAbortListener(signal, () => client.close());
  await client.connect();
  client.onclose = onError;
  return (command) => client.send(command[0]!, command.slice(1));
}
