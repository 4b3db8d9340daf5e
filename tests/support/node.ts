// Node, from npm's `node` package. It is no development dependency, since Deno cannot run that
// package's install script.

import { join } from "node:path";
import { installPackages } from "./npm.ts";

/** The tests' own `await using`, `toHex` and the like need a later Node than the package does. */
const SUITE_VERSION = "26.15.1";

/** The path of that version of Node, which is installed on first use. */
export async function installNode(version = SUITE_VERSION): Promise<string> {
  const directory = await installPackages(`node-${version}`, [`node@${version}`]);
  return join(directory, "node_modules", "node", "bin", "node");
}
