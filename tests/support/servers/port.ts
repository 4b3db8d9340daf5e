import { randomInt } from "node:crypto";
import { createServer } from "node:net";

/**
 * A free loopback port. It lies below the range that outgoing connections use, so that none takes
 * it while its server is down, and so does the Redis Cluster bus, 10,000 higher.
 */
export async function findFreePort(): Promise<number> {
  for (let tries = 0; tries < 100; tries++) {
    const port = randomInt(10_000, 20_000);
    if (await isFree(port)) return port;
  }
  throw new Error("Found no free port on 127.0.0.1");
}

function isFree(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const probe = createServer().once("error", () => resolve(false));
    probe.listen(port, "127.0.0.1", () => probe.close(() => resolve(true)));
  });
}
