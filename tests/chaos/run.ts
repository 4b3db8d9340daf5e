/**
 * Checks the guarantees with Deno and Bun processes, on a Redis and a Postgres server that it starts.
 *
 * ```sh
 * deno task chaos [--keys N] [--faults N] [--seed N]   # crashes and network faults
 * deno task chaos --mutation NAME                      # the same on a store with a bug: it must fail
 * deno task chaos overload [--seconds N]               # ten times the store's capacity
 * deno task chaos outage [--seconds N]                 # a store that is down, frozen or black-holed
 * ```
 *
 * Each accepts `--store NAME`, once or more, to select the stores: `redis`, `postgres` or `mysql`.
 *
 * Keys and faults are divided between the stores. The seed determines the orders and the sequence of
 * faults, but not the scheduling. The exit code is 1 after a violation, or if coverage was too low.
 * The mutations are `no-grace-period`, `lost-checkpoint`, `no-owner-check` and `stale-completion`.
 *
 * @module
 */
import { randomInt } from "node:crypto";
import process from "node:process";
import { parseArgs } from "node:util";
import { type Mutation, MUTATIONS } from "../invariants/mutations.ts";
import { runCampaign } from "./campaign.ts";
import { runOutageTest, runOverloadTest } from "./load_tests.ts";
import { STORE_KINDS, type StoreKind } from "./processes.ts";

/** A key costs more on a SQL store. With these weights, all stores take about the same time. */
const KEY_WEIGHTS = { redis: 3, postgres: 2, mysql: 2 };
const MAX_PRINTED_FAILURES = 20;

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    keys: { type: "string", default: "4000" },
    faults: { type: "string", default: "48" },
    seed: { type: "string", default: String(randomInt(1, 2 ** 31)) },
    store: { type: "string", multiple: true, default: ["redis", "postgres"] },
    mutation: { type: "string" },
    seconds: { type: "string", default: "30" },
  },
});

function readInteger(name: "keys" | "faults" | "seed" | "seconds"): number {
  if (/^[1-9]\d*$/.test(flags[name])) return Number(flags[name]);
  return exitWithError(`--${name} must be a positive integer, but is "${flags[name]}"`);
}

function readMutation(): Mutation | undefined {
  const { mutation } = flags;
  if (mutation === undefined || Object.hasOwn(MUTATIONS, mutation)) return mutation as Mutation;
  return exitWithError(`--mutation must be one of ${Object.keys(MUTATIONS).join(", ")}`);
}

function readStores(): StoreKind[] {
  const stores = STORE_KINDS.filter((kind) => flags.store.includes(kind));
  if (stores.length === flags.store.length) return stores;
  return exitWithError(`--store must be one of ${STORE_KINDS.join(", ")}`);
}

async function runCampaigns(): Promise<string[]> {
  const stores = readStores();
  const totalWeight = stores.reduce((sum, kind) => sum + KEY_WEIGHTS[kind], 0);
  const totalKeyCount = readInteger("keys");
  const faultCount = Math.ceil(readInteger("faults") / stores.length);
  const seed = readInteger("seed");
  const mutation = readMutation();
  console.log(`Chaos: --keys ${flags.keys} --faults ${flags.faults} --seed ${flags.seed}`);
  if (mutation) console.log(`The stores have the mutation ${mutation}, so this run should fail`);
  const campaigns = stores.map((kind) => {
    const keyCount = Math.ceil(totalKeyCount * KEY_WEIGHTS[kind] / totalWeight);
    return runCampaign(kind, { keyCount, faultCount, seed, mutation });
  });
  return (await Promise.all(campaigns)).flat();
}

function exitWithError(message: string): never {
  console.error(message);
  process.exit(1);
}

// The default action of these signals would skip the exit handlers, which kill suspended servers.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => exitWithError("Interrupted"));

const commands = new Map([
  ["", runCampaigns],
  ["overload", () => runOverloadTest(readStores(), readInteger("seconds"))],
  ["outage", () => runOutageTest(readStores(), readInteger("seconds"))],
]);
const command = commands.get(positionals.join(" ")) ??
  exitWithError('The commands are "overload" and "outage"');
const failures = await command();
if (failures.length > 0) {
  const lines = failures.slice(0, MAX_PRINTED_FAILURES);
  exitWithError(`\n${lines.join("\n")}\nFailures: ${failures.length}`);
}
console.log("\nNo violation");
