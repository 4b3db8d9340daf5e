import { findProgram } from "./program.ts";
import { launchServer, type Server } from "./server.ts";
import { withWorkspace } from "./workspace.ts";

/** Starts a Redis Sentinel with a quorum of 1, which monitors `primary` under `name`. */
export async function startSentinel(name: string, primary: Server): Promise<Server> {
  const file = await findProgram("redis-server");
  const formatConfig = (port: number) => `
bind 127.0.0.1
port ${port}
sentinel monitor ${name} 127.0.0.1 ${primary.port} 1
`;
  return withWorkspace("sentinel", (workspace) =>
    launchServer(workspace, {
      file,
      args: (port) => [workspace.write("sentinel.conf", formatConfig(port)), "--sentinel"],
      url: (port) => `redis://127.0.0.1:${port}`,
      ready: /\+monitor master/,
    }));
}
