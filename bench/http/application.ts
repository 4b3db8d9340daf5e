// What server.ts and node_server.ts share: the arguments, the handler's work and the counters.

import process from "node:process";
import { operationOf } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";
import { readCpuMicros } from "../measure.ts";

export type Order = Record<"amount" | "currency" | "customer" | "description", unknown>;

export const [entryPoint, target, storeUrl] = process.argv.slice(2) as [string, string, string];
export const [protection, ...features] = target.split("+");
export const hasSteps: boolean = features.includes("steps");

let runCount = 0;

/** The value of the response, which echoes a part of `order`. */
export function createReceipt({ amount, currency, customer, description }: Partial<Order>): object {
  return { id: ++runCount, amount, currency, customer, description };
}

/** Runs three sequential plain steps that do no work. */
export async function runSteps(request: { method?: string }): Promise<void> {
  const { step } = operationOf(request)!;
  for (const name of ["order", "charge", "receipt"]) await step(name, ({ id }) => ({ id }));
}

export async function createOptions() {
  const autoPurge = !features.includes("no-purge");
  return {
    store: await openStore(storeUrl, { maxBytes: 2 ** 32, autoPurge }),
    ...features.includes("sync") && { sha256: "sync" as const },
    ...features.includes("labels") && { labels: () => ({ tenant: "acme", route: "/orders" }) },
    ...features.includes("encryption") && { encryption: { keys: [btoa("k".repeat(32))] } },
  };
}

export function readCounters(): object {
  return { runCount, cpu: readCpuMicros(), ...process.memoryUsage() };
}

/** Prints `port` for the parent process, and exits when the parent closes the standard input. */
export function announcePort(port: number): void {
  console.log(String(port));
  process.stdin.on("end", () => process.exit()).resume();
}
