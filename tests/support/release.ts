// The code of earlier releases, extracted from git history, to write the data that this one must read.

import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { run } from "./command.ts";
import { ROOT } from "./runtime.ts";

const RELEASES = {
  "0.1": {
    commit: "e351fe1",
    paths: ["mod.ts", "middleware", "stores", "examples/custom_store.ts"],
    entryPoints: ["middleware/hono.ts", "stores/open/mod.ts", "stores/testing/mod.ts"],
  },
  "0.2": {
    commit: "1b2b880",
    paths: ["mod.ts", "internal", "stores", "protocol", "http", "middleware"],
    entryPoints: ["stores/open.ts"],
  },
};
const COMMON_ENTRY_POINTS = [
  "mod.ts",
  "middleware/once.ts",
  "stores/redis/mod.ts",
  "stores/postgres/mod.ts",
];
/** Inside the checkout, so that a release resolves its dependencies. */
const CACHE = join(ROOT, ".cache");

/** Returns the exports of a release's entry points, and `load(path)` for any other of its files. */
export async function loadRelease(version: keyof typeof RELEASES = "0.1") {
  const { commit, paths, entryPoints } = RELEASES[version];
  const directory = join(CACHE, commit);
  if (!existsSync(directory)) await extractCommit(commit, paths, directory);
  const load = (path: string) => import(pathToFileURL(join(directory, path)).href);
  const modules = await Promise.all([...COMMON_ENTRY_POINTS, ...entryPoints].map(load));
  return Object.assign({ load }, ...modules);
}

/** Returns a directory with only a release's examples, whose imports resolve to the current source. */
export async function extractExamples(version: keyof typeof RELEASES): Promise<string> {
  const { commit } = RELEASES[version];
  const directory = join(CACHE, `${commit}-examples`);
  if (!existsSync(directory)) await extractCommit(commit, ["examples"], directory);
  return join(directory, "examples");
}

async function extractCommit(commit: string, paths: string[], directory: string): Promise<void> {
  mkdirSync(CACHE, { recursive: true });
  const temporaryDirectory = mkdtempSync(join(CACHE, "release-"));
  const archive = join(temporaryDirectory, "release.tar");
  await run("git", ["archive", "--output", archive, commit, ...paths], { cwd: ROOT });
  await run("tar", ["-xf", archive], { cwd: temporaryDirectory });
  try {
    renameSync(temporaryDirectory, directory);
  } catch (error) {
    // Another test process may have extracted it first.
    rmSync(temporaryDirectory, { recursive: true });
    if (!existsSync(directory)) throw error;
  }
}
