import { type ChildProcess, spawnSync } from "node:child_process";
import { closeSync, openSync, readFileSync } from "node:fs";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { waitForExitCode } from "../command.ts";
import type { Certificates } from "./certificates.ts";
import { findFreePort } from "./port.ts";
import { findProgram } from "./program.ts";
import type { Workspace } from "./workspace.ts";

/** A temporary server on loopback. */
export interface Server extends AsyncDisposable {
  readonly url: string;
  readonly port: number;
  /** With TLS: the CA certificate to trust, as PEM text. */
  readonly ca?: string;
  /** With TLS: the file that holds {@linkcode ca}. */
  readonly caFile?: string;
  /** Its main process, which changes with each start. */
  readonly pid: number;
  /** Stops it permanently and deletes its data. */
  stop(): Promise<void>;
  /** Ends all of its processes with `SIGKILL`, and keeps its data. */
  kill(): Promise<void>;
  /** Starts it again on the same port and data, unless it is running. */
  start(): Promise<void>;
  /** Suspends all of its processes. */
  freeze(): void;
  /** Resumes all of its processes. */
  thaw(): void;
}

/** How to run one kind of server. */
export interface ServerDefinition {
  file: string;
  args(port: number): string[];
  url(port: number): string;
  /** The log message that shows that it is ready. Unlike a probe, this cannot come from another server. */
  ready: RegExp;
  certificates?: Certificates;
}

const START_TIMEOUT_MS = 60_000;
const MAX_START_TRIES = 5;
const POLL_MS = 10;

/** Starts a server in its workspace, and resolves once it is ready. */
export async function launchServer(
  workspace: Workspace,
  definition: ServerDefinition,
): Promise<Server> {
  const pgrep = await findProgram("pgrep");
  const ps = await findProgram("ps");
  let port: number;
  let child: ChildProcess | undefined;
  let exited: Promise<unknown>;
  let stopped = false;
  const isRunning = () => child?.exitCode === null && child.signalCode === null;

  // Each Postgres backend leads its own process group, so they are listed one by one. The main
  // process is suspended first, so that it cannot fork after the listing.
  function signalAll(name: NodeJS.Signals): number[] {
    if (!isRunning()) return [];
    const pid = child!.pid!;
    sendSignal(pid, "SIGSTOP");
    const children = spawnSync(pgrep, ["-P", `${pid}`], { encoding: "utf8" }).stdout;
    const pids = [...children.match(/\d+/g) ?? [], pid].map(Number);
    for (const each of pids) sendSignal(each, name);
    return pids;
  }

  async function kill(): Promise<void> {
    const pids = signalAll("SIGKILL");
    child?.ref();
    await exited;
    // A backend keeps its connection until it has ended, which may be well after the main process.
    while (isAnyAlive(ps, pids)) await sleep(POLL_MS);
    // This process's own clients learn of the closed connections in the next turn of its event loop.
    await sleep(POLL_MS);
  }

  // An attempt fails if another process binds the port first.
  async function start(choosePort: () => number | Promise<number>): Promise<void> {
    if (stopped) throw new Error("A stopped server has no data to start on: use kill() instead");
    for (let tryCount = 1; !isRunning(); tryCount++) {
      port = await choosePort();
      const logFile = workspace.write("log", "");
      const readLog = () => readFileSync(logFile, "utf8");
      const fd = openSync(logFile, "a");
      child = workspace.spawn(definition.file, definition.args(port), ["ignore", fd, fd]);
      exited = waitForExitCode(child);
      if (child.pid === undefined) await exited.finally(() => closeSync(fd));
      closeSync(fd);
      child.unref();

      const deadline = Date.now() + START_TIMEOUT_MS;
      while (isRunning() && Date.now() < deadline) {
        if (definition.ready.test(readLog())) return;
        await sleep(POLL_MS);
      }
      await kill();
      if (tryCount === MAX_START_TRIES || Date.now() >= deadline) {
        throw new Error(`${definition.file} did not start\n${readLog()}`);
      }
      await sleep(50 * tryCount);
    }
  }

  async function stop(): Promise<void> {
    stopped = true;
    await kill();
    await workspace.remove();
  }

  await start(findFreePort);
  return {
    url: definition.url(port!),
    port: port!,
    ca: definition.certificates?.ca,
    caFile: definition.certificates?.caFile,
    get pid() {
      return child!.pid!;
    },
    stop,
    kill,
    start: () => start(() => port),
    freeze: () => signalAll("SIGSTOP"),
    thaw: () => signalAll("SIGCONT"),
    [Symbol.asyncDispose]: stop,
  };
}

/** A zombie does not count: it has closed its files, and only waits to be reaped. */
function isAnyAlive(ps: string, pids: number[]): boolean {
  if (pids.length === 0) return false;
  const states = spawnSync(ps, ["-o", "stat=", "-p", pids.join()], { encoding: "utf8" }).stdout;
  return /^\s*[^Z\s]/m.test(states);
}

function sendSignal(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
  }
}
