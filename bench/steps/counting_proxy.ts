// A loopback proxy that counts the round trips and the bytes that its clients send to a store.

import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";

export interface CountingProxy extends AsyncDisposable {
  /** The store's URL, with the proxy's address. */
  readonly url: string;
  readonly counts: { roundTrips: number; bytesSent: number };
}

export async function startCountingProxy(storeUrl: string): Promise<CountingProxy> {
  const url = new URL(storeUrl);
  const target = { host: url.hostname, port: Number(url.port), noDelay: true };
  const counts = { roundTrips: 0, bytesSent: 0 };

  const listener = createServer({ noDelay: true }, (client) => {
    const server = connect(target);
    // All data that a client sends before the server's next reply counts as one round trip.
    let isAwaitingReply = false;
    client.on("data", (chunk) => {
      if (!isAwaitingReply) counts.roundTrips++;
      isAwaitingReply = true;
      counts.bytesSent += chunk.length;
    });
    server.on("data", () => {
      isAwaitingReply = false;
    });
    client.on("error", () => server.destroy()).pipe(server);
    server.on("error", () => client.destroy()).pipe(client);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  url.host = `127.0.0.1:${(listener.address() as AddressInfo).port}`;

  async function close(): Promise<void> {
    await once(listener.close(), "close");
  }
  return { url: url.href, counts, [Symbol.asyncDispose]: close };
}
