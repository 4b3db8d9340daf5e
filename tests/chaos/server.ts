// The application under test, on Deno or Bun: server.ts SETTINGS_AS_JSON. It prints its port. For each
// number on its standard input, it exhausts its own connection pool for that many milliseconds.

import { AsyncLocalStorage } from "node:async_hooks";
import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { type IdempotencyOptions, type Store, withIdempotency } from "../../mod.ts";
import { openStore } from "../../stores/open.ts";
import type { PostgresStore } from "../../stores/postgres/mod.ts";
import { applyMutation, type Mutation } from "../invariants/mutations.ts";
import { openEventLog } from "./event_log.ts";
import { HandlerRun } from "./handlers.ts";
import { type Mode, parseResponse } from "./orders.ts";
import { createPool, type PoolSettings } from "./pools.ts";
import { DURATIONS } from "./settings.ts";
import { createStoreSpy, monitorStalls } from "./spies.ts";

export interface ServerSettings {
  storeUrl: string;
  logDirectory: string;
  pool?: PoolSettings;
  /** Whether the store uses the application's own pool. */
  sharesPool: boolean;
  mutation?: Mutation;
}

/** For the mutation `lost-checkpoint`. If every checkpoint were lost, no checkout would finish. */
const CHECKPOINT_LOSS_RATE = 0.1;

const settings: ServerSettings = JSON.parse(process.argv[2]!);
createInterface(process.stdin).on("line", exhaustPool).on("close", () => process.exit());

const logEvent = openEventLog(settings.logDirectory);
monitorStalls(logEvent);

const pool = settings.pool && createPool(settings.storeUrl, settings.pool);
const store = await openStoreWithRetry();
const database = pool?.acquireClient &&
  { acquireClient: pool.acquireClient, store: store as PostgresStore };

const currentRequestName = new AsyncLocalStorage<string>();
const commonOptions: IdempotencyOptions = {
  ...DURATIONS,
  store: createStoreSpy(
    applyMutation(store, settings.mutation, CHECKPOINT_LOSS_RATE),
    logEvent,
    () => currentRequestName.getStore()!,
  ),
  scope: (request) => request.headers.get("scope"),
  onEvent() {},
};
// Without this, an error before `atomically` or the first step, such as a failed BEGIN, is recorded.
const retryable = (outcome: unknown) => outcome instanceof Error;
const routes: Record<Mode, (request: Request) => Promise<Response>> = {
  rerun: createRoute("runPlain", {}),
  refuse: createRoute("runPlain", { onAbandoned: "refuse" }),
  transaction: createRoute("runAtomically", { retryable }),
  steps: createRoute("runSteps", database ? { retryable } : {}),
};

const address = { hostname: "127.0.0.1", port: 0 };
const { Bun } = globalThis as { Bun?: { serve(options: object): { port: number } } };
const port = Bun
  ? Bun.serve({ ...address, fetch: handleRequest }).port
  : Deno.serve({ ...address, onListen() {} }, handleRequest).addr.port;
console.log(String(port));

async function handleRequest(request: Request): Promise<Response> {
  const requestName = request.headers.get("request-name")!;
  const route = routes[new URL(request.url).pathname.slice(1) as Mode];
  try {
    const response = await currentRequestName.run(requestName, () => route(request));
    const parsed = parseResponse(response.status, await response.clone().json());
    if (parsed.kind === "success" || parsed.value === "outcome_unknown") {
      logEvent({ type: "response", requestName, response: parsed });
    }
    return response;
  } catch (error) {
    return Response.json({ code: "thrown", detail: String(error) }, { status: 500 });
  }
}

function createRoute(method: keyof HandlerRun, options: Partial<IdempotencyOptions>) {
  async function handle(request: Request): Promise<Response> {
    const requestName = request.headers.get("request-name")!;
    const run = new HandlerRun(request, await request.json(), logEvent, database);
    try {
      const response = await run[method]();
      logEvent({ type: "run ended", requestName, hasThrown: false });
      return response;
    } catch (error) {
      logEvent({ type: "run ended", requestName, hasThrown: true });
      throw error;
    }
  }
  return withIdempotency<unknown, Request, Response, []>(handle, { ...commonOptions, ...options });
}

function exhaustPool(durationMs: string): void {
  const endTime = new Date(Date.now() + Number(durationMs));
  for (let index = 0; index < settings.pool!.size; index++) {
    pool!.sleepUntil(endTime).catch(() => {});
  }
}

/** A server may start during a fault. */
async function openStoreWithRetry(): Promise<Store> {
  while (true) {
    try {
      if (!settings.sharesPool) return await openStore(settings.storeUrl);
      const store = pool!.createStore();
      await store.ready();
      return store;
    } catch {
      await sleep(100);
    }
  }
}
