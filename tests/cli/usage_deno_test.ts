import assert from "node:assert/strict";
import { test } from "node:test";
import manifest from "../../deno.json" with { type: "json" };
import { assertCliError, runCli } from "./run_cli.ts";

const ID = "a".repeat(64);
/** Every command line with this URL is rejected before a connection is opened. */
const SECRET_URL = "redis://:hunter2@store.invalid";

test("--help lists the commands", async () => {
  const { code, stdout, stderr } = await runCli(["--help"]);
  assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
  assert.match(stdout, /migrate.*inspect.*forget.*purge.*doctor.*check/s);
});

test("a command's --help lists its own options, then those of the record and the store", async () => {
  const { code, stdout } = await runCli(["forget", "-h"]);
  assert.equal(code, 0);
  assert.match(stdout, /--force.*--scope.*--store/s);
});

test("--version is the package's", async () => {
  const expected = { code: 0, stdout: `${manifest.version}\n`, stderr: "" };
  assert.deepEqual(await runCli(["--version"]), expected);
});

test("with --json, an error is JSON too", async () => {
  const { code, stdout } = await runCli(["doctor", "--json"]);
  assert.equal(code, 2);
  assert.match(JSON.parse(stdout).error, /ONCEKEY_STORE/);
});

test("a blank --store does not fall back to ONCEKEY_STORE", async () => {
  assertCliError(await runCli(["purge", "--store", ""], { ONCEKEY_STORE: "memory:" }), /blank/);
});

const USAGE_ERRORS = [
  [[], /Expected a command/],
  [["constructor"], /Expected a command/],
  [[SECRET_URL], /Expected a command/],
  [["doctor", SECRET_URL], /after --store/],
  [["inspect", SECRET_URL], /64 hex digits/],
  [["doctor", `--stor=${SECRET_URL}`], /--stor is not an option/],
  [["doctor", `--store${SECRET_URL}`], /--storeredis is not an option/],
  [["doctor", "--store"], /--store needs a value/],
  [["doctor", "--force"], /--force is not an option of doctor/],
  [["forget", ID, "--force=no"], /--force takes no value/],
  [["doctor", "--store", "memory:"], /memory store is accessible only/],
  [["migrate", "--store", "sqlite::memory:"], /memory store is accessible only/],
  [["doctor", "--store", "redis://:hunter2/x@store.invalid"], /malformed/],
  [["doctor", "--store", SECRET_URL, "--ca", SECRET_URL], /file of --ca: ENOENT/],
  [["purge", "--store", `sqlite:${SECRET_URL}`], /no such file/],
  [["purge", "--batch", "0"], /--batch must be an integer/],
  [["inspect", "--key", "k", "--path", "/"], /Select a record/],
  [["forget", ID, "--key", "k"], /not both/],
  [["forget", "--name", "n", "--key", "k", "--scope", ""], /--scope is empty/],
  [["forget", "--name", "n", "--key", "k", "--path", "/"], /--name conflicts with/],
  [["migrate", "--print", "--table", "a'b"], /"table" must be/],
  [["migrate", "--print", "--store", SECRET_URL], /Postgres and MySQL only/],
  [["list", "--outcome", "lost"], /"--outcome" must be/],
  [["erase"], /either --label NAME=VALUE or one record/],
  [["erase", ID, "--label", "tenant=a"], /either --label NAME=VALUE or one record/],
  [["erase", "--label", "tenant="], /--label must be NAME=VALUE/],
  [["erase", "--label", "tenant=a", "--label", "tenant=b"], /a different name/],
  [["settle", ID], /Pass --status/],
  [["settle", ID, "--status", "204", "--body", "x"], /takes no --body/],
  [["settle", ID, "--value", "hunter2"], /--value must be JSON/],
  [["settle", ID, "--value", "1", "--status", "200"], /not both/],
  [["check"], /URL of your own endpoint/],
  [["check", SECRET_URL], /URL of your own endpoint/],
];

for (const [args, expectedMessage] of USAGE_ERRORS) {
  test(`a one-line error is printed for: oncekey ${args.join(" ")}`, async () => {
    assertCliError(await runCli(args), expectedMessage);
  });
}
