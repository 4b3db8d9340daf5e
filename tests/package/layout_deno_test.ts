import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { test } from "node:test";
import { VERSION } from "../../cli/version.ts";
import { ABORT_CODES, MESSAGES } from "../../protocol/errors.ts";
import { run } from "../support/command.ts";
import { ROOT } from "../support/runtime.ts";
import { DENO_BIN } from "../support/stores.ts";
import denoJson from "../../deno.json" with { type: "json" };
import packageJson from "../../package.json" with { type: "json" };

const read = (path) => readFileSync(join(ROOT, path), "utf8");

test("deno.json and package.json agree", () => {
  for (const field of ["name", "version", "license", "exports"]) {
    assert.deepEqual(denoJson[field], packageJson[field]);
  }
  const imports = Object.entries(packageJson.dependencies).map((
    [name, range],
  ) => [name, `npm:${name}@${range}`]);
  assert.deepEqual(denoJson.imports, Object.fromEntries(imports));
  assert.equal(VERSION, denoJson.version);
  assert.ok(read("CHANGELOG.md").includes(`## ${denoJson.version}`));
});

/** The packages that importing `entry` loads at once, and those that it may load later. */
async function findPackages(entry) {
  const { roots, modules } = JSON.parse(
    await run(DENO_BIN, ["info", "--json", denoJson.exports[entry]], { cwd: ROOT }),
  );
  const follow = (isFollowed) => {
    const reached = new Set(roots);
    const packages = new Set();
    for (const url of reached) {
      const { dependencies = [] } = modules.find(({ specifier }) => specifier === url);
      for (const { specifier, code } of dependencies.filter(isFollowed)) {
        if (specifier.startsWith(".")) reached.add(code.specifier);
        else if (!specifier.startsWith("node:")) packages.add(specifier);
      }
    }
    return [...packages].sort();
  };
  return {
    atOnce: follow(({ code, isDynamic }) => code && !isDynamic),
    ever: follow(({ code }) => code),
  };
}

test("only three entry points can load a driver, and only ./once loads a package at once", async () => {
  for (const entry of Object.keys(denoJson.exports)) {
    const { atOnce, ever } = await findPackages(entry);
    assert.deepEqual(atOnce, entry === "./once" ? ["devalue"] : [], entry);
    const drivers = ever.filter((name) => name !== "devalue");
    // With postgres.js, ./postgres opens its dedicated connections through `pg`.
    assert.equal(drivers.length > 0, ["./open", "./cli", "./postgres"].includes(entry), entry);
  }
});

/** A directory imports only itself and those before it. */
const LAYERS = [
  "internal",
  "formats",
  "stores",
  "protocol",
  "http",
  "middleware",
  "admin",
  "testing",
  "cli",
  "client",
];

const SOURCES = LAYERS.flatMap((layer) =>
  readdirSync(join(ROOT, layer), { recursive: true })
    .filter((name) => name.endsWith(".ts"))
    .map((name) => join(layer, name))
);

/** Every import of one source file by another, as [from, to]. */
const IMPORTS = ["mod.ts", ...SOURCES].flatMap((from) =>
  [...read(from).matchAll(/(?:from |import\()"(\.[^"]+)"/g)]
    .map(([, specifier]) => [from, join(dirname(from), specifier)])
);

function assertNoImport(isWrong) {
  assert.ok(IMPORTS.length > 200);
  assert.deepEqual(IMPORTS.filter(([from, to]) => isWrong(from, to)), []);
}

test("imports run one way, through the layers", () => {
  const rank = (path) => path === "mod.ts" ? LAYERS.length : LAYERS.indexOf(path.split(sep)[0]);
  assertNoImport((from, to) => rank(to) > rank(from) || rank(to) === -1);
});

/** One import cycle as a list of files, or `undefined` if `imports` has none. */
function findCycle(imports) {
  const acyclic = new Set();
  function visit(file, path) {
    if (path.includes(file)) return [...path.slice(path.indexOf(file)), file];
    if (acyclic.has(file)) return undefined;
    for (const [from, to] of imports) {
      const cycle = from === file && visit(to, [...path, file]);
      if (cycle) return cycle;
    }
    acyclic.add(file);
  }
  return imports.values().map(([from]) => visit(from, [])).find(Boolean);
}

test("there is no import cycle, not even of types", () => {
  assert.equal(findCycle(IMPORTS), undefined);
});

test("an import that closes a cycle is detected", () => {
  const added = [join("protocol", "types.ts"), join("protocol", "execute.ts")];
  assert.ok(findCycle([...IMPORTS, added]).includes(added[1]));
});

test("only the table of schemes and the entry points know a particular store", () => {
  const isStore = (path) => /^stores\/(?!conformance\/|sql\/)\w+\//.test(path);
  const mayKnow = (path) => /^(mod\.ts|testing\/|stores\/(open|schemes)\.ts)/.test(path);
  const getStoreName = (path) => path.split(sep)[1];
  assertNoImport((from, to) =>
    isStore(to) && getStoreName(to) !== getStoreName(from) && !mayKnow(from)
  );
});

test("client/ imports only the backoff, so that it runs in a browser", () => {
  const isOfClient = (path) =>
    dirname(path) === "client" || path === join("internal", "backoff.ts");
  assertNoImport((from, to) => isOfClient(from) && !isOfClient(to));
  for (const path of SOURCES.filter(isOfClient)) assert.doesNotMatch(read(path), /"node:/, path);
});

test("http/ works on plain data", () => {
  for (const path of SOURCES.filter((path) => path.startsWith(`http${sep}`))) {
    assert.doesNotMatch(read(path), /(new|instanceof) (Request|Response|Headers)\b/, path);
  }
});

test("the reference has a heading for each problem's type to point to", () => {
  const codes = Object.keys(MESSAGES).filter((code) => !ABORT_CODES.includes(code));
  assert.equal(codes.length, 12);
  for (const code of codes) assert.ok(read("docs/reference.md").includes(`\n### ${code}\n`), code);
});
