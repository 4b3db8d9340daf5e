import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join, resolve } from "node:path";
import process from "node:process";
import { startProcess } from "../cli/start_process.ts";
import { run } from "../support/command.ts";
import { waitUntil } from "../support/http.ts";
import { ROOT } from "../support/runtime.ts";
import { BUN_BIN, createUniqueName } from "../support/stores.ts";

const resolveExample = (path) => resolve(ROOT, "examples", path);

/** Runs an example, asserts that it succeeds without a warning, and returns its stdout. */
export async function runExample(path, permissions = [], args = []) {
  const { code, stdout, stderr } = await startProcess(resolveExample(path), permissions, args)
    .exited;
  assert.deepEqual({ code, stderr }, { code: 0, stderr: "" }, stdout + stderr);
  return stdout;
}

/** Starts an example server. Disposing it asserts that it printed no warning. */
export async function startExample(path, variables = {}, permissions = ["net", "env"]) {
  const env = { PORT: "0", ...variables };
  const { child, output, exited } = startProcess(resolveExample(path), permissions, [], env);

  async function waitForOutput(pattern) {
    const isDone = () => pattern.test(output.stdout) || child.exitCode !== null;
    await waitUntil(isDone, 60_000).catch(() => child.kill("SIGKILL"));
    const match = pattern.exec(output.stdout);
    assert.ok(match, `${path} did not print ${pattern}\n${output.stdout}${output.stderr}`);
    return match;
  }

  function stop() {
    // After child.kill(), Deno reports the signal instead of the exit code.
    if (child.exitCode === null && child.signalCode === null) process.kill(child.pid, "SIGTERM");
    return exited;
  }

  const [, url] = await waitForOutput(/^Listening on (http:\/\/127\.0\.0\.1:\d+\/)\n/);
  const dispose = async () => assert.equal((await stop()).stderr, "");
  return { url, output, waitForOutput, stop, [Symbol.asyncDispose]: dispose };
}

/** Compiles the decorators of a NestJS example. Disposing the result deletes the output. */
export async function compileNestExample(directory) {
  const outputDirectory = join(ROOT, ".cache", createUniqueName());
  const flags = ["-p", resolveExample(directory), "--outDir", outputDirectory];
  await run(BUN_BIN, ["node_modules/.bin/tsc", ...flags], { cwd: ROOT });
  return {
    path: join(outputDirectory, "main.js"),
    [Symbol.dispose]: () => rmSync(outputDirectory, { recursive: true }),
  };
}

export async function postOrder(url, { key = "k", item = "book", user = "alice", signal } = {}) {
  const response = await fetch(url, {
    method: "POST",
    headers: {
      "Authorization": `Bearer ${user}-token`,
      "Content-Type": "application/json",
      "Idempotency-Key": key,
    },
    body: JSON.stringify({ item }),
    signal,
  });
  const replayed = response.headers.has("idempotent-replayed");
  return { status: response.status, replayed, body: await response.json() };
}

/** Asserts the behaviour that all example orders APIs share, and returns the first response's body. */
export async function assertProtected(url) {
  const [first, other] = await Promise.all([postOrder(url), postOrder(url, { user: "bob" })]);
  assert.deepEqual([first.status, first.replayed, other.status], [201, false, 201]);
  assert.notEqual(other.body.id, first.body.id);
  assert.deepEqual(await postOrder(url), { ...first, replayed: true });
  assert.equal((await postOrder(url, { item: "piano" })).body.code, "payload_mismatch");
  assert.equal((await postOrder(url, { user: "mallory" })).status, 401);
  return first.body;
}
