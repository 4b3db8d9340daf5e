import { spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { createRequestInit, waitUntil } from "./http.ts";
import { getRuntimeCommand } from "./runtime.ts";

/** Starts a script of this directory, which prints lines of JSON, with `config` as its argument. */
export function startScript(runtime, script, config) {
  const [program, ...flags] = getRuntimeCommand(runtime);
  const path = fileURLToPath(new URL(script, import.meta.url));
  const child = spawn(program, [...flags, path, JSON.stringify(config)]);
  const exited = once(child, "close").then(([code]) => code);
  const lines = [];
  let stderr = "";
  createInterface({ input: child.stdout }).on("line", (line) => lines.push(JSON.parse(line)));
  child.stderr.on("data", (text) => stderr += text);
  function kill() {
    child.kill("SIGKILL");
    return exited;
  }
  return {
    lines,
    exited,
    stderr: () => stderr,
    /** The values that the script has printed under `name`. */
    getValues: (name) => lines.filter((line) => name in line).map((line) => line[name]),
    // On Deno, child.kill() sends only its first signal.
    freeze: () => process.kill(child.pid, "SIGSTOP"),
    thaw: () => process.kill(child.pid, "SIGCONT"),
    kill,
    /** Lets a handler with the plan "until-resumed" continue. */
    resume: () => child.stdin.write("resume\n"),
    [Symbol.asyncDispose]: kill,
  };
}

/** A server process on the records of `namespace`. */
export async function startChild(runtime, namespace, options = {}, overrides = {}) {
  const config = { url: namespace.url, storeOptions: namespace.options, options, ...overrides };
  const child = startScript(runtime, overrides.script ?? "child_server.ts", config);
  const url = await waitUntil(() => child.getValues("url")[0]).catch(async () => {
    await child.kill();
    throw new Error(`The server did not start: ${child.stderr()}`);
  });
  const post = ({ plan = "none", ...rest } = {}) =>
    fetch(`${url}/orders`, createRequestInit({ headers: { "x-plan": plan }, ...rest }));
  return { ...child, post };
}
