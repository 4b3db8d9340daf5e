// Installs the package outside the checkout, in each way that users do: deno task test:package
// It needs npm and git, and runs the README's quick start in each createApplication.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { after, test } from "node:test";
import { run } from "../support/command.ts";
import { createRequestInit, readText, REPLAYED, waitUntil } from "../support/http.ts";
import { ROOT } from "../support/runtime.ts";
import { findFreePort } from "../support/servers/port.ts";
import { packWithDeno } from "./pack.ts";

const DENO = process.execPath;
const BUN = join(ROOT, "node_modules/.bin/bun");
const manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const QUICK_START = /```ts\n(.*?)```/s.exec(readFileSync(join(ROOT, "README.md"), "utf8"))[1];
const SPECIFIERS = Object.keys(manifest.exports).map((path) => manifest.name + path.slice(1));
const EVERY_ENTRY = SPECIFIERS.map((name, index) => `export * as m${index} from "${name}";`).join(
  "\n",
);

/** What follows "bun" in the manual's line for the command. */
const COMMAND = /^bun (\S+) doctor/m.exec(readFileSync(join(ROOT, "docs/command.md"), "utf8"))[1];

const tempDirectory = mkdtempSync(join(tmpdir(), "oncekey-install-"));
after(() => rmSync(tempDirectory, { recursive: true }));

await run("npm", ["pack", "--pack-destination", tempDirectory], { cwd: ROOT });
const NPM_TARBALL = join(tempDirectory, `oncekey-idempotency-${manifest.version}.tgz`);
const DENO_TARBALL = join(tempDirectory, "deno-pack.tgz");
await packWithDeno(DENO_TARBALL);

/** A new createApplication, with the quick start as server.ts and every entry point in all.ts. */
function createApplication(files) {
  const cwd = join(tempDirectory, crypto.randomUUID());
  mkdirSync(cwd);
  for (
    const [name, content] of Object.entries({
      "server.ts": QUICK_START,
      "all.ts": EVERY_ENTRY,
      ...files,
    })
  ) {
    writeFileSync(join(cwd, name), typeof content === "string" ? content : JSON.stringify(content));
  }
  return { cwd, run: (file, ...args) => run(file, args, { cwd }) };
}

async function assertServes({ cwd }, runtime) {
  const port = String(await findFreePort());
  const child = runtime === DENO
    ? spawn(DENO, ["serve", "--host=127.0.0.1", `--port=${port}`, "server.ts"], { cwd })
    : spawn(BUN, [`--port=${port}`, "server.ts"], { cwd });
  const closed = once(child, "close");
  let stderr = "";
  child.stderr.on("data", (text) => stderr += text);
  try {
    const post = () =>
      fetch(
        `http://127.0.0.1:${port}/orders`,
        createRequestInit({ headers: { authorization: "Bearer alice-token" } }),
      );
    const first = await readText(
      waitUntil(() => post().catch(() => assert.equal(child.exitCode, null, stderr))),
    );
    assert.equal(await readText(post(), REPLAYED), first);
    assert.doesNotMatch(stderr, /warn|legacy/i);
  } finally {
    child.kill();
    await closed;
  }
}

async function assertWorksOnBun(source) {
  const app = createApplication({ "package.json": { type: "module" } });
  await app.run(BUN, "add", source);
  await assertServes(app, BUN);
  await app.run(BUN, "all.ts");
  assert.equal(await app.run(BUN, COMMAND, "--version"), manifest.version);
  assert.equal(await app.run(BUN, "x", "--no-install", "oncekey", "--version"), manifest.version);
  await app.run(BUN, "x", "--no-install", "oncekey", "migrate", "--store", "sqlite:records.db");
  return app;
}

test("Bun, from a git URL", () => assertWorksOnBun(`git+file://${ROOT.replace(/\/$/, "")}`));

test("Bun, from npm pack's tarball, in a strict project without Deno's types", async () => {
  const app = await assertWorksOnBun(NPM_TARBALL);
  const versions = ["typescript", "@types/bun"].map((name) =>
    `${name}@${manifest.devDependencies[name]}`
  );
  await app.run(BUN, "add", "--dev", ...versions);
  // What `bun init` writes.
  const flags =
    "--noEmit --strict --skipLibCheck --noUncheckedIndexedAccess --noImplicitOverride " +
    "--noFallthroughCasesInSwitch --verbatimModuleSyntax --allowImportingTsExtensions " +
    "--target esnext --lib esnext --module preserve --types bun";
  await app.run(BUN, "node_modules/.bin/tsc", ...flags.split(" "), "server.ts", "all.ts");
});

test('Deno, through "links" with the jsr: specifier', async () => {
  const imports = { [manifest.name]: `jsr:${manifest.name}@^${manifest.version}` };
  const app = createApplication({ "deno.json": { links: [ROOT], imports } });
  await assertServes(app, DENO);
  await app.run(DENO, "run", "--check", "all.ts");
  assert.match(
    await app.run(DENO, "run", "--quiet", `jsr:${manifest.name}/cli`, "--version"),
    /^\d+\.\d+\.\d+$/,
  );
});

test("Deno and Bun, from deno pack's tarball", async () => {
  const app = createApplication({ "package.json": { type: "module" } });
  await app.run("npm", "install", "--no-audit", DENO_TARBALL);
  for (const runtime of [DENO, BUN]) {
    await assertServes(app, runtime);
    await app.run(runtime, "run", "all.ts");
  }
});

test("the manual's command for Bun runs a package without bin, as JSR's is, and else fails", async () => {
  assert.ok(readFileSync(join(ROOT, "cli/main.ts"), "utf8").includes(` * bun ${COMMAND} `));
  const app = createApplication({ "package.json": { type: "module" } });
  await assert.rejects(app.run(BUN, COMMAND, "--version"), /not found/i);

  await app.run(BUN, "add", DENO_TARBALL);
  const installed = join(app.cwd, "node_modules", manifest.name, "package.json");
  assert.equal(JSON.parse(readFileSync(installed, "utf8")).bin, undefined);
  assert.match(await app.run(BUN, COMMAND, "migrate", "--store", "sqlite:records.db"), /^Migrated/);
});
