import process from "node:process";
import { run } from "../support/command.ts";
import { ROOT } from "../support/runtime.ts";

/** Builds the npm tarball as the README says. With package.json, it would list no dependencies. */
export async function packWithDeno(outputPath: string): Promise<void> {
  const env = { ...process.env, DENO_NO_PACKAGE_JSON: "1" };
  await run(process.execPath, ["pack", "--allow-dirty", "--output", outputPath], {
    cwd: ROOT,
    env,
  });
}
