// The checks of a Redis server's configuration. `doctor` reports them all, and the store rejects a
// server that fails one which it depends on.

import { fail, type Finding, ok, warn } from "../backend.ts";
import type { RedisCommand } from "./adapters.ts";
import type { RedisStoreOptions } from "./options.ts";
import { isUnsupported, isWriteBlocked, probeSwap, readInfo } from "./queries.ts";

/** The fields of INFO. It is empty if the server hides INFO. */
type Info = Record<string, string | undefined>;

/** The first version with `SET … NX GET`, `PEXPIRETIME` and flags in scripts. */
const MIN_VERSION = 7;
const MEMORY_WARNING_RATIO = 0.9;
/** Random keys reach every node of a small deployment in one check, and of a large one over several. */
const PROBE_COUNT = 32;

const REPLICA = fail("writes", "The server is a replica", "Connect to its primary");
const INFO_HIDDEN = warn(
  "settings",
  "The server hides INFO, so its eviction policy and persistence are unknown",
  "Make sure that maxmemory-policy is noeviction and appendonly is yes",
);

/** Creates a key that the store's user may access, and that no record has. */
export function createProbeKey(prefix: string): string {
  return prefix + crypto.randomUUID();
}

/** Returns every finding, and changes nothing. */
export async function diagnose(
  command: RedisCommand,
  { prefix, allowEviction, allowDataLoss }: Required<RedisStoreOptions>,
): Promise<Finding[]> {
  const nodes = await readNodes(command, prefix);
  // Only CONFIG reports this setting, and most hosted servers forbid that command.
  const appendfsync = await command("CONFIG", ["GET", "appendfsync"], createProbeKey(prefix))
    // The reply is a name and a value: a list in RESP2, and an object in RESP3.
    .then((reply) => Object.values(reply as string[]).at(-1), () => undefined);
  const findings = nodes.flatMap((info) =>
    info.redis_version === undefined ? [INFO_HIDDEN] : [
      checkVersion(info),
      isReplica(info) ? REPLICA : checkMemory(info),
      checkEviction(info, allowEviction),
      checkPersistence(info, allowDataLoss, appendfsync),
    ]
  );
  // An old server and a replica also reject the scripts, for a reason that is already reported.
  if (!nodes.some(isTooOld) && !nodes.some(isReplica)) {
    findings.push(await checkScripts(command, prefix));
  }
  // The nodes of a cluster mostly agree, so duplicate findings are removed.
  return [...new Map(findings.map((finding) => [finding.detail, finding])).values()];
}

/** Returns the finding for which the store must reject this server, if any. Rejects if it is down. */
export async function findFatalFinding(
  command: RedisCommand,
  { prefix, allowEviction, allowDataLoss, minReplicas }: Required<RedisStoreOptions>,
): Promise<Finding | undefined> {
  const nodes = await readNodes(command, prefix);
  if (nodes.some(isReplica)) return REPLICA;
  const failure = nodes.flatMap((info) => [
    checkVersion(info),
    checkEviction(info, allowEviction),
    checkPersistence(info, allowDataLoss),
  ]).find(({ verdict }) => verdict === "fail");
  if (failure) return failure;

  // A failed "writes" check is not fatal: such a server rejects new keys itself, and must still replay.
  const scripts = await checkScripts(command, prefix);
  if (scripts.verdict === "fail" && scripts.check !== "writes") return scripts;

  try {
    if (minReplicas > 0) await command("WAIT", ["0", "1"], createProbeKey(prefix));
    return undefined;
  } catch (error) {
    if (!isUnsupported(error)) throw error;
    const detail = `"minReplicas" needs WAIT, which the server rejects: ${error.message}`;
    return fail("replication", detail, "Permit the user to call WAIT");
  }
}

/**
 * Reads the INFO of each node that holds keys under `prefix`. A shard behind a proxy reports that it is
 * standalone, so every server is sampled as a cluster is.
 */
async function readNodes(command: RedisCommand, prefix: string): Promise<Info[]> {
  // Only a script is routed to the node of its key by every client.
  const readRandomNode = () => readInfo(command, createProbeKey(prefix));
  const first = String(await readRandomNode());
  if (!first) {
    // Redis Cloud and Redis Software permit INFO only as a plain command.
    const text = await command("INFO", [], createProbeKey(prefix)).catch((error) => {
      if (!isUnsupported(error)) throw error;
      return "";
    });
    return [parseInfo(String(text))];
  }
  const others = await Promise.all(Array.from({ length: PROBE_COUNT - 1 }, readRandomNode));
  const textByRunId = new Map(
    [...others.map(String), first].map((text) => [/^run_id:.*/m.exec(text)?.[0], text]),
  );
  return [...textByRunId.values()].map(parseInfo);
}

function parseInfo(text: string): Info {
  return Object.fromEntries(text.split("\r\n").map((line) => line.split(":", 2)));
}

function isTooOld(info: Info): boolean {
  return parseInt(info.redis_version ?? "") < MIN_VERSION;
}

function isReplica(info: Info): boolean {
  return info.role === "slave";
}

/** A hosted server that reports a policy and no `maxmemory` still has a memory limit. */
function mayEvict({ maxmemory, maxmemory_policy = "noeviction" }: Info): boolean {
  return maxmemory !== "0" && maxmemory_policy !== "noeviction";
}

function checkVersion(info: Info): Finding {
  const name = `Redis ${info.redis_version}`;
  if (!isTooOld(info)) return ok("version", name);
  return fail("version", `${name} is too old`, `Upgrade to Redis ${MIN_VERSION} or later`);
}

function checkMemory(info: Info): Finding {
  if (info.maxmemory === undefined) return ok("writes", "The server is a primary");
  const usedRatio = info.maxmemory === "0" ? 0 : Number(info.used_memory) / Number(info.maxmemory);
  if (usedRatio < MEMORY_WARNING_RATIO || mayEvict(info)) {
    return ok("writes", "The server is a primary, and has free memory");
  }
  const percent = Math.floor(usedRatio * 100);
  const detail = `${percent}% of maxmemory is used, and a full server rejects new keys`;
  const advice = "Raise maxmemory, or lower retentionMs or maxResponseBytes";
  return (usedRatio < 1 ? warn : fail)("writes", detail, advice);
}

function checkEviction(info: Info, allowEviction: boolean): Finding {
  const check = "eviction";
  if (info.maxmemory_policy === undefined) {
    const advice = "Make sure that it is noeviction, in the provider's console";
    return warn(check, "The server hides its eviction policy", advice);
  }
  if (!mayEvict(info)) return ok(check, "The server evicts nothing");
  const detail = `Redis may evict records (maxmemory-policy is ${info.maxmemory_policy}), and a ` +
    "key whose record is evicted runs again";
  const advice = "Set maxmemory-policy to noeviction";
  if (allowEviction) return warn(check, detail, `${advice}, or use a dedicated server`);
  return fail(check, detail, `${advice}, or pass allowEviction: true`);
}

function checkPersistence(info: Info, allowDataLoss: boolean, appendfsync?: string): Finding {
  const check = "persistence";
  if (info.aof_enabled === "0" && info.connected_slaves === "0") {
    const detail = "Redis has neither an append-only file nor a connected replica, so a crash " +
      "loses records and their keys run again";
    if (allowDataLoss) return warn(check, detail, 'Set "appendonly yes"');
    return fail(check, detail, 'Set "appendonly yes", or pass allowDataLoss: true');
  }
  if (info.aof_enabled !== "1") {
    const detail = info.aof_enabled === undefined
      ? "The server hides whether it has an append-only file"
      : "appendonly is off: a primary that restarts without a failover loses its records";
    return warn(check, detail, 'Set "appendonly yes" and "appendfsync always"');
  }
  if (appendfsync === "always") return ok(check, "Each write is synced to the append-only file");
  const detail = appendfsync
    ? `appendfsync is ${appendfsync}: a power failure loses the latest records`
    : "appendonly is on, but the server hides appendfsync";
  const advice = "Set appendfsync to always, if no key may run again after a power failure";
  return warn(check, detail, advice);
}

async function checkScripts(command: RedisCommand, prefix: string): Promise<Finding> {
  try {
    await probeSwap(command, createProbeKey(prefix));
    return ok("scripts", "The server runs the store's scripts");
  } catch (error) {
    const { message } = error as Error;
    if (isWriteBlocked(error)) {
      const advice = "Restore the replicas, disk space or quota that the error names";
      return fail("writes", `The server rejects writes: ${message}`, advice);
    }
    if (!isUnsupported(error)) throw error;
    const advice =
      "Use Redis or Valkey, and permit the user to call GET, SET, PTTL and PEXPIRETIME";
    return fail("scripts", `The server does not run the store's scripts: ${message}`, advice);
  }
}
