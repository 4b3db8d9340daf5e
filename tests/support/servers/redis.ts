import { createCertificates } from "./certificates.ts";
import { findProgram } from "./program.ts";
import { launchServer, type Server } from "./server.ts";
import { withWorkspace } from "./workspace.ts";

export interface RedisOptions {
  /** Arguments that override the defaults, such as `["--appendonly", "no"]`. Do not change the logging. */
  args?: string[];
  password?: string;
  /** Serves TLS only, at a `rediss:` URL. */
  tls?: boolean;
}

/**
 * Starts a Redis with an append-only file, which the store requires. By default the file is never
 * synced, so it survives `kill()` at little cost. `REDIS_BIN` may name the program's directory.
 */
export async function startRedis({ args = [], password, tls }: RedisOptions = {}): Promise<Server> {
  const file = await findProgram("redis-server");
  const credentials = password ? `:${encodeURIComponent(password)}@` : "";
  return withWorkspace("redis", async (workspace) => {
    const certificates = tls ? await createCertificates(workspace) : undefined;
    const settings = (port: number) => ({
      bind: "127.0.0.1",
      port: tls ? 0 : port,
      save: "",
      appendonly: "yes",
      appendfsync: "no",
      "repl-diskless-sync-delay": 0,
      ...password && { requirepass: password },
      ...certificates && {
        "tls-port": port,
        "tls-cert-file": certificates.certFile,
        "tls-key-file": certificates.keyFile,
        "tls-auth-clients": "no",
      },
    });
    return launchServer(workspace, {
      file,
      args: (port) => [
        ...Object.entries(settings(port)).flatMap(([name, value]) => [`--${name}`, `${value}`]),
        ...args,
      ],
      url: (port) => `${tls ? "rediss" : "redis"}://${credentials}127.0.0.1:${port}`,
      ready: /Ready to accept connections/,
      certificates,
    });
  });
}
