import { findProgram } from "./program.ts";
import { launchServer, type Server } from "./server.ts";
import { withWorkspace } from "./workspace.ts";

/**
 * Starts a PgBouncer in transaction mode in front of a Postgres. Its URL has the same user,
 * password and database, and no TLS.
 */
export async function startPgBouncer(postgresUrl: string): Promise<Server> {
  const target = new URL(postgresUrl);
  const file = await findProgram("pgbouncer");
  const quote = (encoded: string) => `"${decodeURIComponent(encoded).replaceAll('"', '""')}"`;
  const user = target.username || "postgres";

  return withWorkspace("pgbouncer", (workspace) => {
    const users = workspace.write("users.txt", `${quote(user)} ${quote(target.password)}\n`);
    const config = (port: number) =>
      [
        "[databases]",
        `* = host=${target.hostname.replace(/^\[|\]$/g, "")} port=${target.port || 5432}`,
        "[pgbouncer]",
        "pool_mode = transaction",
        "listen_addr = 127.0.0.1",
        `listen_port = ${port}`,
        "unix_socket_dir =",
        "max_client_conn = 500",
        `auth_type = ${target.password ? "scram-sha-256" : "trust"}`,
        `auth_file = ${users}`,
        "server_tls_sslmode = prefer",
        "ignore_startup_parameters = extra_float_digits",
      ].join("\n");

    return launchServer(workspace, {
      file,
      args: (port) => [workspace.write("pgbouncer.ini", `${config(port)}\n`)],
      url: (port) =>
        Object.assign(new URL(target), { username: user, host: `127.0.0.1:${port}`, search: "" })
          .href,
      ready: /process up/,
    });
  });
}
