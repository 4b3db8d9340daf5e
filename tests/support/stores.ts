// The stores under test. On a shared server, each has its own prefix or schema.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { after } from "node:test";
import { type OpenOptions, type OpenStore, openStore } from "../../stores/open.ts";
import { mysql, redis, sql } from "./clients.ts";

export { mysql, redis, sql };

function requireVariable(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. Run the tests with "deno task test [FILE]"`);
  return value;
}

export const REDIS_URL = requireVariable("REDIS_URL");
export const POSTGRES_URL = requireVariable("POSTGRES_URL");
export const MYSQL_URL = requireVariable("MYSQL_URL");
export const DENO_BIN = requireVariable("DENO_BIN");
export const BUN_BIN = requireVariable("BUN_BIN");
export const NODE_BIN = requireVariable("NODE_BIN");

export type Kind = "memory" | "sqlite" | "redis" | "postgres" | "mysql";
export const KINDS: Kind[] = ["memory", "sqlite", "redis", "postgres", "mysql"];

/** A name that no other test has, for a prefix, a schema or a key. */
export function createUniqueName(): string {
  return `oncekey_test_${crypto.randomUUID().slice(0, 13).replace("-", "")}`;
}

/** An empty namespace for records, where any number of stores can be opened. */
export interface Namespace extends AsyncDisposable {
  url: string;
  options: { prefix: string; schema: string };
  /** Opens a store here, which is closed with the namespace. `url` may lead through a proxy. */
  open(options?: OpenOptions, url?: string): Promise<OpenStore>;
  remove(): Promise<void>;
}

export function createNamespace(kind: Kind): Namespace {
  const name = createUniqueName();
  const directory = kind === "sqlite" ? mkdtempSync(join(tmpdir(), "oncekey-")) : "";
  const urls = {
    memory: "memory:",
    sqlite: `sqlite:${join(directory, "records.db")}`,
    redis: REDIS_URL,
    postgres: POSTGRES_URL,
    mysql: MYSQL_URL,
  };
  const options = { prefix: `${name}:`, schema: name };
  const stores: OpenStore[] = [];

  async function remove(): Promise<void> {
    for (const store of stores.splice(0)) await store.close({ timeoutMs: 0 });
    if (kind === "sqlite") rmSync(directory, { recursive: true, force: true });
    if (kind === "postgres") await sql(`drop schema if exists ${name} cascade`);
    if (kind === "mysql") await mysql(`drop database if exists ${name}`);
    if (kind === "redis") await removeKeys(options.prefix);
  }

  return {
    url: urls[kind],
    options,
    async open(overrides, url = urls[kind]) {
      if (kind === "memory" && stores[0]) return stores[0];
      const store = await openStore(url, { ...options, ...overrides });
      stores.push(store);
      return store;
    },
    remove,
    [Symbol.asyncDispose]: remove,
  };
}

/** A namespace that lasts until the end of the test file. Call it at the top level. */
export function createFileNamespace(kind: Kind): Namespace {
  const namespace = createNamespace(kind);
  after(() => namespace.remove());
  return namespace;
}

async function removeKeys(prefix: string): Promise<void> {
  let cursor = "0";
  do {
    const reply = await redis(["SCAN", cursor, "MATCH", `${prefix}*`, "COUNT", "5000"]);
    const [next, keys] = reply as [string, string[]];
    if (keys.length) await redis(["UNLINK", ...keys]);
    cursor = next;
  } while (cursor !== "0");
}
