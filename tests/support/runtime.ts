// The runtime under test, and how to start a script on any of them.

import process from "node:process";
import { fileURLToPath } from "node:url";

/** The root of the checkout. */
export const ROOT: string = fileURLToPath(new URL("../..", import.meta.url));

export const RUNTIMES = ["deno", "bun", "node"] as const;
export type Runtime = typeof RUNTIMES[number];

// Deno and Bun also report a version of Node, which therefore comes last.
export const THIS_RUNTIME: Runtime = RUNTIMES.find((name) => name in process.versions)!;

/** The next runtime in rotation, so that a run on all three tests each pair. */
export const OTHER_RUNTIME: Runtime = ({ deno: "bun", bun: "node", node: "deno" } as const)[
  THIS_RUNTIME
];

/** Keeps Deno from locking and updating node_modules at start-up. */
export const AS_INSTALLED = "--node-modules-dir=manual";

/** The program and the arguments that precede a script's path. Only Deno takes `permissions`. */
export function getRuntimeCommand(runtime: Runtime, permissions = ["-A"]): [string, ...string[]] {
  const variable = `${runtime.toUpperCase()}_BIN`;
  const program = process.env[variable];
  if (!program) throw new Error(`${variable} is not set. Run the tests with "deno task test"`);
  return runtime === "deno" ? [program, "run", AS_INSTALLED, ...permissions] : [program];
}
