import { spawn } from "node:child_process";
import process from "node:process";
import { waitForExitCode } from "../support/command.ts";
import { getRuntimeCommand, ROOT, THIS_RUNTIME } from "../support/runtime.ts";

/** Starts a file of the checkout on the runtime under test. Deno gets only `permissions`. */
export function startProcess(file, permissions, args = [], variables = {}) {
  const { ONCEKEY_STORE: _, ...inherited } = process.env;
  const permissionFlags = permissions.map((name) => `--allow-${name}`);
  const [program, ...runtimeArgs] = getRuntimeCommand(THIS_RUNTIME, permissionFlags);
  const child = spawn(program, [...runtimeArgs, file, ...args], {
    cwd: ROOT,
    env: { ...inherited, NO_COLOR: "1", ...variables },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const output = { stdout: "", stderr: "" };
  child.stdout.setEncoding("utf8").on("data", (text) => output.stdout += text);
  child.stderr.setEncoding("utf8").on("data", (text) => {
    // Deno logs the packages that it installs. --quiet would also hide warnings.
    output.stderr = (output.stderr + text).replace(/^(Download|Initialize|Blocking) .+\n/gm, "");
  });
  const exited = waitForExitCode(child).then((code) => ({ code, ...output }));
  return { child, output, exited };
}
