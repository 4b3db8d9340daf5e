// Child processes on any runtime.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { fileURLToPath } from "node:url";
import type { OpenOptions } from "../../../stores/open.ts";
import { readOutput } from "../../support/command.ts";
import { getRuntimeCommand, ROOT, type Runtime, THIS_RUNTIME } from "../../support/runtime.ts";

/** Starts a script, and kills it if it has not exited within a minute. */
export function startScript(
  runtime: Runtime,
  script: string,
  args: string[],
  permissions = ["-A"],
  variables: Record<string, string> = {},
): ChildProcess {
  // Deno grants every permission to a copy of itself that it spawns without a permission flag.
  const permissionFlags = permissions.length ? permissions : ["--deny-ffi"];
  const [file, ...flags] = getRuntimeCommand(runtime, ["--no-prompt", ...permissionFlags]);
  const env = { ...process.env, NO_COLOR: "1", ...variables };
  const options = { cwd: ROOT, env, timeout: 60_000, killSignal: "SIGKILL" } as const;
  return spawn(file, [...flags, script, ...args], options);
}

/** Runs a script until it exits, and resolves with its stdout and stderr. */
export function runScript(...args: Parameters<typeof startScript>): Promise<string> {
  return readOutput(startScript(...args));
}

const OPEN_CHILD = fileURLToPath(new URL("./open_child.ts", import.meta.url));

interface ChildOptions {
  /** Starts an outage once the stores are open. The child then makes calls, and closes the stores. */
  outage?: () => unknown;
  permissions?: string[];
  variables?: Record<string, string>;
}

/** Runs open_child.ts on this runtime, and resolves with its output. A plain URL gets `options`. */
export async function openStoresInChild(
  stores: (string | { url: string; options: OpenOptions })[],
  options: OpenOptions = {},
  { outage, permissions, variables }: ChildOptions = {},
): Promise<string> {
  const targets = stores.map((store) =>
    typeof store === "string" ? { url: store, options } : store
  );
  const args = [JSON.stringify(targets), ...outage ? ["--wait"] : []];
  const child = startScript(THIS_RUNTIME, OPEN_CHILD, args, permissions, variables);
  const output = readOutput(child);
  if (outage) {
    await Promise.race([once(child.stdout!, "data"), output]);
    await outage();
  }
  child.stdin!.end();
  return await output;
}
