import assert from "node:assert/strict";
import { runCommandLine } from "../../cli/run.ts";

/** Runs the command in this process, with only the variables of `env`. */
export async function runCli(args, env = {}) {
  const output = { stdout: "", stderr: "" };
  const captureStream = (name) => ({
    write(text, onFlushed) {
      output[name] += text;
      onFlushed?.();
    },
  });
  const streams = { stdout: captureStream("stdout"), stderr: captureStream("stderr") };
  const code = await runCommandLine(args, { env, ...streams });
  return { code, ...output };
}

/** Runs the command with `--json`, and returns its exit code with the fields of its report. */
export async function runCliJson(args, env = {}) {
  const { code, stdout, stderr } = await runCli([...args, "--json"], env);
  assert.notEqual(code, 2, stderr);
  return { code, ...JSON.parse(stdout) };
}

export function getStoreFlags({ url, options }) {
  return ["--store", url, "--prefix", options.prefix, "--schema", options.schema];
}

/** Asserts exit code 2 and a one-line message that omits the tests' password, "hunter2". */
export function assertCliError({ code, stdout, stderr }, expectedMessage) {
  assert.match(stderr, /^oncekey: .+\n$/);
  assert.match(stderr, expectedMessage);
  assert.doesNotMatch(stderr, /hunter2/);
  assert.deepEqual({ code, stdout }, { code: 2, stdout: "" });
}
