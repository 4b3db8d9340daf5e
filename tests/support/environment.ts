import { join } from "node:path";
import process from "node:process";
import { run } from "./command.ts";
import { installNode } from "./node.ts";
import { ROOT } from "./runtime.ts";
import { type Server, startMysql, startPostgres, startRedis } from "./servers/mod.ts";

/** The servers and runtimes that tests and benchmarks use. */
export interface Environment extends AsyncDisposable {
  readonly redisUrl: string;
  readonly postgresUrl: string;
  readonly mysqlUrl: string;
  /** The environment variables for a child process: this process's own, and those named here. */
  readonly variables:
    & NodeJS.ProcessEnv
    & Record<"REDIS_URL" | "POSTGRES_URL" | "MYSQL_URL", string>
    & Record<"DENO_BIN" | "BUN_BIN" | "NODE_BIN", string>;
  /** Stops the servers that it started. */
  stop(): Promise<void>;
}

/** Starts a Redis, a Postgres and a MariaDB, unless `REDIS_URL`, `POSTGRES_URL` or `MYSQL_URL` is set. */
export async function startEnvironment(): Promise<Environment> {
  const DENO_BIN = process.versions.deno ? process.execPath : process.env.DENO_BIN ?? "deno";
  const BUN_BIN = await installBun(DENO_BIN);
  const NODE_BIN = await installNode();
  const servers: Server[] = [];
  const stop = async () => void await Promise.all(servers.map((server) => server.stop()));
  const register = (server: Server) => {
    servers.push(server);
    return server.url;
  };
  try {
    const REDIS_URL = process.env.REDIS_URL || register(await startRedis());
    const POSTGRES_URL = process.env.POSTGRES_URL || register(await startPostgres());
    const MYSQL_URL = process.env.MYSQL_URL || register(await startMysql());
    const urls = { REDIS_URL, POSTGRES_URL, MYSQL_URL };
    return {
      redisUrl: REDIS_URL,
      postgresUrl: POSTGRES_URL,
      mysqlUrl: MYSQL_URL,
      variables: { ...process.env, ...urls, DENO_BIN, BUN_BIN, NODE_BIN },
      stop,
      [Symbol.asyncDispose]: stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** Bun's package holds a placeholder until its install script has run, so this tests it by running it. */
async function installBun(deno: string): Promise<string> {
  const bun = join(ROOT, "node_modules", ".bin", "bun");
  try {
    await run(bun, ["--version"]);
  } catch {
    console.error("Bun is missing: installing the development dependencies");
    await run(deno, ["install"], { cwd: ROOT });
    await run(bun, ["--version"]);
  }
  return bun;
}
