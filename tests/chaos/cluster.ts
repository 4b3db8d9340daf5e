// The servers of a campaign, each with its own proxy to one store, and the injection of faults.

import { setTimeout as sleep } from "node:timers/promises";
import type { Mutation } from "../invariants/mutations.ts";
import { type Proxy, startProxy } from "../support/proxy.ts";
import type { Server as StoreServer } from "../support/servers/mod.ts";
import { Clients } from "./clients.ts";
import { chooseDurationMs, type Fault, type FaultKind, isOutage } from "./faults.ts";
import { type Runtime, RUNTIMES, type Script, startScript, type StoreKind } from "./processes.ts";
import type { Random } from "./random.ts";
import type { ServerSettings } from "./server.ts";

interface ServerConfig extends Pick<ServerSettings, "pool" | "sharesPool"> {
  runtime: Runtime;
}

/** The shared pools have 1 or 2 connections, so on Postgres the handlers' transactions exhaust them. */
const SERVER_CONFIGS: Record<StoreKind, ServerConfig[]> = {
  redis: [...RUNTIMES, ...RUNTIMES].map((runtime) => ({ runtime, sharesPool: false })),
  postgres: [
    { runtime: "deno", sharesPool: false, pool: { driver: "pg", size: 10 } },
    { runtime: "bun", sharesPool: false, pool: { driver: "pg", size: 10 } },
    { runtime: "deno", sharesPool: true, pool: { driver: "pg", size: 1 } },
    { runtime: "bun", sharesPool: true, pool: { driver: "pg", size: 2 } },
    { runtime: "deno", sharesPool: true, pool: { driver: "postgres.js", size: 2 } },
    { runtime: "bun", sharesPool: true, pool: { driver: "postgres.js", size: 1 } },
  ],
  mysql: [
    { runtime: "deno", sharesPool: false },
    { runtime: "bun", sharesPool: false },
    { runtime: "deno", sharesPool: true, pool: { driver: "mysql2", size: 1 } },
    { runtime: "bun", sharesPool: true, pool: { driver: "mysql2", size: 2 } },
  ],
};

interface AppServer extends ServerConfig {
  proxy: Proxy;
  script: Script;
  /** 0 while the server is not listening. */
  port: number;
  /** A black hole of this server may overlap with one of the store. */
  blackHoleCount: number;
}

type FaultTarget = AppServer | StoreServer | Clients;

/** A fault starts this long after its target is chosen, so that the targeted orders are running. */
const FAULT_DELAY_MS = 300;
const POLL_INTERVAL_MS = 20;

export class Cluster implements AsyncDisposable {
  readonly faults: Fault[] = [];
  /** Like a load balancer, these keep sending requests to a server that is paused or partitioned. */
  readonly clients: Clients = new Clients((excludedPort) => this.#pickPort(excludedPort));
  readonly #store: StoreServer;
  readonly #logDirectory: string;
  readonly #mutation: Mutation | undefined;
  readonly #servers: AppServer[] = [];
  /** Each target has at most one fault at a time. */
  readonly #activeFaults = new Map<FaultTarget, Promise<void>>();

  constructor(store: StoreServer, logDirectory: string, mutation?: Mutation) {
    this.#store = store;
    this.#logDirectory = logDirectory;
    this.#mutation = mutation;
  }

  async start(kind: StoreKind): Promise<void> {
    for (const config of SERVER_CONFIGS[kind]) {
      const proxy = await startProxy(this.#store.url);
      this.#servers.push({ ...config, proxy, blackHoleCount: 0 } as AppServer);
    }
    await Promise.all(this.#servers.map((server) => this.#startProcess(server)));
  }

  /** Schedules a fault, which ends by itself. Resolves with the port of a server that it will affect. */
  async scheduleFault(kind: FaultKind, random: Random): Promise<number> {
    const durationMs = chooseDurationMs(kind, random);
    const candidates = this.#listTargets(kind, random);
    const findTarget = () => candidates.find((candidate) => !this.#activeFaults.has(candidate));
    while (!findTarget()) await Promise.race(this.#activeFaults.values());

    const target = findTarget()!;
    const server = "script" in target ? target : undefined;
    const injectFault = async () => {
      await sleep(FAULT_DELAY_MS);
      const fault: Fault = { kind, pid: server?.script.pid, from: Date.now(), to: Infinity };
      this.faults.push(fault);
      if (server) await this.#injectServerFault(server, fault, durationMs);
      else await this.#injectGlobalFault(kind, durationMs);
      fault.to = Date.now();
      this.#activeFaults.delete(target);
    };
    this.#activeFaults.set(target, injectFault());
    return server?.port ?? this.#pickPort();
  }

  #pickPort(excludedPort?: number): number {
    const listening = this.#servers.filter(({ port }) => port && port !== excludedPort);
    return listening[Math.floor(Math.random() * listening.length)]?.port ?? 0;
  }

  #listTargets(kind: FaultKind, random: Random): FaultTarget[] {
    if (isOutage(kind)) return [this.#store];
    if (kind === "client disconnect") return [this.clients];
    const servers = random.shuffle(this.#servers);
    return kind === "full pool" ? servers.filter(({ sharesPool }) => sharesPool) : servers;
  }

  async #injectServerFault(server: AppServer, fault: Fault, durationMs: number): Promise<void> {
    const { script, proxy } = server;
    switch (fault.kind) {
      case "kill":
        server.port = 0;
        await script.kill();
        return await this.#startProcess(server);
      case "pause":
        script.sendSignal("SIGSTOP");
        await sleep(durationMs);
        return script.sendSignal("SIGCONT");
      case "reset":
        return proxy.cut();
      case "delay": {
        const latencyMs = durationMs / 4;
        proxy.delay(latencyMs);
        await sleep(durationMs - latencyMs);
        proxy.delay(0);
        // The fault lasts until the delayed bytes have arrived, since later bytes queue behind them.
        return await sleep(latencyMs);
      }
      case "black hole":
        await injectBlackHole(server, durationMs);
        trackDeadConnections(proxy, fault);
        return;
      case "full pool":
        script.writeLine(String(durationMs));
        return await sleep(durationMs);
    }
  }

  async #injectGlobalFault(kind: FaultKind, durationMs: number): Promise<void> {
    const store = this.#store;
    switch (kind) {
      case "client disconnect":
        return this.clients.disconnectAll();
      case "store restart":
      case "store down":
        await store.kill();
        await sleep(durationMs);
        return await store.start();
      case "store frozen":
        store.freeze();
        await sleep(durationMs);
        return store.thaw();
      case "store black-holed":
        await Promise.all(this.#servers.map((server) => injectBlackHole(server, durationMs)));
        // A dead connection would be an allowed reason for a takeover, so all connections are reset.
        for (const { proxy } of this.#servers) proxy.cut();
    }
  }

  async #startProcess(server: AppServer): Promise<void> {
    const { runtime, proxy, pool, sharesPool } = server;
    const settings: ServerSettings = {
      storeUrl: proxy.url,
      logDirectory: this.#logDirectory,
      pool,
      sharesPool,
      mutation: this.#mutation,
    };
    server.script = startScript(runtime, "server.ts", JSON.stringify(settings));
    server.port = Number(await server.script.readLine());
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#activeFaults.values());
    await Promise.all(this.#servers.flatMap(({ script, proxy }) => [script.kill(), proxy.close()]));
  }
}

async function injectBlackHole(server: AppServer, durationMs: number): Promise<void> {
  server.blackHoleCount++;
  server.proxy.blackhole();
  await sleep(durationMs);
  server.blackHoleCount--;
  if (server.blackHoleCount === 0) server.proxy.restore();
}

async function trackDeadConnections(proxy: Proxy, fault: Fault): Promise<void> {
  fault.deadConnectionsUntil = Infinity;
  while (proxy.hasSilentConnection()) await sleep(POLL_INTERVAL_MS);
  fault.deadConnectionsUntil = Date.now();
}
