// A server process for the tests to kill and freeze. It prints a line of JSON for each thing it does.

import { once } from "node:events";
import process from "node:process";
import { operationOf, withIdempotency } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";
import { scope, serve } from "./http.ts";

const { url, storeOptions, options, clockSkewMs = 0 } = JSON.parse(process.argv[2]);
const printLine = (line) => console.log(JSON.stringify(line));
const now = Date.now;
Date.now = () => now() + clockSkewMs;

async function handler(request) {
  const { attempt, signal, release } = operationOf(request);
  printLine({ run: attempt });
  const plan = request.headers.get("x-plan");
  if (plan === "until-aborted") {
    await new Promise((resolve) => signal.addEventListener("abort", resolve));
    printLine({ aborted: signal.reason.code });
  }
  if (plan === "until-resumed") await once(process.stdin, "data");
  if (plan === "release") release();
  return Response.json({ attempt, pid: process.pid }, { status: 201 });
}

const store = await openStore(url, storeOptions);
const onEvent = ({ outcome }) => printLine({ outcome });
printLine({ url: serve(withIdempotency(handler, { store, scope, onEvent, ...options })).url });
process.stdin.on("end", () => process.exit()).resume();
