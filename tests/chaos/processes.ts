// The child processes of a chaos run: durable stores, and this directory's scripts on either runtime.

import { spawn } from "node:child_process";
import { join } from "node:path";
import process from "node:process";
import { createInterface } from "node:readline";
import { waitForExitCode } from "../support/command.ts";
import { ROOT } from "../support/runtime.ts";
import { type Server, startMysql, startPostgres, startRedis } from "../support/servers/mod.ts";

export const STORE_KINDS = ["redis", "postgres", "mysql"] as const;
export type StoreKind = typeof STORE_KINDS[number];

export const RUNTIMES = ["deno", "bun"] as const;
export type Runtime = typeof RUNTIMES[number];

/** Starts a store that loses no acknowledged write when it is killed. */
export function startStore(kind: StoreKind): Promise<Server> {
  if (kind === "postgres") return startPostgres();
  if (kind === "mysql") return startMysql();
  return startRedis({ args: ["--appendonly", "yes", "--appendfsync", "always"] });
}

/** A running script. It must exit when its standard input ends, so that it cannot outlive this process. */
export interface Script extends AsyncDisposable {
  readonly pid: number;
  writeLine(line: string): void;
  readLine(): Promise<string>;
  sendSignal(name: "SIGSTOP" | "SIGCONT"): void;
  /** Sends `SIGKILL`, and waits for the exit. Rejects if the script had already exited. */
  kill(): Promise<void>;
}

const COMMANDS: Record<Runtime, [string, ...string[]]> = {
  deno: [process.execPath, "run", "-A", "--v8-flags=--expose-gc"],
  bun: [join(ROOT, "node_modules", ".bin", "bun"), "--expose-gc"],
};

export function startScript(runtime: Runtime, name: string, ...args: string[]): Script {
  const [file, ...flags] = COMMANDS[runtime];
  const child = spawn(file, [...flags, join(import.meta.dirname!, name), ...args], {
    cwd: ROOT,
    stdio: ["pipe", "pipe", "inherit"],
  });
  const exited = waitForExitCode(child);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const createExitError = () => new Error(`${name} exited unexpectedly on ${runtime}`);
  // A suspended process cannot detect the end of its standard input.
  const sendKill = () => child.kill("SIGKILL");
  process.setMaxListeners(0).on("exit", sendKill);

  async function kill(): Promise<void> {
    process.off("exit", sendKill);
    sendKill();
    await exited;
    if (child.signalCode !== "SIGKILL") throw createExitError();
  }
  return {
    pid: child.pid!,
    writeLine(line) {
      child.stdin.write(`${line}\n`);
    },
    readLine: async () => (await lines.next()).value ?? Promise.reject(createExitError()),
    sendSignal(name) {
      process.kill(child.pid!, name);
    },
    kill,
    [Symbol.asyncDispose]: kill,
  };
}
