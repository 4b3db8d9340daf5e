// Opens each store, uses it and closes it. The process must then exit by itself.
//
// With --wait, it prints "open" and waits until stdin ends, so that the parent can start an outage.

import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "../../../stores/open.ts";

const targets = JSON.parse(process.argv[2]);
const createClaim = () => ({
  id: crypto.getRandomValues(new Uint8Array(32)).toHex(),
  fingerprint: "same",
  owner: "owner",
  leaseMs: 60_000,
  retentionMs: 60_000,
  takeover: true,
});

const stores = await Promise.all(targets.map(({ url, options }) => openStore(url, options)));
for (const store of stores) await store.reserve(createClaim());

const calls: Promise<unknown>[] = [];
if (process.argv[3] === "--wait") {
  console.log("open");
  for await (const _ of process.stdin);
  // More calls than a pool has connections, so that some are connecting and some are queued.
  for (const store of stores) {
    for (let count = 0; count < 15; count++) {
      calls.push(store.inspect(createClaim().id).then(() => "resolved", (error) => error.code));
    }
  }
  await sleep(200);
}

await Promise.all(stores.map((store) => store.close()));
console.log(["closed", ...new Set(await Promise.all(calls))].join(" "));

// It fires only if something else keeps the process alive, and before any timeout of the store's.
setTimeout(() => console.log("still alive"), 3000).unref();
