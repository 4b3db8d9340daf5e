// One chaos campaign on one store: it submits orders while it injects faults, and then checks each key.

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { checkInvariants } from "../invariants/checker.ts";
import type { Findings } from "../invariants/context.ts";
import type { Mutation } from "../invariants/mutations.ts";
import { isPlain } from "../invariants/queries.ts";
import type { Server as StoreServer } from "../support/servers/mod.ts";
import { Cluster } from "./cluster.ts";
import { readEventLogs } from "./event_log.ts";
import { FAULT_CYCLES, type FaultKind } from "./faults.ts";
import { HistoryBuilder } from "./history_builder.ts";
import { createOrders, createTargetedOrder, type Mode, type Order } from "./orders.ts";
import { startStore, type StoreKind } from "./processes.ts";
import { Random } from "./random.ts";
import { TOLERANCE } from "./settings.ts";
import { startStoreProbe } from "./store_probe.ts";

export interface Plan {
  keyCount: number;
  faultCount: number;
  seed: number;
  mutation?: Mutation;
}

/** The keys that have no steps use these modes in rotation. */
const MODES_WITHOUT_STEPS: Record<StoreKind, Mode[]> = {
  redis: ["rerun", "refuse"],
  postgres: ["rerun", "refuse", "transaction"],
  mysql: ["rerun", "refuse"],
};
/** One in this many keys has steps, since such a key costs as much as five others. */
const KEYS_PER_CHECKOUT = 19;
/** `orders` has no unique constraint, so that a second commit for a key is visible. */
const CREATE_TABLES = "create table orders (request_name text, step text); create table probe ()";
const FAULT_INTERVAL_MS = 600;
/** With this limit, a campaign on a slow machine takes longer instead of accumulating retries. */
const MAX_OPEN_ORDERS = 400;

/** Prints the statistics, and returns the violations and the gaps in coverage. */
export async function runCampaign(kind: StoreKind, plan: Plan): Promise<string[]> {
  await using store = await startStore(kind);
  const logDirectory = mkdtempSync(join(tmpdir(), "oncekey-chaos-"));
  if (kind === "postgres") await runQuery(store.url, CREATE_TABLES);

  const startedAt = Date.now();
  const { orders, faults, storeStalls } = await runCluster(kind, store, logDirectory, plan);
  const seconds = Math.round((Date.now() - startedAt) / 1000);

  const faultKinds = faults.map((fault) => fault.kind);
  console.log(`${kind}: ${seconds} s, ${faults.length} faults (${formatCounts(faultKinds)})`);
  let failures = [...new Set(FAULT_CYCLES[kind]).difference(new Set(faultKinds))]
    .map((faultKind) => `too few faults: no ${faultKind}`);

  const rows = kind === "postgres" ? await runQuery(store.url, "select * from orders") : undefined;
  const events = readEventLogs(logDirectory);
  const builder = new HistoryBuilder({ events, faults, storeStalls, rows });
  for (const mode of listModes(kind)) {
    const ordersByKey = Map.groupBy(
      orders.filter((order) => order.mode === mode),
      ({ key }) => key,
    );
    const findingsByKey = new Map<string, Findings>();
    for (const [key, keyOrders] of ordersByKey) {
      findingsByKey.set(key, checkKey(builder, keyOrders));
    }
    failures = failures.concat(reportMode(mode, findingsByKey));
  }

  if (failures.length > 0) {
    const summary = JSON.stringify({ failures, faults, storeStalls, rows, orders });
    writeFileSync(join(logDirectory, "campaign.json"), summary);
    console.log(`  The event logs, the faults and the orders are in ${logDirectory}`);
  } else {
    rmSync(logDirectory, { recursive: true });
  }
  return failures.map((failure) => `${kind}: ${failure}`);
}

async function runCluster(kind: StoreKind, store: StoreServer, logDirectory: string, plan: Plan) {
  await using probe = await startStoreProbe(kind, store.url);
  await using cluster = new Cluster(store, logDirectory, plan.mutation);
  await cluster.start(kind);
  const orders = await runWorkload(cluster, kind, plan);
  return { orders, faults: cluster.faults, storeStalls: probe.stalls };
}

/** Spreads the faults evenly over the keys, and adds a targeted order of each mode for each fault. */
async function runWorkload(cluster: Cluster, kind: StoreKind, plan: Plan): Promise<Order[]> {
  const { keyCount, faultCount } = plan;
  const random = new Random(plan.seed);
  const modes = MODES_WITHOUT_STEPS[kind];
  const orders: Order[] = [];
  const openOrders = new Set<Promise<unknown>>();
  function submitOrder(order: Order): void {
    const promise: Promise<unknown> = cluster.clients.submit(order)
      .then(() => openOrders.delete(promise));
    openOrders.add(promise);
    orders.push(order);
  }

  let remainingKinds: FaultKind[] = [];
  let faultIndex = 0;
  let nextKeyAt = Date.now();
  for (let keyIndex = 0; keyIndex < keyCount; keyIndex++) {
    for (; faultIndex < Math.round((keyIndex + 1) / keyCount * faultCount); faultIndex++) {
      if (remainingKinds.length === 0) remainingKinds = random.shuffle(FAULT_CYCLES[kind]);
      const port = await cluster.scheduleFault(remainingKinds.pop()!, random);
      cluster.clients.latestFaultAt = Date.now();
      for (const mode of listModes(kind)) {
        submitOrder(createTargetedOrder(faultIndex, mode, port, random));
      }
    }
    const mode = keyIndex % KEYS_PER_CHECKOUT === 0 ? "steps" : modes[keyIndex % modes.length]!;
    for (const order of createOrders(keyIndex, mode, random)) submitOrder(order);
    // After a delay, at most 50 ms of the schedule is made up in a burst.
    nextKeyAt = Math.max(nextKeyAt + FAULT_INTERVAL_MS * faultCount / keyCount, Date.now() - 50);
    while (Date.now() < nextKeyAt || openOrders.size > MAX_OPEN_ORDERS) await sleep(5);
  }
  await Promise.all(openOrders);
  return orders;
}

function listModes(kind: StoreKind): Mode[] {
  return [...MODES_WITHOUT_STEPS[kind], "steps"];
}

function checkKey(builder: HistoryBuilder, orders: Order[]): Findings {
  const history = builder.buildHistory(orders);
  const findings = checkInvariants(history, TOLERANCE);
  for (const { scope, work, disconnectTimes } of orders) {
    const wasRunningAt = (time: number) =>
      history.requests.some(({ run, ...request }) =>
        request.scope === scope && run?.end && run.startedAt < time && time < run.end.at
      );
    if (isPlain(history.program) && work.usesSignal && disconnectTimes.some(wasRunningAt)) {
      findings.situations.add("client disconnect during a run");
    }
  }
  return findings;
}

/** Prints the statistics of one mode, and returns its failures. */
function reportMode(mode: Mode, findingsByKey: Map<string, Findings>): string[] {
  const findings = [...findingsByKey.values()];
  const violations = findings.flatMap(({ violations }) => violations);
  const reasons = findings.flatMap(({ allowedReasons }) => allowedReasons);
  const situations = findings.flatMap(({ situations }) => [...situations]);
  const leaseLoss = mode === "refuse" ? "abandoned" : "taken over";
  console.log(`  ${mode}: ${findings.length} keys, ${violations.length} violations`);
  console.log(
    `    ${reasons.length} ${leaseLoss} with an allowed reason: ${formatCounts(reasons)}`,
  );
  if (situations.length > 0) console.log(`    ${formatCounts(situations)}`);
  // Without their numbers, the violations of one rule have the same text.
  const rules = violations.map((text) => `× ${text.replace(/ \(.*/, "").replace(/\d+/g, "N")}`);
  if (rules.length > 0) console.log(`    violations: ${formatCounts(rules)}`);

  const failures = [...findingsByKey].flatMap(([key, { violations }]) =>
    violations.map((violation) => `${key} (${mode}): ${violation}`)
  );
  if (reasons.length === 0) failures.push(`too few keys: no owner lost its lease under ${mode}`);
  return failures;
}

async function runQuery(url: string, text: string) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query(text)).rows;
  } finally {
    await client.end();
  }
}

/** For example, "2 kill, 1 pause". */
function formatCounts(names: string[]): string {
  const groups = Map.groupBy(names.toSorted(), (name) => name);
  return [...groups].map(([name, { length }]) => `${length} ${name}`).join(", ");
}
