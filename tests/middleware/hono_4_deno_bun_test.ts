// Runs the middleware's tests again, in a process where "hono" resolves to version 4.

import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { run } from "../support/command.ts";
import { getRuntimeCommand, ROOT, THIS_RUNTIME } from "../support/runtime.ts";

const CHILD = "./tests/middleware/hono_4_child.ts";
const HONO_4 = join(ROOT, "node_modules", "hono-4");

/** Each entry point of Hono 4, as [specifier, path]. */
function listEntryPoints() {
  const { exports } = JSON.parse(readFileSync(join(HONO_4, "package.json"), "utf8"));
  return Object.entries(exports)
    .filter(([name, target]) => !name.includes("*") && typeof target.import === "string")
    .map(([name, target]) => [`hono${name.slice(1)}`, join(HONO_4, target.import)]);
}

test("the middleware passes its tests on Hono 4", async (t) => {
  const directory = mkdtempSync(join(tmpdir(), "oncekey-"));
  t.after(() => rmSync(directory, { recursive: true }));
  const [program] = getRuntimeCommand(THIS_RUNTIME);
  const mapPath = join(directory, "map.json");
  const createMappings = (formatPath) =>
    Object.fromEntries(listEntryPoints().map(([name, path]) => [name, formatPath(path)]));

  if (THIS_RUNTIME === "bun") {
    writeFileSync(
      mapPath,
      JSON.stringify({ compilerOptions: { paths: createMappings((path) => [path]) } }),
    );
    await run(program, ["test", "--timeout=120000", `--tsconfig-override=${mapPath}`, CHILD], {
      cwd: ROOT,
    });
  } else {
    writeFileSync(mapPath, JSON.stringify({ imports: createMappings(pathToFileURL) }));
    const flags = ["-A", "--no-check", "--no-lock", "--node-modules-dir=manual"];
    await run(program, ["test", ...flags, `--import-map=${mapPath}`, CHILD], { cwd: ROOT });
  }
});
