// Writes to the store throughout a campaign, with a plain driver and no proxy, to detect when the machine
// delays it. The proxies run in this process, so their stalls are detected too.

import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "@redis/client";
import { createPool } from "mysql2/promise";
import pg from "pg";
import type { Interval } from "../invariants/history.ts";
import type { StoreKind } from "./processes.ts";

const WRITE_INTERVAL_MS = 20;
/** A durable write that takes at least this long counts as a stall. */
const SLOW_WRITE_MS = 50;

export interface StoreProbe extends AsyncDisposable {
  /** The intervals in which the store was slow or unavailable. */
  readonly stalls: Interval[];
}

interface Writer {
  write(): Promise<unknown>;
  close(): unknown;
}

export async function startStoreProbe(kind: StoreKind, url: string): Promise<StoreProbe> {
  const connect = { redis: connectToRedis, postgres: connectToPostgres, mysql: connectToMysql };
  const writer = await connect[kind](url);
  const stalls: Interval[] = [];
  let isStopped = false;

  async function writeUntilStopped(): Promise<void> {
    let dueAt = Date.now();
    while (!isStopped) {
      const isWritten = await writer.write().then(() => true, () => false);
      if (isWritten) {
        if (Date.now() - dueAt >= SLOW_WRITE_MS) stalls.push({ from: dueAt, to: Date.now() });
        dueAt = Date.now() + WRITE_INTERVAL_MS;
      }
      await sleep(WRITE_INTERVAL_MS);
    }
  }

  const writing = writeUntilStopped();
  return {
    stalls,
    async [Symbol.asyncDispose]() {
      isStopped = true;
      await writing;
      await writer.close();
    },
  };
}

async function connectToRedis(url: string): Promise<Writer> {
  const socket = { reconnectStrategy: WRITE_INTERVAL_MS };
  const client = createClient({ url, socket, RESP: 2, disableOfflineQueue: true });
  await client.on("error", () => {}).connect();
  return { write: () => client.incr("probe"), close: () => client.destroy() };
}

function connectToPostgres(url: string): Writer {
  const pool = new pg.Pool({ connectionString: url, max: 1 }).on("error", () => {});
  return { write: () => pool.query("insert into probe default values"), close: () => pool.end() };
}

async function connectToMysql(uri: string): Promise<Writer> {
  const pool = createPool({ uri, connectionLimit: 1 });
  await pool.query("create table probe (value int)");
  return { write: () => pool.query("insert into probe values (1)"), close: () => pool.end() };
}
