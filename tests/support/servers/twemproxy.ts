import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { findFreePort } from "./port.ts";
import { findProgram } from "./program.ts";
import { launchServer, type Server } from "./server.ts";
import { withWorkspace } from "./workspace.ts";

/** Starts a twemproxy that distributes keys over `shards` by consistent hashing. */
export async function startTwemproxy(shards: Server[]): Promise<Server> {
  const file = await findProgram("nutcracker");
  const statsPort = await findFreePort();
  const formatConfig = (port: number) => `
shards:
  listen: 127.0.0.1:${port}
  redis: true
  hash: fnv1a_64
  distribution: ketama
  servers:
${shards.map((shard, index) => `    - 127.0.0.1:${shard.port}:1 shard${index}`).join("\n")}
`;
  const proxy = await withWorkspace("twemproxy", (workspace) =>
    launchServer(workspace, {
      file,
      args: (port) => [
        `--conf-file=${workspace.write("config.yml", formatConfig(port))}`,
        "--stats-addr=127.0.0.1",
        `--stats-port=${statsPort}`,
        "--output=log",
      ],
      url: (port) => `redis://127.0.0.1:${port}`,
      ready: /started on pid/,
    }));
  // It logs its last line before it listens.
  while (!await isListening(proxy.port)) await sleep(10);
  return proxy;
}

function isListening(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect({ host: "127.0.0.1", port }, () => {
      socket.destroy();
      resolve(true);
    });
    socket.once("error", () => resolve(false));
  });
}
