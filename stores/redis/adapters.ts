import { Batcher } from "../batcher.ts";
import { checkClient } from "../driver_shapes.ts";

/**
 * Sends one command and resolves with its reply, or rejects with the server's error. `key` is the
 * only key that the command touches, for a cluster client to route by.
 */
export type RedisCommand = (name: string, args: string[], key: string) => Promise<unknown>;

/** Adapts a client, pool, cluster or Sentinel client of the `redis` package. */
export function fromNodeRedis(
  client:
    | { sendCommand(args: string[]): Promise<unknown> }
    | {
      masters: unknown;
      sendCommand(key: string, isReadonly: boolean, args: string[]): Promise<unknown>;
    }
    | { sendCommand(isReadonly: boolean, args: string[]): Promise<unknown> },
): RedisCommand {
  checkClient("fromNodeRedis", client, 'a client of the "redis" package');
  if ("masters" in client) {
    return markPooled((name, args, key) => client.sendCommand(key, false, [name, ...args]));
  }
  if (isSentinel(client)) {
    return allowManyKeys((name, args) => client.sendCommand(false, [name, ...args]));
  }
  const command = allowManyKeys((name, args) => client.sendCommand([name, ...args]));
  return "totalClients" in client ? markPooled(command) : command;
}

/** Adapts an `ioredis` client or cluster. */
export function fromIoRedis(
  client: { call(name: string, args: string[]): Promise<unknown>; isCluster?: boolean },
): RedisCommand {
  checkClient("fromIoRedis", client, 'an "ioredis" client');
  const command: RedisCommand = (name, args) => client.call(name.toLowerCase(), args);
  return client.isCluster ? markPooled(command) : allowManyKeys(command);
}

/** Adapts a `Bun.RedisClient`. */
export function fromBunRedis(
  client: { send(name: string, args: string[]): Promise<unknown> },
): RedisCommand {
  checkClient("fromBunRedis", client, "a Bun.RedisClient");
  return allowManyKeys((name, args) => client.send(name, args));
}

/** Adapts a client or cluster of `@db/redis`. Connect it with `noDelay: true`. */
export function fromDenoRedis(client: {
  sendCommand(name: string, args: string[]): Promise<unknown>;
  pipeline(): { sendCommand(name: string, args: string[]): unknown; flush(): Promise<unknown[]> };
}): RedisCommand {
  checkClient("fromDenoRedis", client, 'a "@db/redis" client');
  let pipeline: ReturnType<typeof client.pipeline>;
  try {
    pipeline = client.pipeline();
  } catch {
    // Only the cluster client has no pipeline.
    return adaptDenoRedisCluster(client);
  }
  // Without a pipeline, the driver waits for each reply before it sends the next command.
  const commands = new Batcher<[string, string[]], unknown>({
    maxConcurrency: 1,
    countBytes: ([, args]) => args.reduce((sum, arg) => sum + arg.length, 0),
    async send(batch) {
      for (const { call } of batch) pipeline.sendCommand(...call);
      const replies = await pipeline.flush();
      batch.forEach(({ resolve, reject }, index) => {
        const reply = replies[index];
        (reply instanceof Error ? reject : resolve)(reply);
      });
    },
  });
  return allowManyKeys((name, args) => commands.add([name, args]));
}

/**
 * This client cannot route a script by its key. It hashes the elements of the first argument and sends
 * that argument's `toString()`, so the argument provides the key's bytes and its own text. That is
 * undocumented: if the client hashes anything else, it follows the server's redirect.
 */
function adaptDenoRedisCluster(
  client: { sendCommand(name: string, args: string[]): Promise<unknown> },
): RedisCommand {
  return markPooled((name, [first, ...rest], key) => {
    if (first === undefined) return Promise.reject(new Error(`ERR no node to send ${name} to`));
    const routed = Object.assign([...new TextEncoder().encode(key)], { toString: () => first });
    return client.sendCommand(name, [routed as unknown as string, ...rest]);
  });
}

/** Whether `client` is a Sentinel client, or one that was leased from it. */
function isSentinel(
  client: object,
): client is { sendCommand(isReadonly: boolean, args: string[]): Promise<unknown> } {
  return "getSentinelNode" in client || "release" in client;
}

/** See `RoutedCommand` in replication.ts. */
function markPooled(command: RedisCommand): RedisCommand {
  return Object.assign(command, { isPooled: true });
}

/** See `RoutedCommand` in replication.ts. */
function allowManyKeys(command: RedisCommand): RedisCommand {
  return Object.assign(command, { allowsManyKeys: true });
}
