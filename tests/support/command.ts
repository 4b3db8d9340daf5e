import { type ChildProcess, spawn, type SpawnOptions } from "node:child_process";

/** Resolves to the child's exit code, which is 1 if a signal ended it. */
export function waitForExitCode(child: ChildProcess): Promise<number> {
  return new Promise((resolve, reject) => {
    child.once("error", reject).once("close", (code) => resolve(code ?? 1));
  });
}

/** Resolves to what the child printed, or rejects with it if the child fails. */
export async function readOutput(child: ChildProcess): Promise<string> {
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream?.on("data", (text) => output += text);
  const code = await waitForExitCode(child);
  if (code !== 0) throw new Error(`${child.spawnfile} exited with code ${code}\n${output}`.trim());
  return output.trim();
}

/** Runs a program to its end; see {@linkcode readOutput}. */
export function run(file: string, args: string[], options?: SpawnOptions): Promise<string> {
  return readOutput(spawn(file, args, { stdio: ["ignore", "pipe", "pipe"], ...options }));
}
