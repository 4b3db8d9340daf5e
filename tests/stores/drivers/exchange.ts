// Checks that a record reads the same through every driver, in this process and in another runtime's.

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { openStore } from "../../../stores/open.ts";
import { PostgresStore } from "../../../stores/postgres/mod.ts";
import { RedisStore } from "../../../stores/redis/mod.ts";
import type { InspectedRecord, Store } from "../../../stores/types.ts";
import type { Runtime } from "../../support/runtime.ts";
import { createNamespace } from "../../support/stores.ts";
import { runScript } from "../deployments/child_process.ts";
import { acquireLease, createClaim } from "../helpers.ts";
import type { PostgresDriver, RedisDriver } from "./driver.ts";

interface Drivers {
  redis: RedisDriver[];
  postgres: PostgresDriver[];
}

/** A location of records, and the records by id that it is known to have. */
interface Dataset {
  kind: "redis" | "cluster" | "postgres";
  url: string;
  options: { prefix: string; schema: string };
  records: Record<string, InspectedRecord>;
}

const CHILD = fileURLToPath(new URL("./exchange_child.ts", import.meta.url));
const RESULT = String.fromCharCode(...Array.from({ length: 127 }, (_, code) => code + 1));

/** Adds records with `drivers`, then with the drivers of `runtime` in a child, and then again here. */
export async function checkExchange(drivers: Drivers, runtime: Runtime, clusterUrl: string) {
  await using redis = createNamespace("redis");
  await using postgres = createNamespace("postgres");
  const datasets: Dataset[] = [
    { kind: "redis", url: redis.url, options: redis.options, records: {} },
    { kind: "cluster", url: clusterUrl, options: redis.options, records: {} },
    { kind: "postgres", url: postgres.url, options: postgres.options, records: {} },
  ];
  for (const dataset of datasets) await extendAndVerify(dataset, drivers);
  const extended: Dataset[] = JSON.parse(
    await runScript(runtime, CHILD, [JSON.stringify(datasets)]),
  );
  for (const [index, { records }] of datasets.entries()) {
    assert.ok(Object.keys(extended[index].records).length > Object.keys(records).length);
    await extendAndVerify(extended[index], drivers);
  }
}

/** Adds a record in each state through each driver. Then reads every record through each driver. */
export async function extendAndVerify(dataset: Dataset, drivers: Drivers): Promise<void> {
  await using stack = new AsyncDisposableStack();
  const stores = await openStores(dataset, drivers, stack);
  for (const store of stores.values()) {
    const running = await acquireLease(store);
    const finished = await acquireLease(store);
    const free = await acquireLease(store);
    await store.complete(finished, RESULT);
    await store.release(free);
    for (const { id } of [running, finished, free]) {
      dataset.records[id] = (await store.inspect(id))!;
    }
    assert.equal(dataset.records[finished.id].result, RESULT);
  }
  for (const [name, store] of stores) {
    await Promise.all(
      Object.entries(dataset.records).map(async ([id, expected]) => {
        assert.ok(expected, `record ${id} exists`);
        assert.deepEqual(await store.inspect(id), expected, name);
        if (expected.state !== "finished") return;
        assert.equal((await store.reserve(createClaim({ id }))).result, RESULT, name);
      }),
    );
  }
}

/** Opens a store through `openStore` and through each driver that supports `kind`, by name. */
async function openStores(
  { kind, url, options }: Dataset,
  drivers: Drivers,
  stack: AsyncDisposableStack,
): Promise<Map<string, Store>> {
  const { prefix, schema } = options;
  const stores = new Map<string, Store>([["openStore", stack.use(await openStore(url, options))]]);
  for (const { name, connect } of kind === "postgres" ? drivers.postgres : []) {
    const { query } = stack.use(await connect(url));
    stores.set(name, new PostgresStore(query, { schema, autoPurge: false }));
  }
  for (const { name, connect, cluster } of drivers.redis) {
    if (kind !== (cluster ? "cluster" : "redis")) continue;
    stores.set(name, new RedisStore(stack.use(await connect(url)).command, { prefix }));
  }
  return stores;
}
