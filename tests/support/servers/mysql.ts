import { join } from "node:path";
import process from "node:process";
import { createCertificates } from "./certificates.ts";
import { findProgram } from "./program.ts";
import { launchServer, type Server } from "./server.ts";
import { withWorkspace, type Workspace } from "./workspace.ts";

export interface MysqlOptions {
  /** Settings that override the defaults, such as `{ max_allowed_packet: "1M" }`. */
  settings?: Record<string, string>;
  /** Also serves TLS. Its URL asks for it. */
  tls?: boolean;
}

/** Ignores the machine's option files, which may name another server's socket, port or directory. */
const NO_DEFAULTS = "--no-defaults";

/**
 * Starts a MariaDB whose commits are durable, with an empty database `app`. `MARIADB_BIN` may name
 * its directory. If `MYSQL_BIN` names the directory of a MySQL, it starts that instead.
 */
export function startMysql({ settings, tls }: MysqlOptions = {}): Promise<Server> {
  return withWorkspace("mysql", async (workspace) => {
    const { directory } = workspace;
    const directoryFlags = [`--datadir=${join(directory, "data")}`, `--tmpdir=${directory}`];
    const install = process.env.MYSQL_BIN ? installMysql : installMariadb;
    const command = await install(workspace, directoryFlags);
    const certificates = tls ? await createCertificates(workspace) : undefined;
    const flags = Object.entries({
      bind_address: "127.0.0.1",
      socket: join(directory, "socket"),
      pid_file: join(directory, "pid"),
      init_file: workspace.write("init.sql", "create database if not exists app;\n"),
      max_connections: "500",
      ...certificates && { ssl_cert: certificates.certFile, ssl_key: certificates.keyFile },
      ...settings,
    }).map(([name, value]) => `--${name}=${value}`);

    return launchServer(workspace, {
      file: command.file,
      args: (port) => [NO_DEFAULTS, ...directoryFlags, ...command.args, `--port=${port}`, ...flags],
      url: (port) => `mysql://root@127.0.0.1:${port}/app${tls ? "?ssl-mode=VERIFY_IDENTITY" : ""}`,
      ready: /ready for connections/,
      certificates,
    });
  });
}

async function installMariadb(workspace: Workspace, directoryFlags: string[]) {
  const file = await findProgram("mariadbd");
  // The installer needs it, and Debian has it in another package.
  await findProgram("my_print_defaults");
  const args = ["--innodb-log-file-size=32M"];
  await workspace.run(await findProgram("mariadb-install-db"), [
    ...[NO_DEFAULTS, ...directoryFlags, ...args],
    ...["--auth-root-authentication-method=normal", "--skip-test-db"],
  ]);
  return { file, args };
}

async function installMysql(workspace: Workspace, directoryFlags: string[]) {
  const file = join(process.env.MYSQL_BIN!, "mysqld");
  await workspace.run(file, [NO_DEFAULTS, ...directoryFlags, "--initialize-insecure"]);
  // Its second protocol would listen on a fixed port.
  return { file, args: ["--mysqlx=OFF"] };
}
