import { realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { createCertificates } from "./certificates.ts";
import { findProgram } from "./program.ts";
import { launchServer, type Server } from "./server.ts";
import { withWorkspace } from "./workspace.ts";

export interface PostgresOptions {
  /** Settings that override the defaults, such as `{ max_connections: "10" }`. Do not change the logging. */
  settings?: Record<string, string>;
  /** The password of the user `postgres`, checked with SCRAM. */
  password?: string;
  /** Serves TLS only, at a URL with `sslmode=verify-full`. */
  tls?: boolean;
}

// A killed Postgres leaves a System V segment behind. Line 7 of its pid file has the id.
const FREE_SEGMENT = `ipcrm -m $(awk 'NR == 7 { print $2 }' data/postmaster.pid)`;

/** Starts a Postgres whose commits are durable. `POSTGRES_BIN` may name its directory. */
export async function startPostgres(options: PostgresOptions = {}): Promise<Server> {
  const { password, tls } = options;
  const initdb = realpathSync(await findProgram("initdb"));
  const credentials = password ? `postgres:${encodeURIComponent(password)}` : "postgres";
  const query = tls ? "?sslmode=verify-full" : "";
  const method = password ? "scram-sha-256" : "trust";

  return withWorkspace("postgres", async (workspace) => {
    await workspace.run(initdb, [
      ...["--pgdata=data", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"],
      `--auth=${method}`,
      ...password ? [`--pwfile=${workspace.write("password", password)}`] : [],
    ]);
    const certificates = tls ? await createCertificates(workspace) : undefined;
    const access = `${tls ? "hostssl" : "host"} all all 127.0.0.1/32 ${method}\n`;
    const settings = Object.entries({
      listen_addresses: "127.0.0.1",
      unix_socket_directories: "",
      hba_file: workspace.write("pg_hba.conf", access),
      max_connections: "300",
      // Inside the data directory, where a kill cannot leak it.
      dynamic_shared_memory_type: "mmap",
      ...certificates && {
        ssl: "on",
        ssl_cert_file: certificates.certFile,
        ssl_key_file: certificates.keyFile,
      },
      ...options.settings,
    }).flatMap(([name, value]) => ["-c", `${name}=${value}`]);

    return launchServer(workspace, {
      // The one beside initdb is of the same version.
      file: join(dirname(initdb), "postgres"),
      args: (port) => ["-D", "data", "-p", `${port}`, ...settings],
      url: (port) => `postgres://${credentials}@127.0.0.1:${port}/postgres${query}`,
      ready: /ready to accept connections/,
      certificates,
    });
  }, FREE_SEGMENT);
}
