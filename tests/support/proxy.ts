import type { Buffer } from "node:buffer";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** A loopback TCP proxy that injects network faults. */
export interface Proxy extends AsyncDisposable {
  /** The target's URL, with the proxy's address. */
  readonly url: string;
  readonly port: number;
  /** Destroys the current connections. */
  cut(): void;
  /** Delays bytes by `ms` in each direction, in order. 0 disables it. */
  delay(ms: number): void;
  /** Limits the bandwidth to the server, over all connections. 0 disables it. */
  throttle(bytesPerSecond: number): void;
  /** Discards all bytes, on existing and new connections. */
  blackhole(): void;
  /** Drops existing and new connections. */
  refuse(): void;
  /** Ends `blackhole` or `refuse`. A connection that lost bytes stays silent for ever. */
  restore(): void;
  /** Whether a connection that lost bytes is still open. */
  hasSilentConnection(): boolean;
  /** Once: forwards the next client chunk that matches, then closes the connection when the reply arrives. */
  dropReplyTo(pattern: RegExp): void;
  close(): Promise<void>;
}

interface ProxiedConnection {
  client: Socket;
  /** Absent if the client connected to the black hole. */
  server?: Socket;
  /** It lost bytes, so nothing passes any more. */
  silent?: boolean;
  /** It is closed when the server next sends bytes. */
  dropsNextReply?: boolean;
}

const PACKET_BYTES = 1500;

/** Starts a proxy to the host and port of a Redis, Postgres or other URL. */
export async function startProxy(targetUrl: string): Promise<Proxy> {
  const url = new URL(targetUrl);
  const target = {
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port || (url.protocol.startsWith("redis") ? 6379 : 5432)),
  };
  const connections = new Set<ProxiedConnection>();
  let mode: "forward" | "blackhole" | "refuse" = "forward";
  let latency = 0;
  let bandwidth = 0;
  let busyUntil = 0;
  let trigger: RegExp | undefined;

  /** Queues bytes for the throttled link, and returns their transmission delay. */
  function getTransmissionDelay(bytes: number): number {
    const now = performance.now();
    busyUntil = Math.max(busyUntil, now) + bytes / bandwidth * 1000;
    return busyUntil - now;
  }

  function destroy(connection: ProxiedConnection): void {
    connections.delete(connection);
    connection.client.destroy();
    connection.server?.destroy();
  }

  function relay(connection: ProxiedConnection, from: Socket, to: Socket): void {
    const schedule = createOrderedScheduler();
    const isDropped = () => connection.silent ||= mode === "blackhole";
    const forward = (chunk: Buffer) => {
      if (isDropped() || !to.writable) return;
      if (from === connection.server && connection.dropsNextReply) return destroy(connection);
      if (from === connection.client && trigger && chunk.toString("latin1").search(trigger) >= 0) {
        trigger = undefined;
        connection.dropsNextReply = true;
      }
      if (!to.write(chunk)) from.pause();
    };
    const onClose = () => {
      if (!isDropped()) to.end(() => destroy(connection));
      else if (from === connection.client && mode !== "blackhole") destroy(connection);
    };
    from.on("data", (chunk: Buffer) => {
      if (isDropped()) return;
      if (!bandwidth || from === connection.server) return schedule(latency, () => forward(chunk));
      for (let start = 0; start < chunk.length; start += PACKET_BYTES) {
        const packet = chunk.subarray(start, start + PACKET_BYTES);
        schedule(latency + getTransmissionDelay(packet.length), () => forward(packet));
      }
    });
    from.on("close", () => schedule(latency, onClose));
    to.on("drain", () => from.resume()).on("close", () => from.resume());
  }

  const listener = createServer((client) => {
    const connection: ProxiedConnection = { client: configureSocket(client) };
    connections.add(connection);
    if (mode === "refuse") return destroy(connection);
    if (mode === "blackhole") return void client.resume().on("close", () => destroy(connection));
    connection.server = configureSocket(connect(target));
    relay(connection, client, connection.server);
    relay(connection, connection.server, client);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const { port } = listener.address() as AddressInfo;
  url.host = `127.0.0.1:${port}`;

  const cut = () => connections.forEach(destroy);
  const refuse = () => {
    mode = "refuse";
    cut();
  };
  const close = () => {
    refuse();
    return new Promise<void>((resolve) => listener.close(() => resolve()));
  };
  return {
    url: url.href,
    port,
    cut,
    delay: (ms) => void (latency = ms),
    throttle: (bytesPerSecond) => void (bandwidth = bytesPerSecond),
    blackhole: () => void (mode = "blackhole"),
    refuse,
    restore() {
      mode = "forward";
      // Only now does the server learn of the clients that disconnected during the partition.
      for (const connection of connections) {
        if (connection.silent && connection.client.destroyed) destroy(connection);
      }
    },
    hasSilentConnection: () => [...connections].some(({ silent, server }) => silent || !server),
    dropReplyTo: (pattern) => void (trigger = pattern),
    close,
    [Symbol.asyncDispose]: close,
  };
}

/** An error needs no handling of its own, since "close" follows it. */
function configureSocket(socket: Socket): Socket {
  return socket.setNoDelay(true).on("error", () => {});
}

/** Runs each callback after its delay, but never before an earlier callback. */
function createOrderedScheduler(): (ms: number, callback: () => void) => void {
  const queue: { callback: () => void; isDue: boolean }[] = [];
  return (ms, callback) => {
    const entry = { callback, isDue: false };
    const release = () => {
      entry.isDue = true;
      while (queue[0]?.isDue) queue.shift()!.callback();
    };
    queue.push(entry);
    if (ms > 0) setTimeout(release, ms);
    else release();
  };
}
