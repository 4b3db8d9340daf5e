// The store calls of one request, for each store and driver and for their baselines.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { IdempotencyConfig } from "@aws-lambda-powertools/idempotency";
import { CachePersistenceLayer } from "@aws-lambda-powertools/idempotency/cache";
import { createClient } from "redis";
import type { Store } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";
import { PostgresStore } from "../../stores/postgres/mod.ts";
import { RedisStore } from "../../stores/redis/mod.ts";
import type { PostgresDriver, RedisDriver } from "../../tests/stores/drivers/driver.ts";
import { type Measurement, measureWorkload, type Target } from "../measure.ts";
import { PostgresBaseline } from "../postgres_baseline.ts";

export interface Case extends Target {
  /** Reserves and completes a new id. It throws unless both succeed. */
  runFirst(id: string): Promise<void>;
  /** Reads the result that `runFirst` has stored under `id`. It throws if it gets another. */
  runReplay(id: string): Promise<void>;
}

export interface StoreWorkload {
  kind: "first" | "replay";
  inFlightCount: number;
}

export const STORE_WORKLOADS: StoreWorkload[] = [
  { kind: "first", inFlightCount: 64 },
  { kind: "first", inFlightCount: 1 },
  { kind: "replay", inFlightCount: 64 },
  { kind: "replay", inFlightCount: 1 },
];

const { REDIS_URL, POSTGRES_URL } = process.env as Record<"REDIS_URL" | "POSTGRES_URL", string>;
const BODY =
  '{"id":"0b0f5a0e-6a1c-4c56-9d0e-3f1f5d1f7a11","number":1,"amount":1999,"currency":"usd","status":"paid"}';
const DAY_MS = 86_400_000;
const REPLAYED_ID_COUNT = 1000;
const POSTGRES_BASELINE = "baseline, Postgres";
export const REDIS_BASELINE = "bare commands, Redis";
export const FINGERPRINT = "n4bQgYhMfWWaL-qgxVrQFaO_TxsrC4Is0V1sFbDwCgg";
export const RESULT =
  `1h[201,"",[["content-type","application/json"]],"text",${BODY.length}]\n${BODY}`;

/** An id that is as random as a hash, and much cheaper to compute. */
export function createId(): string {
  return crypto.randomUUID().replaceAll("-", "").repeat(2);
}

export function createTemporaryDirectory(stack: AsyncDisposableStack): string {
  const directory = mkdtempSync(join(tmpdir(), "oncekey-bench-"));
  stack.defer(() => rmSync(directory, { recursive: true }));
  return directory;
}

export function createStoreCase(name: string, store: Store, comparedTo?: string): Case {
  const createLease = (id: string) => ({
    id,
    fingerprint: FINGERPRINT,
    owner: crypto.randomUUID(),
    leaseMs: 30_000,
    retentionMs: DAY_MS,
    takeover: true,
    attempt: 1,
  });
  return {
    name,
    comparedTo,
    async runFirst(id) {
      const lease = createLease(id);
      assert((await store.reserve(lease)).owner === lease.owner);
      assert(await store.complete(lease, RESULT));
    },
    runReplay: async (id) => assert((await store.reserve(createLease(id))).result === RESULT),
  };
}

export async function createStoreCases(stack: AsyncDisposableStack): Promise<Case[]> {
  const open = async (url: string): Promise<Store> =>
    stack.use(await openStore(url, { maxBytes: 2 ** 32 }));
  const directory = createTemporaryDirectory(stack);
  const client = await createClient({ url: REDIS_URL }).connect();
  stack.defer(() => client.destroy());
  const baseline = stack.use(await PostgresBaseline.open(POSTGRES_URL));
  const powertools = new CachePersistenceLayer({ client });
  powertools.configure({ config: new IdempotencyConfig({}), keyPrefix: "powertools" });

  return [
    createStoreCase("oncekey, memory", await open("memory:")),
    createStoreCase("oncekey, SQLite", await open(`sqlite:${directory}/records.db`)),
    {
      name: REDIS_BASELINE,
      async runFirst(id) {
        const key = `bare:${id}`;
        const ttlMs = String(DAY_MS);
        assert(await client.sendCommand(["SET", key, FINGERPRINT, "NX", "PX", ttlMs]));
        assert(await client.sendCommand(["SET", key, FINGERPRINT + RESULT, "PX", ttlMs]));
      },
      runReplay: async (id) => assert(await client.sendCommand(["GET", `bare:${id}`])),
    },
    createStoreCase("oncekey, Redis", await open(REDIS_URL), REDIS_BASELINE),
    {
      name: "Powertools, Redis",
      comparedTo: REDIS_BASELINE,
      async runFirst(id) {
        await powertools.saveInProgress(id, 30_000);
        await powertools.saveSuccess(id, RESULT);
      },
      async runReplay(id) {
        const error = await powertools.saveInProgress(id, 30_000).catch((error) => error);
        assert(error.existingRecord.responseData === RESULT);
      },
    },
    {
      name: POSTGRES_BASELINE,
      async runFirst(id) {
        assert(!await baseline.reserve(id));
        await baseline.complete(id, 201, RESULT);
      },
      runReplay: async (id) => assert((await baseline.reserve(id))?.result === RESULT),
    },
    createStoreCase("oncekey, Postgres", await open(POSTGRES_URL), POSTGRES_BASELINE),
  ];
}

/** The library's stores through each driver, compared with the first driver of each list. */
export async function createDriverCases(
  stack: AsyncDisposableStack,
  redisDrivers: RedisDriver[],
  postgresDrivers: PostgresDriver[],
): Promise<Case[]> {
  const cases: Case[] = [];
  for (const driver of redisDrivers.filter(({ cluster }) => !cluster)) {
    const { command } = stack.use(await driver.connect(REDIS_URL));
    cases.push(createStoreCase(driver.name, new RedisStore(command), redisDrivers[0]!.name));
  }
  for (const driver of postgresDrivers) {
    const { query } = stack.use(await driver.connect(POSTGRES_URL));
    cases.push(createStoreCase(driver.name, new PostgresStore(query), postgresDrivers[0]!.name));
  }
  return cases;
}

/** Stores the records to replay, and returns a repeatable call for each kind of workload. */
export async function prepareCalls(
  { runFirst, runReplay }: Case,
): Promise<Record<StoreWorkload["kind"], () => Promise<void>>> {
  const replayedIds = Array.from({ length: REPLAYED_ID_COUNT }, createId);
  await Promise.all(replayedIds.map(runFirst));
  let replayCount = 0;
  return {
    first: () => runFirst(createId()),
    replay: () => runReplay(replayedIds[replayCount++ % REPLAYED_ID_COUNT]!),
  };
}

export async function measureCases(
  cases: Case[],
  workloads: StoreWorkload[],
  trialMs: number,
): Promise<Measurement[]> {
  const prepared = [];
  for (const target of cases) prepared.push({ target, calls: await prepareCalls(target) });

  const measurements: Measurement[] = [];
  for (const { kind, inFlightCount } of workloads) {
    const name = `${kind}, ${inFlightCount} in flight`;
    const targets = prepared.map(({ target, calls }) => ({ ...target, call: calls[kind] }));
    measurements.push(...await measureWorkload({ name, inFlightCount, trialMs, targets }));
  }
  return measurements;
}
