#!/usr/bin/env bun
/**
 * The `oncekey` command: migrates and diagnoses a store, finds, settles and erases its records, and
 * tests an endpoint. Importing this module does nothing.
 *
 * @example
 * ```sh
 * export ONCEKEY_STORE=postgres://app@localhost/shop
 * bun ./node_modules/@oncekey/idempotency/cli/main inspect --scope user-7 --path /orders --key abc
 * node ./node_modules/@oncekey/idempotency/cli/main migrate
 * deno run --allow-net --allow-env jsr:@oncekey/idempotency/cli doctor
 * ```
 *
 * @module
 */

import { createRequire } from "node:module";
import process from "node:process";
import { runCommandLine } from "./run.ts";

/** Before 22.18, Node has no `import.meta.main`, and the command would exit with 0 without running. */
function isMain(): boolean {
  if (import.meta.main !== undefined) return import.meta.main;
  const script = process.argv[1];
  if (script === undefined) return false;
  return createRequire(import.meta.url).resolve(script) === import.meta.filename;
}

if (isMain()) {
  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    // A reader such as `head` has closed the pipe.
    if (error.code === "EPIPE") process.exit();
    throw error;
  });
  process.exitCode = await runCommandLine(process.argv.slice(2), process);
}
