// Runs the code and the commands of docs/runbook.md, exactly as the page has them.

import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { MemoryStore } from "../../mod.ts";
import { getStoreFlags, runCli } from "../cli/run_cli.ts";
import { assertProblem, readText, REPLAYED, startTestServer } from "../support/http.ts";
import { ROOT } from "../support/runtime.ts";
import { createNamespace } from "../support/stores.ts";
import { createEncryptionKey, startTenantServer, throwError } from "./fixtures.ts";

const PAGE = readFileSync(join(ROOT, "docs/runbook.md"), "utf8");
const findBlocks = (language) =>
  [...PAGE.matchAll(RegExp(`^\`\`\`${language}\n(.*?)\n\`\`\`$`, "gms"))].map(([, text]) => text);

const directory = mkdtempSync(join(tmpdir(), "oncekey-"));
after(() => rmSync(directory, { recursive: true }));

const ADMIN_URL = pathToFileURL(join(ROOT, "admin/mod.ts")).href;
const moduleUrls = findBlocks("ts").map((text, index) => {
  const path = join(directory, `${index}.ts`);
  writeFileSync(path, text.replace("@oncekey/idempotency/admin", ADMIN_URL));
  return pathToFileURL(path).href;
});
const [{ createAlertOptions }, { planRotation }, { createRolloutOptions }, ...otherModules] =
  await Promise.all(
    moduleUrls.map((url) => import(url)),
  );
const [{ closeAccount }, ...untestedModules] = otherModules;

/** A line's arguments after the command's own name, as a shell would split them. */
function splitArguments(line, id) {
  const words = line.replace("$ID", id).match(/"[^"]*"|'[^']*'|\S+/g).slice(1);
  return words.map((word) => word.replace(/^(["'])(.*)\1$/, "$2"));
}

test("the commands find, settle, forget and erase the records of an alert", async () => {
  await using namespace = createNamespace("postgres");
  const key = createEncryptionKey();
  const alerts = [];
  const options = {
    ...createAlertOptions((text) => alerts.push(text)),
    encryption: { keys: [key] },
  };
  using server = startTestServer(
    (_, { attempt }) => attempt === 1 ? throwError() : new Response("ran"),
    {
      store: await namespace.open(),
      ...options,
    },
  );
  const post = (key) => server.post({ key, headers: { "x-tenant": "acme" } });
  const lines = findBlocks("sh").flatMap((text) => text.split("\n"));
  async function runNextLine(id?) {
    const args = [...splitArguments(lines.shift(), id), ...getStoreFlags(namespace)];
    const { code, stdout, stderr } = await runCli(args, { ONCEKEY_ENCRYPTION_KEYS: key });
    assert.equal(code, 0, stdout + stderr);
    return stdout;
  }

  for (const key of ["charged", "harmless"]) await (await post(key)).text();
  await assertProblem(post("charged"), 500, "outcome_unknown");
  const [charged, harmless] = server.runs.map(({ id }) => id);
  assert.equal(alerts.length, 2);
  assert.match(alerts[0], RegExp(`${charged}.*acme`));

  assert.match(await runNextLine(), RegExp(`^${charged} +unknown .* tenant=acme`, "m"));
  assert.equal((await runNextLine()).trim().split("\n").map((line) => JSON.parse(line)).length, 2);
  assert.match(await runNextLine(charged), /may have had its effect.*labels +tenant=acme/s);

  await runNextLine(charged);
  const replay = await post("charged");
  assert.deepEqual([replay.status, replay.headers.get("content-type")], [201, "application/json"]);
  assert.equal(await readText(replay, REPLAYED), '{"order":7}');
  await runNextLine(harmless);
  assert.equal(await readText(post("harmless")), "ran");

  assert.match(await runNextLine(), /^Would erase 2 of 2 records/);
  assert.equal(await readText(post("harmless"), REPLAYED), "ran");
  assert.match(await runNextLine(), /^Erased 2 of 2 records/);
  await assertProblem(post("charged"), 410, "response_unavailable");
  assert.deepEqual([lines, untestedModules], [[], []]);
});

test("during each deploy of a rotation, old and new processes replay each other's records", async () => {
  const [oldKey, newKey] = [createEncryptionKey(), createEncryptionKey()];
  const deploys = [{ encryption: { keys: [oldKey] } }, ...planRotation(oldKey, newKey)];
  assert.deepEqual(deploys.at(-1).encryption.keys, [newKey]);
  for (let next = 1; next < deploys.length; next++) {
    const store = new MemoryStore();
    using oldServer = startTestServer(undefined, { store, ...deploys[next - 1] });
    using newServer = startTestServer(undefined, { store, ...deploys[next] });
    for (
      const [key, writer, reader] of [["a", oldServer, newServer], ["b", newServer, oldServer]]
    ) {
      const first = await readText(writer.post({ key }));
      assert.equal(await readText(reader.post({ key }), REPLAYED), first);
    }
  }
});

test("a live API counts the requests without a key, and protects the others", async () => {
  let keylessCount = 0;
  using server = startTestServer(undefined, createRolloutOptions(() => keylessCount++));
  for (const key of [null, null, "k"]) await readText(server.post({ key }));
  await readText(server.post(), REPLAYED);
  assert.deepEqual([keylessCount, server.runs.length], [2, 3]);
  using strictServer = startTestServer();
  await assertProblem(strictServer.post({ key: null }), 400, "key_missing");
});

test("an account is closed from code", async () => {
  const store = new MemoryStore();
  using server = startTenantServer(store, (_, { step }) => step("order", () => 1).then(throwError));
  await server.postForStatus();
  const { erased, failed } = await closeAccount(store, server.tenant);
  assert.deepEqual([erased, failed, await server.postForStatus()], [1, 0, 410]);
  assert.equal((await store.inspect(await server.getRecordId())).progress, "");
});
