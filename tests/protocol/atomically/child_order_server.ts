// A server process that freezes itself before or after its commit, for a test to kill or resume it.

import process from "node:process";
import { operationOf, withIdempotency } from "../../../mod.ts";
import { PostgresStore } from "../../../stores/postgres/mod.ts";
import { scope, serve } from "../../support/http.ts";
import { RUNTIME_DRIVER } from "./drivers.ts";

const { url, storeOptions: { schema }, options } = JSON.parse(process.argv[2]);
const connection = await RUNTIME_DRIVER.connect(url);
const store = new PostgresStore(connection.query, { schema });

function freezeIfPlanned(request, point) {
  if (request.headers.get("x-plan") !== point) return;
  console.log(JSON.stringify({ frozenAt: point }));
  process.kill(process.pid, "SIGSTOP");
}

async function createOrder(request) {
  const committedResponse = await connection.transaction("read committed", async (query) => {
    const response = await operationOf(request).atomically(store.within(query), async () => {
      const [{ id }] = await query(`insert into ${schema}.orders default values returning id`, []);
      return new Response(id);
    });
    freezeIfPlanned(request, "before commit");
    return response;
  });
  freezeIfPlanned(request, "after commit");
  return committedResponse;
}

const server = serve(withIdempotency(createOrder, { store, scope, ...options }));
console.log(JSON.stringify({ url: server.url }));
process.stdin.on("end", () => process.exit()).resume();
