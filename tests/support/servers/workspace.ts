import { type ChildProcess, spawn, type StdioOptions } from "node:child_process";
import { chownSync, mkdtempSync, writeFileSync } from "node:fs";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { readOutput, run, waitForExitCode } from "../command.ts";
import { findProgram } from "./program.ts";

/** A temporary directory in which one program runs at a time, never as root. */
export interface Workspace {
  directory: string;
  /** Writes a file that the programs can read, and returns its path. */
  write(name: string, text: string): string;
  spawn(file: string, args: string[], stdio: StdioOptions): ChildProcess;
  /** Runs a program to its end. */
  run(file: string, args: string[]): Promise<string>;
  /** Kills the running program with its children, and deletes the directory. */
  remove(): Promise<void>;
}

// Exit hooks do not run after `kill -9`, so a separate shell cleans up. It reads the pid of the
// running program from a pipe, and acts when that pipe closes, however this process ends.
const CLEANUP_SCRIPT = `
  while read -r line; do pid=$line; done
  if [ -n "$pid" ]; then kill -STOP "$pid"; kill -KILL $("$2" -P "$pid") "$pid"; fi
  cd "$1" && eval "$3"
  rm -rf "$1" || { sleep 1; rm -rf "$1"; }
`;

/**
 * Makes a workspace and hands it to `use`, removing it if that fails.
 *
 * @param cleanup A shell command to run in the directory just before it is deleted.
 */
export async function withWorkspace<T>(
  name: string,
  use: (workspace: Workspace) => Promise<T>,
  cleanup = "",
): Promise<T> {
  const pgrep = await findProgram("pgrep");
  const user = await findUnprivilegedUser();
  const directory = mkdtempSync(join(tmpdir(), `oncekey-${name}-`));
  const guard = spawn("/bin/sh", ["-c", CLEANUP_SCRIPT, "guard", directory, pgrep, cleanup], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  const removed = waitForExitCode(guard);
  const setTrackedPid = (pid?: number) =>
    guard.stdin.writable && guard.stdin.write(`${pid ?? ""}\n`);
  guard.unref();
  (guard.stdin as Partial<Socket>).unref?.();
  if (user) chownSync(directory, user.uid, user.gid);

  const workspace: Workspace = {
    directory,
    write(name, text) {
      const path = join(directory, name);
      writeFileSync(path, text, { mode: 0o600 });
      if (user) chownSync(path, user.uid, user.gid);
      return path;
    },
    spawn(file, args, stdio) {
      // A bare environment: PGDATA, PGPORT or a locale must not reach the server.
      const env = { PATH: process.env.PATH, LC_ALL: "C" };
      const child = spawn(file, args, { cwd: directory, env, stdio, detached: true, ...user });
      setTrackedPid(child.pid);
      // The system reuses pids, so the guard must forget one that has ended.
      return child.once("exit", () => setTrackedPid());
    },
    run: (file, args) => readOutput(workspace.spawn(file, args, ["ignore", "pipe", "pipe"])),
    async remove() {
      guard.ref();
      if (guard.stdin.writable) guard.stdin.end();
      await removed;
    },
  };
  try {
    return await use(workspace);
  } catch (error) {
    await workspace.remove();
    throw error;
  }
}

/** Postgres and PgBouncer refuse to run as root. */
async function findUnprivilegedUser(): Promise<{ uid: number; gid: number } | undefined> {
  if (process.getuid?.() !== 0) return;
  const id = async (flag: string) => Number(await run("id", [flag, "nobody"]));
  return { uid: await id("-u"), gid: await id("-g") };
}
