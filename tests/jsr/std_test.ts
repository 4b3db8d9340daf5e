// deno-lint-ignore-file no-import-prefix

import assert from "node:assert/strict";
import { test } from "node:test";
import { crypto as stdCrypto } from "jsr:@std/crypto@^1";
import { route } from "jsr:@std/http@^1/unstable-route";
import { MemoryStore, type Sha256, withIdempotency } from "../../mod.ts";

function createPostInit(body: string): RequestInit {
  return { method: "POST", headers: { "Idempotency-Key": "abc" }, body };
}

test("a handler under @std/http's route keeps its params and runs once", async () => {
  let runCount = 0;
  const handler = route([{
    method: "POST",
    pattern: new URLPattern({ pathname: "/orders/:id/pay" }),
    handler: withIdempotency(
      (_request, params, info) =>
        Response.json({ id: params.pathname.groups.id, run: ++runCount, info: Boolean(info) }),
      { store: new MemoryStore(), scope: (_request, params) => params.hostname.input },
    ),
  }], () => new Response(null, { status: 404 }));
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, handler);
  const pay = async (id: string): Promise<unknown> =>
    (await fetch(`http://127.0.0.1:${server.addr.port}/orders/${id}/pay`, createPostInit("{}")))
      .json();

  assert.deepEqual(await pay("7"), { id: "7", run: 1, info: true });
  assert.deepEqual(await pay("7"), { id: "7", run: 1, info: true });
  assert.deepEqual(await pay("8"), { id: "8", run: 2, info: true });
});

test("@std/crypto's digestSync makes the same records as WebCrypto", async () => {
  let digestCount = 0;
  const sha256: Sha256 = (bytes) => {
    digestCount++;
    return stdCrypto.subtle.digestSync("SHA-256", bytes);
  };
  for (const [first, second] of [[sha256, undefined], [undefined, sha256]]) {
    const options = { store: new MemoryStore(), scope: () => "user-7" };
    const send = (sha256: Sha256 | undefined, body: string) =>
      withIdempotency((_: Request) => new Response(crypto.randomUUID()), { ...options, sha256 })(
        new Request("http://localhost/orders", createPostInit(body)),
      );
    const original = await (await send(first, "one")).text();
    assert.equal(await (await send(second, "one")).text(), original);
    assert.equal((await send(second, "two")).status, 422);
  }
  assert.ok(digestCount > 0);
});
