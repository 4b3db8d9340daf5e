// One file that processes of several runtimes share. The runtime of this process makes no difference.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { parsePath } from "../../../stores/connect_options.ts";
import { waitForExitCode } from "../../support/command.ts";
import { waitUntil } from "../../support/http.ts";
import { RUNTIMES } from "../../support/runtime.ts";
import { createNamespace } from "../../support/stores.ts";
import { startScript } from "../deployments/child_process.ts";
import { roundTrip } from "../helpers.ts";
import { queryDatabase, writeVersion1File } from "./database.ts";

const CHILD = fileURLToPath(new URL("./writer_child.ts", import.meta.url));

/** Starts a process that, once its stdin ends, competes for the first `idCount` ids. */
async function startWriter(runtime, path, owner, idCount) {
  const child = startScript(runtime, CHILD, [path, owner, String(idCount)]);
  let stdout = "";
  let stderr = "";
  child.stdout.on("data", (text) => stdout += text);
  child.stderr.on("data", (text) => stderr += text);
  const exited = waitForExitCode(child).then((code) => ({ code, stderr }));
  await Promise.race([once(child.stdout, "data"), exited]);
  return { owner, child, exited, getCompletedIds: () => stdout.match(/\d{64}/g) ?? [] };
}

for (const action of ["create", "migrate"]) {
  test(`concurrent processes ${action} one file, and each key is granted once`, async () => {
    await using namespace = createNamespace("sqlite");
    const path = parsePath(namespace.url);
    if (action === "migrate") await writeVersion1File(path);
    const writers = await Promise.all(
      RUNTIMES.map((runtime) => startWriter(runtime, path, runtime, 400)),
    );
    for (const { child } of writers) child.stdin.end();
    for (const { exited } of writers) assert.deepEqual(await exited, { code: 0, stderr: "" });

    const ids = writers.flatMap(({ getCompletedIds }) => getCompletedIds());
    assert.equal(ids.length, 400);
    assert.equal(new Set(ids).size, 400);
    const store = await namespace.open();
    for (const { owner, getCompletedIds } of writers) {
      for (const id of getCompletedIds()) assert.equal((await store.inspect(id))?.result, owner);
    }
  });
}

for (const runtime of ["deno", "bun"]) {
  test(`every acknowledged write survives SIGKILL of a busy ${runtime} process`, async () => {
    await using namespace = createNamespace("sqlite");
    const path = parsePath(namespace.url);
    const writer = await startWriter(runtime, path, runtime, Infinity);
    writer.child.stdin.end();
    await waitUntil(() => writer.getCompletedIds().length > 200)
      .finally(() => writer.child.kill("SIGKILL"));
    assert.equal((await writer.exited).stderr, "");

    const store = await namespace.open();
    for (const id of writer.getCompletedIds()) {
      assert.equal((await store.inspect(id))?.result, runtime);
    }
    await roundTrip(store);
    assert.equal(queryDatabase(path, "pragma integrity_check"), "ok");
  });
}
