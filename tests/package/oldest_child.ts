// Sends itself one request twice, and prints the responses. It uses nothing that an old runtime lacks.

import process from "node:process";
import { drain, operationOf, withIdempotency } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";

const key = crypto.randomUUID();
const store = await openStore(process.argv[2], { schema: "oncekey_oldest" });
let runs = 0;
const handler = withIdempotency(async (request) => {
  const order = await operationOf(request).step("order", () => request.json());
  return Response.json({ runs: ++runs, order }, { status: 201 });
}, { store, scope: () => "ada" });

const address = { hostname: "127.0.0.1", port: 0 };
const server = globalThis.Bun
  ? Bun.serve({ ...address, fetch: handler })
  : Deno.serve({ ...address, onListen() {} }, handler);

const responses = [];
for (const _ of [1, 2]) {
  const response = await fetch(`http://127.0.0.1:${server.port ?? server.addr.port}/orders`, {
    method: "POST",
    headers: { "idempotency-key": key, "content-type": "application/json" },
    body: '{"item":"book"}',
  });
  responses.push([
    response.status,
    response.headers.get("idempotent-replayed"),
    await response.text(),
  ]);
}
await (globalThis.Bun ? server.stop(true) : server.shutdown());
await drain(store);
await store.close();
console.log(JSON.stringify(responses));
// Bun 1.2.0 keeps waiting for a socket that has been destroyed.
process.exit();
