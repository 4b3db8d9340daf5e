import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../command.ts";
import { findProgram } from "./program.ts";
import { type RedisOptions, startRedis } from "./redis.ts";
import type { Server } from "./server.ts";

export interface ClusterOptions extends Omit<RedisOptions, "tls"> {
  /** Adds a replica of each master. They come last in `nodes`. */
  replicas?: boolean;
}

/** Three masters that share the slots evenly. */
export interface RedisCluster extends AsyncDisposable {
  /** The URL of the first node. */
  readonly url: string;
  readonly nodes: Server[];
  stop(): Promise<void>;
}

const FORM_TIMEOUT_MS = 30_000;

/** Starts a Redis Cluster, and resolves once every node reports `cluster_state:ok`. */
export async function startRedisCluster(
  { args = [], password, replicas }: ClusterOptions = {},
): Promise<RedisCluster> {
  const cli = await findProgram("redis-cli");
  const flags = ["--cluster-yes", ...password ? ["--no-auth-warning", "-a", password] : []];
  const runCli = (...args: string[]) => run(cli, [...flags, ...args], { timeout: FORM_TIMEOUT_MS });
  const nodes: Server[] = [];
  const stop = async () => void await Promise.all(nodes.map((node) => node.stop()));
  try {
    const options = { password, args: ["--cluster-enabled", "yes", ...args] };
    while (nodes.length < (replicas ? 6 : 3)) nodes.push(await startRedis(options));
    const addresses = nodes.map(({ port }) => `127.0.0.1:${port}`);
    await runCli("--cluster", "create", ...addresses, "--cluster-replicas", replicas ? "1" : "0");

    const deadline = Date.now() + FORM_TIMEOUT_MS;
    for (const { port } of nodes) {
      while (!(await runCli("-p", `${port}`, "cluster", "info")).includes("cluster_state:ok")) {
        if (Date.now() > deadline) throw new Error(`The cluster did not form on port ${port}`);
        await sleep(50);
      }
    }
  } catch (error) {
    await stop();
    throw error;
  }
  return { url: nodes[0].url, nodes, stop, [Symbol.asyncDispose]: stop };
}
