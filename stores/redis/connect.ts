// The Redis connections that `openStore` and the CLI own: one to each server, opened when a command
// needs it. A single server is treated as a cluster that never redirects. The driver's cluster client is
// not used, because one unresponsive node stalls its discovery of the others, even after destroy().

import { isIP } from "node:net";
import { clearInterval, setInterval } from "node:timers";
import { type Backend, withClose } from "../backend.ts";
import { formatAddress, UNREACHABLE_SERVER_ADVICE } from "../connect_options.ts";
import { createClosedError } from "../errors.ts";
import { createProbeKey, diagnose } from "./doctor.ts";
import type { NodeOptions } from "./drivers.ts";
import { NodeConnection } from "./node_connection.ts";
import { type RedisStoreOptions, resolveOptions } from "./options.ts";
import { readInfo } from "./queries.ts";
import type { RoutedCommand } from "./replication.ts";
import { findSlot } from "./slots.ts";
import { RedisStore } from "./store.ts";

/** A server's `host:port`, as a cluster formats it: an IPv6 address has no brackets. */
type Address = string;

/** An element of the reply to CLUSTER SLOTS. An empty host means that of the replying node. */
type SlotRange = [start: number, end: number, ...nodes: [host: string | null, port: number][]];

const REDIRECT = /^(MOVED|ASK) \d+ (.*):(\d+)$/;
const MAX_REDIRECTS = 8;
const DEMOTED = /^READONLY |readonly replica/;
const REPLICA_IN_INFO = /^slave\d+:ip=([^,]+),port=(\d+)/gm;
const DISCOVERY_INTERVAL_MS = 10_000;

export function createBackend(url: URL, options: RedisStoreOptions, ca?: string): Backend {
  const router = new ClusterRouter(toNodeOptions(url, ca));
  const { command } = router;
  const settings = resolveOptions(options);
  const store = new RedisStore(command, settings);
  const probeKey = createProbeKey(settings.prefix);
  const address = formatAddress(url);
  const close = (): Promise<void> => Promise.resolve(router.close());

  return {
    address,
    async open() {
      await store.ready();
      await router.startDiscovery(probeKey);
      return withClose(store, close);
    },
    createMaintenance: () => ({
      location: `${address}${url.pathname} (prefix ${settings.prefix})`,
      adviceIfUnreachable: UNREACHABLE_SERVER_ADVICE,
      noPurgeReason: "Redis deletes expired records itself",
      // A restricted user may not call PING.
      ping: () => command("GET", [probeKey], probeKey),
      // The server check only protects reservations, and no CLI command makes one.
      openExisting: () => Promise.resolve(store),
      migrate: () => store.ready().then(() => "schemaless"),
      diagnose: () => diagnose(command, settings),
    }),
    close,
  };
}

function toNodeOptions(url: URL, ca?: string): NodeOptions {
  if (!/^\/?\d*$/.test(url.pathname)) {
    throw new TypeError("The path of a Redis URL must be a database number");
  }
  // Ignoring ?tls=true or `ca` would send the password in plaintext.
  if (url.search) throw new TypeError("A Redis URL takes no query. For TLS, use rediss://");
  if (ca && url.protocol !== "rediss:") throw new TypeError('"ca" needs a rediss:// URL');
  const host = url.hostname.replace(/[[\]]/g, "");
  return {
    host,
    port: Number(url.port || 6379),
    username: decodeURIComponent(url.username) || undefined,
    password: decodeURIComponent(url.password) || undefined,
    database: Number(url.pathname.slice(1)),
    // A cluster redirects to IP addresses, so every certificate is checked against the URL's host name.
    tls: url.protocol === "rediss:" ? { ca, servername: isIP(host) ? undefined : host } : undefined,
  };
}

/** Sends each command to the server that has its key. */
class ClusterRouter {
  readonly #options: NodeOptions;
  readonly #seed: Address;
  readonly #connections = new Map<Address, NodeConnection>();
  /** The server that last served each slot. It stays empty while only the seed is known. */
  readonly #slotOwners = new Map<number, Address>();
  /** The nodes of the cluster at the latest discovery, which are tried if no connection is up. */
  #discoveredNodes: Address[] = [];
  #discoveryTimer: ReturnType<typeof setInterval> | undefined;
  #roundRobinIndex = 0;
  #isClosed = false;

  readonly command: RoutedCommand = Object.assign(
    (name: string, args: string[], key: string) => this.#send([name, ...args], key),
    {
      allowsManyKeys: true,
      getConnection: (key: string) =>
        this.#connections.get(this.#slotOwners.get(findSlot(key)) ?? this.#seed)!.command,
    },
  );

  constructor(options: NodeOptions) {
    this.#options = options;
    this.#seed = `${options.host}:${options.port}`;
  }

  /**
   * On a cluster, refreshes the list of its nodes periodically. Redirects may reveal none: with a `{tag}`
   * prefix, the seed may hold every key. `probeKey` is any key that the user may access.
   */
  async startDiscovery(probeKey: string): Promise<void> {
    if (!await this.#discoverNodes(probeKey)) return;
    // A failed discovery keeps the previous list.
    const refresh = () => this.#discoverNodes(probeKey).catch(() => {});
    this.#discoveryTimer = setInterval(refresh, DISCOVERY_INTERVAL_MS).unref();
  }

  close(): void {
    this.#isClosed = true;
    clearInterval(this.#discoveryTimer);
    for (const connection of this.#connections.values()) connection.close(createClosedError());
  }

  async #send(command: string[], key: string): Promise<unknown> {
    let address = this.#selectNode(key);
    let isAsking = false;
    for (let redirectCount = 0;; redirectCount++) {
      const connection = this.#getConnection(address);
      try {
        const reply = await connection.send(command, isAsking);
        if (this.#connections.size > 1) this.#slotOwners.set(findSlot(key), address);
        return reply;
      } catch (error) {
        const { message } = error as Error;
        // After a failover, a new connection to the same host name reaches the new primary.
        if (DEMOTED.test(message)) connection.close(error as Error);
        // The server may have left the cluster.
        if (message.startsWith("CLUSTERDOWN")) this.#slotOwners.delete(findSlot(key));

        const [, kind, host, port] = REDIRECT.exec(message) ?? [];
        if (!kind || redirectCount === MAX_REDIRECTS) throw error;
        address = `${host || splitAddress(address).host}:${port}`;
        isAsking = kind === "ASK";
      }
    }
  }

  /** Returns whether the server is a cluster. A restricted user may lack either INFO or CLUSTER. */
  async #discoverNodes(probeKey: string): Promise<boolean> {
    const info = String(await readInfo(this.command, probeKey));
    // A sharding proxy would close the connection on CLUSTER.
    if (info.includes("cluster_enabled:0")) return false;
    const ranges = await this.command("CLUSTER", ["SLOTS"], probeKey).catch(() => []);
    const members = (ranges as SlotRange[]).flatMap(([, , ...nodes]) => nodes);
    const replicas = [...info.matchAll(REPLICA_IN_INFO)].map(([, host, port]) => [host, port]);
    const addresses = (members.length > 0 ? members : replicas)
      .map(([host, port]) => `${host || this.#options.host}:${port}`);
    if (addresses.length > 0) this.#discoveredNodes = addresses;
    return addresses.length > 0 || info.includes("cluster_enabled:1");
  }

  /** Returns the key's server if it is up, or else another, which redirects to a promoted replica. */
  #selectNode(key: string): Address {
    const isUp = (address: Address) => this.#connections.get(address)?.isConnected;
    if (this.#connections.size === 1 && isUp(this.#seed)) return this.#seed;
    const owner = this.#slotOwners.get(findSlot(key));
    if (owner && isUp(owner)) return owner;
    const known = [...new Set([this.#seed, ...this.#connections.keys(), ...this.#discoveredNodes])];
    const candidates = known.some(isUp) ? known.filter(isUp) : known;
    this.#roundRobinIndex++;
    return candidates[this.#roundRobinIndex % candidates.length]!;
  }

  #getConnection(address: Address): NodeConnection {
    if (this.#isClosed) throw createClosedError();
    let connection = this.#connections.get(address);
    if (!connection || connection.needsReconnect) {
      connection = new NodeConnection({ ...this.#options, ...splitAddress(address) });
      this.#connections.set(address, connection);
    }
    return connection;
  }
}

function splitAddress(address: Address): { host: string; port: number } {
  const colonIndex = address.lastIndexOf(":");
  return { host: address.slice(0, colonIndex), port: Number(address.slice(colonIndex + 1)) };
}
