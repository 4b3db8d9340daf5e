// Serves a request and its replay on the oldest Deno and Bun that the README names. It needs npm, and
// is part of: deno task test:package

import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { run } from "../support/command.ts";
import { startEnvironment } from "../support/environment.ts";
import { ROOT } from "../support/runtime.ts";

const README = readFileSync(join(ROOT, "README.md"), "utf8").replace(/\s+/g, " ");
const [, denoVersion, bunVersion] = /needs Deno (\d+\.\d+) or Bun (\d+\.\d+)/.exec(README);
const RUNTIMES = [
  {
    name: "deno",
    version: `${denoVersion}.0`,
    installer: "install.cjs",
    flags: ["run", "-A", "--no-lock", "--node-modules-dir=manual"],
  },
  { name: "bun", version: `${bunVersion}.0`, installer: "install.js", flags: [] },
];

const tempDirectory = mkdtempSync(join(tmpdir(), "oncekey-oldest-"));
const environment = await startEnvironment();
after(async () => {
  await environment.stop();
  rmSync(tempDirectory, { recursive: true });
});

for (const { name, version, installer, flags } of RUNTIMES) {
  test(`${name} ${version} serves a request and its replay`, async () => {
    await run("npm", [
      "install",
      "--prefix",
      tempDirectory,
      "--ignore-scripts",
      `${name}@${version}`,
    ]);
    await run("node", [installer], { cwd: join(tempDirectory, "node_modules", name) });
    const runtime = join(tempDirectory, "node_modules", ".bin", name);
    assert.ok((await run(runtime, ["--version"])).includes(version));

    const script = join(import.meta.dirname, "oldest_child.ts");
    for (const url of ["memory:", environment.redisUrl, environment.postgresUrl]) {
      const output = await run(runtime, [...flags, script, url], { cwd: ROOT, timeout: 60_000 });
      const first = [201, null, '{"runs":1,"order":{"item":"book"}}'];
      assert.deepEqual(JSON.parse(output), [first, first.with(1, "true")], url);
    }
  });
}
