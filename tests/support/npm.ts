// Packages that cannot be development dependencies, installed under .cache/ on first use.

import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { run } from "./command.ts";

const CACHE = fileURLToPath(new URL("../../.cache", import.meta.url));

/** Resolves with the directory `.cache/NAME`, whose node_modules has `packages`. */
export async function installPackages(name: string, packages: string[]): Promise<string> {
  const directory = join(CACHE, name);
  if (existsSync(directory)) return directory;

  console.error(`${name} is missing: installing it with npm`);
  mkdirSync(CACHE, { recursive: true });
  const draft = mkdtempSync(join(CACHE, "draft-"));
  try {
    await run("npm", ["install", "--prefix", draft, "--no-audit", ...packages]);
    // A concurrent test process may have installed it first.
    if (!existsSync(directory)) renameSync(draft, directory);
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return directory;
}
