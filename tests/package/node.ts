// Installs `deno pack`'s tarball, which substitutes for JSR's npm package, and uses it on Node. It needs
// npm, and is part of: deno task test:package

import assert from "node:assert/strict";
import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { run } from "../support/command.ts";
import { startEnvironment } from "../support/environment.ts";
import { installNode } from "../support/node.ts";
import { ROOT } from "../support/runtime.ts";
import { packWithDeno } from "./pack.ts";

const OLDEST = "22.0.0";
/** The first whose `node:sqlite` needs no flag. */
const OLDEST_FOR_SQLITE = "22.13.0";

const manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const SPECIFIERS = Object.keys(manifest.exports).map((path) => manifest.name + path.slice(1));
const COMMAND = `./node_modules/${manifest.name}/cli/main`;
/** What node_app.ts prints: a first response and its replay, for each of three runs. */
const EXPECTED_LINES = [1, 2, 3].flatMap((
  run,
) => [`201 null 255,${run},3`, `201 true 255,${run},3`]);

const cwd = mkdtempSync(join(tmpdir(), "oncekey-node-"));
const runInApp = (file, ...args) => run(file, args, { cwd, timeout: 120_000 });
const environment = await startEnvironment();
after(async () => {
  await environment.stop();
  rmSync(cwd, { recursive: true });
});

const { BUN_BIN, NODE_BIN } = environment.variables;
const tarball = join(cwd, "package.tgz");
await packWithDeno(tarball);
writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
const tools = ["hono", "@hono/node-server", "typescript"].map((name) =>
  `${name}@${manifest.devDependencies[name]}`
);
await runInApp("npm", "install", "--no-audit", tarball, "@types/node@22", ...tools);

copyFileSync(join(import.meta.dirname, "node_app.ts"), join(cwd, "app.ts"));
writeFileSync(join(cwd, "all.ts"), SPECIFIERS.map((name) => `import "${name}";`).join("\n"));
// Without --skipLibCheck, so that the package's own declarations are checked too.
const FLAGS = "--strict --module nodenext --target es2023 --types node".split(" ");
// It writes the JavaScript even if there are type errors.
const typeErrors = await runInApp(BUN_BIN, "node_modules/.bin/tsc", ...FLAGS, "app.ts", "all.ts")
  .catch((error) => error.message);

test("every entry point and an application pass tsc under nodenext", () => {
  assert.equal(typeErrors, "");
});

for (const version of [OLDEST, OLDEST_FOR_SQLITE, "of the suite"]) {
  const node = version === "of the suite" ? NODE_BIN : await installNode(version);
  const hasSqlite = version !== OLDEST;
  const runNode = (...args) => runInApp(node, "--disable-warning=ExperimentalWarning", ...args);

  test(`Node ${version} imports each entry point, and prints nothing`, async () => {
    const names = SPECIFIERS.filter((name) => hasSqlite || !name.endsWith("/sqlite"));
    writeFileSync(join(cwd, "imports.js"), names.map((name) => `import "${name}";`).join("\n"));
    assert.equal(await runNode("imports.js"), "");
  });

  test(`Node ${version} serves a request and its replay, and then exits`, async () => {
    const urls = ["memory:", environment.redisUrl, environment.postgresUrl];
    if (hasSqlite) urls.push("sqlite:records.db");
    for (const url of urls) {
      assert.equal(await runNode("app.js", url), EXPECTED_LINES.join("\n"), url);
    }
  });

  test(`Node ${version} runs the command`, async () => {
    assert.equal(await runNode(COMMAND, "--version"), manifest.version);
    const store = ["--store", environment.postgresUrl, "--schema", `node_${Date.now()}`];
    assert.match(await runNode(`${COMMAND}.js`, "migrate", ...store), /^Migrated/);
    await assert.rejects(runNode(COMMAND, "no-such-command"), /exited with code 2/);
  });
}
