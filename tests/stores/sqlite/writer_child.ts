// Reserves and completes the ids 0, 1, 2… in an SQLite file, and prints each id that it has
// completed. It starts when its stdin ends.

import process from "node:process";
import { SqliteStore } from "../../../stores/sqlite/mod.ts";

const TIMES = { leaseMs: 600_000, retentionMs: 600_000 };

const [path, owner, idCount] = process.argv.slice(2);
console.log("ready");
for await (const _ of process.stdin);

await using store = new SqliteStore(path);
let nextIndex = 0;
await Promise.all(Array.from({ length: 8 }, async () => {
  while (nextIndex < Number(idCount)) {
    const id = String(nextIndex++).padStart(64, "0");
    const claim = { id, owner, fingerprint: "same", takeover: true, ...TIMES };
    if ((await store.reserve(claim)).owner !== owner) continue;
    if (!await store.complete({ ...claim, attempt: 1 }, owner)) {
      throw new Error(`The lease on ${id} was lost`);
    }
    console.log(id);
  }
}));
