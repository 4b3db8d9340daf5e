// Behaviour that needs a process of its own: the oldest supported Node, and Deno's permissions.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { run } from "../support/command.ts";
import { installNode } from "../support/node.ts";
import { getRuntimeCommand } from "../support/runtime.ts";
import { DONE, respondWith, startScriptedServer } from "./scripted_server.ts";

const SCRIPT = join(import.meta.dirname, "post_child.ts");
const NODE_22 = await installNode("22.13.0");

for (const status of [307, 308]) {
  test(`Node 22 follows a ${status} with the body`, async () => {
    using server = await startScriptedServer((response) => {
      const respond = response.req.url === "/" ? respondWith(status, { location: "/other" }) : DONE;
      respond(response);
    });
    const flags = ["--experimental-strip-types", "--no-warnings"];
    assert.equal(await run(NODE_22, [...flags, SCRIPT, server.url]), "201");
    assert.deepEqual(server.requests.map(({ body }) => body), ["Zoë", "Zoë"]);
  });
}

test("a host that --allow-net does not permit fails without a retry, and the process exits", async () => {
  using server = await startScriptedServer(DONE);
  const [deno, ...args] = getRuntimeCommand("deno", ["--no-prompt", "--allow-env"]);
  // Retries would last until the script's deadline, which is after this timeout.
  assert.equal(await run(deno, [...args, SCRIPT, server.url], { timeout: 30_000 }), "NotCapable");
});
