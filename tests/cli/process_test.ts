// The command as a process. On Deno it has only the permissions that docs/command.md lists.

import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { idOf, withIdempotency } from "../../mod.ts";
import { createClaim } from "../stores/helpers.ts";
import { createRequestInit } from "../support/http.ts";
import { createNamespace } from "../support/stores.ts";
import { assertCliError, getStoreFlags } from "./run_cli.ts";
import { startProcess } from "./start_process.ts";

function startCli(args, { permissions = [], variables = {} } = {}) {
  return startProcess("cli/main.ts", ["net", "env", ...permissions], args, variables);
}

test("importing the module runs nothing", async () => {
  await import("../../cli/main.ts");
  assert.ok(!process.exitCode);
});

test("an error goes to stderr with exit code 2, and --allow-read suffices for a file", async () => {
  const args = ["migrate", "--store", "redis://store.invalid", "--ca", "LICENSE"];
  assertCliError(await startCli(args, { permissions: ["read"] }).exited, /certificate in PEM/);
});

for (const kind of ["sqlite", "redis", "postgres", "mysql"]) {
  test(`inspect prints 1 MiB from ${kind} at ONCEKEY_STORE, and the process exits`, async () => {
    await using namespace = createNamespace(kind);
    const bytes = Uint8Array.from({ length: 1 << 20 }, (_, index) => index);
    const options = { store: await namespace.open(), scope: () => "ada" };
    const handler = withIdempotency(() => new Response(bytes), options);
    await handler(new Request("http://localhost/", createRequestInit()));
    const id = await idOf({ scope: "ada", method: "POST", path: "/", key: "k" });

    const [_flag, url, ...flags] = getStoreFlags(namespace);
    const { code, stdout, stderr } = await startCli(
      ["inspect", id, "--result", "--json", ...flags],
      {
        permissions: kind === "sqlite" ? ["read", "write"] : [],
        variables: { ONCEKEY_STORE: url },
      },
    ).exited;
    assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
    const { result } = JSON.parse(stdout);
    assert.equal(result.encoding, "base64");
    assert.ok(result.body === bytes.toBase64(), "The body differs");
  });
}

test("list exits with 0 and no message when its reader closes the pipe", async () => {
  await using namespace = createNamespace("postgres");
  const store = await namespace.open();
  await Promise.all(Array.from({ length: 3000 }, () => store.reserve(createClaim())));
  const { child, exited } = startCli(["list", ...getStoreFlags(namespace)]);
  child.stdout.once("data", () => child.stdout.destroy());
  const { code, stderr } = await exited;
  assert.equal(code, 0, stderr);
  assert.doesNotMatch(stderr, /EPIPE|records match in/);
});
