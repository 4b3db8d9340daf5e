// Replicas, proxies and temporary settings for the Redis tests.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { redis } from "../../support/clients.ts";
import { waitUntil } from "../../support/http.ts";
import { type Server, startRedis } from "../../support/servers/mod.ts";

/** Starts a replica of `primary`, and resolves once it has acknowledged a write. */
export async function startReplica(primary: Server): Promise<Server> {
  const replica = await startRedis({ args: ["--replicaof", "127.0.0.1", `${primary.port}`] });
  const online = new RegExp(`port=${replica.port},state=online,offset=[1-9]`);
  await waitUntil(async () => {
    await redis(["INCR", "replication-probe"], primary.url);
    return online.test(String(await redis(["INFO", "replication"], primary.url)));
  });
  return replica;
}

/** Freezes `server` until the result is disposed. */
export function freezeServer(server: Server): Disposable {
  server.freeze();
  return { [Symbol.dispose]: () => server.thaw() };
}

/** Applies `settings` with CONFIG SET, and restores the previous values on disposal. */
export async function overrideConfig({ url }: Server, settings: Record<string, string>) {
  const previous = await redis(["CONFIG", "GET", ...Object.keys(settings)], url) as string[];
  await redis(["CONFIG", "SET", ...Object.entries(settings).flat()], url);
  return { [Symbol.asyncDispose]: () => redis(["CONFIG", "SET", ...previous], url) };
}

/** Creates a user with the ACL `rules`, and returns the server's URL with that user's credentials. */
export async function createUser({ url }: Server, username: string, rules: string) {
  await redis(["ACL", "SETUSER", username, "on", ">secret", ...rules.split(" ")], url);
  return Object.assign(new URL(url), { username, password: "secret" }).href;
}

const identity = (text) => text;

/**
 * Starts a loopback proxy that edits the traffic, so that a real server behaves as a hosted one does. The
 * functions get each chunk as Latin-1 text, so the messages that they match must be short.
 */
export async function startEditingProxy(
  server: Server,
  { editRequest = identity, editReply = identity } = {},
) {
  const sockets = new Set();
  let targetPort = server.port;
  const forward = (from, to, edit) => {
    sockets.add(from);
    from.setNoDelay(true).on("error", () => {}).on("close", () => to.destroy());
    from.on("data", (chunk) => to.write(Buffer.from(edit(chunk.toString("latin1")), "latin1")));
  };
  const listener = createServer((client) => {
    const upstream = connect({ host: "127.0.0.1", port: targetPort });
    forward(client, upstream, editRequest);
    forward(upstream, client, editReply);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  return {
    url: Object.assign(new URL(server.url), { port: listener.address().port }).href,
    /** As a DNS change does, it affects only new connections. */
    setTarget({ port }: Server) {
      targetPort = port;
    },
    [Symbol.asyncDispose]() {
      for (const socket of sockets) socket.destroy();
      return new Promise((resolve) => listener.close(resolve));
    },
  };
}
