// Lists the records under a prefix, on every node. It uses only scripts, because every client routes a
// script to the node of its key, and a script sees any prefix that the client has added to that key.

import { randomBytes } from "node:crypto";
import { isCorrupt, StoreError } from "../errors.ts";
import { PAGE_BYTES, PAGE_RECORDS, RESULT_START_LENGTH } from "../rows.ts";
import type { ListedRecord } from "../types.ts";
import type { RedisCommand } from "./adapters.ts";
import { defineScript } from "./queries.ts";
import { listSlotProbes } from "./slots.ts";
import { EMPTY_RECORD, parseValueWithTimes } from "./value.ts";

const ID_LENGTH = 64;
/** Longer than the fields of any value together with the start of its result. */
const VALUE_START_LENGTH = 1024;
/** With this many samples for each shard, one with a tenth of the average share is missed once in 10^22. */
const SAMPLES_PER_SHARD = 512;

/**
 * The start of each script. Its key is the prefix and a suffix, which is also its first argument, and it
 * reads other keys in any slot of that key's node.
 */
const PRELUDE = `#!lua flags=no-writes,allow-cross-slot-keys
local suffix, argument = unpack(ARGV)
local prefix = string.sub(KEYS[1], 1, #KEYS[1] - #suffix)
local function readInfo(section)
  local info = redis.pcall('INFO', section)
  return type(info) == 'string' and info or ''
end
-- Without INFO, the address of a Lua table identifies a server process until its next SCRIPT FLUSH.
local function readNodeId()
  return string.match(readInfo('server'), 'run_id:(%x+)') or tostring(redis)
end`;

const SCRIPTS = {
  readNodeId: defineScript(`${PRELUDE}
return readNodeId()`),

  /** Takes the slot probes, concatenated. Replies with "1" for each that is on this node, else "0". */
  readSlotMap: defineScript(`${PRELUDE}
if string.find(readInfo('cluster'), 'cluster_enabled:0', 1, true) then
  return string.rep('1', #argument / #suffix)
end
local bits = {}
for at = 1, #argument, #suffix do
  local ttl = redis.pcall('PTTL', prefix .. string.sub(argument, at, at + #suffix - 1))
  if type(ttl) == 'table' and not string.find(ttl.err, 'non local key', 1, true) then return ttl end
  bits[#bits + 1] = type(ttl) == 'number' and '1' or '0'
end
return table.concat(bits)`),

  /** Takes a SCAN cursor. Replies with the node's id, the next cursor and the ids of records. */
  scanIds: defineScript(String.raw`${PRELUDE}
local escapedPrefix = string.gsub(prefix, '[%*%?%[%]\\]', '\\%0')
local page = redis.call('SCAN', argument, 'MATCH', escapedPrefix .. '*', 'COUNT', ${PAGE_RECORDS})
local reply = { readNodeId(), page[1] }
for _, key in ipairs(page[2]) do
  local id = string.sub(key, #prefix + 1)
  if #id == ${ID_LENGTH} and string.find(id, '^[0-9a-f]*$') then reply[#reply + 1] = id end
end
return reply`),

  /**
   * Takes ids, concatenated, of which the first is the suffix. Replies with a JSON array for as many as
   * fit in a page: the truncated value, TTL and expiry time of each, or false for an absent key.
   */
  readRecords: defineScript(`${PRELUDE}
local function truncateResult(value)
  if #value <= ${VALUE_START_LENGTH} then return value end
  local labelsLength, journalLength, labelsAt =
    string.match(value, '^2:' .. string.rep('[^:]*:', 7) .. '(%d*):(%d*):()')
  if not labelsAt then return string.sub(value, 1, ${VALUE_START_LENGTH}) end
  local resultAt = labelsAt + (tonumber(labelsLength) or 0) + (tonumber(journalLength) or 0)
  return string.sub(value, 1, math.min(#value, resultAt + ${RESULT_START_LENGTH}))
end

local found, bytes = {}, 0
for at = 1, #argument, ${ID_LENGTH} do
  local key = prefix .. string.sub(argument, at, at + ${ID_LENGTH - 1})
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then
    -- A key that has moved to another node is the first of the next call, which is routed by it.
    if at > 1 then break end
    if not string.find(value.err, 'WRONGTYPE', 1, true) then return value end
    value = ''
  end
  found[#found + 1] = value and
    { truncateResult(value), redis.call('PTTL', key), redis.call('PEXPIRETIME', key) }
  bytes = bytes + (value and #value or 0)
  if bytes >= ${PAGE_BYTES} then break end
end
return cjson.encode(found)`),
};

/** Runs a script on the node of the key that consists of the store's prefix and `suffix`. */
type RunScript = (
  name: keyof typeof SCRIPTS,
  suffix: string,
  argument?: string,
) => Promise<unknown>;

/** One server that holds records. */
interface Node {
  /** A key suffix that is routed to this server. */
  readonly suffix: string;
  /** Changes when the server restarts or fails over. */
  readonly nodeId: string;
  /** The reply of `readSlotMap`. It has no "0" on a standalone server, or on a shard behind a proxy. */
  readonly slotMap: string;
}

export async function* listRecords(
  command: RedisCommand,
  prefix: string,
): AsyncGenerator<ListedRecord[]> {
  const runScript: RunScript = (name, suffix, argument = "") =>
    SCRIPTS[name](command, prefix + suffix, [suffix, argument]);
  const nodes = await findNodes(runScript);
  const isBehindProxy = nodes.length > 1 && nodes.every(({ slotMap }) => !slotMap.includes("0"));
  let misroutedId: string | undefined;
  for (const node of nodes) {
    for await (let ids of scanNode(runScript, node)) {
      if (isBehindProxy) {
        // A proxy moves no data, so after a change of shards it may route a stored key to another one.
        const nodeIds = await Promise.all(ids.map((id) => runScript("readNodeId", id)));
        const isRoutedHere = nodeIds.map((nodeId) => String(nodeId) === node.nodeId);
        misroutedId ??= ids.find((_, index) => !isRoutedHere[index]);
        ids = ids.filter((_, index) => isRoutedHere[index]);
      }
      yield* readPages(runScript, ids);
    }
  }

  // A key may have moved from a node that was not yet scanned to one that was.
  const nodesAfter = await findNodes(runScript);
  const hasChanged = (field: "slotMap" | "nodeId"): boolean => {
    const format = (list: Node[]) => list.map((node) => node[field]).sort().join();
    return format(nodes) !== format(nodesAfter);
  };
  if (hasChanged("nodeId")) throw createIncompleteError("A server has changed");
  if (hasChanged("slotMap")) throw createIncompleteError("A slot of the cluster has moved");
  if (misroutedId) {
    throw new StoreError(
      "misconfigured",
      `Record ${misroutedId} is on one shard and its key is routed to another, so it cannot be ` +
        "read or erased through the proxy. Delete it on its shard, or wait until it expires",
    );
  }
}

/** Reads one node's slots, and then those of the node of a remaining slot, until none remains. */
async function findNodes(runScript: RunScript): Promise<Node[]> {
  const probes = listSlotProbes();
  const nodes: Node[] = [];
  for (const [index, suffix] of probes.entries()) {
    if (nodes.some(({ slotMap }) => slotMap[index] === "1")) continue;
    const slotMap = String(await runScript("readSlotMap", suffix, probes.join("")));
    // A node reports a slot that it is still importing only if it was redirected to for that slot.
    const isKnown = nodes.some((node) => slotMap[probes.indexOf(node.suffix)] === "1");
    if (isKnown) throw createIncompleteError("A slot of the cluster is moving");
    nodes.push({ suffix, slotMap, nodeId: String(await runScript("readNodeId", suffix)) });
  }
  return nodes[0]!.slotMap.includes("0") ? nodes : await findShards(runScript, nodes[0]!);
}

/** A proxy does not reveal its shards or its hash function, so they are sampled with random ids. */
async function findShards(runScript: RunScript, first: Node): Promise<Node[]> {
  const shards = new Map([[first.nodeId, first]]);
  const sampleShard = async (): Promise<void> => {
    const suffix = randomBytes(ID_LENGTH / 2).toString("hex");
    const nodeId = String(await runScript("readNodeId", suffix));
    shards.set(nodeId, { ...first, suffix, nodeId });
  };
  for (let round = 0; round < shards.size; round++) {
    await Promise.all(Array.from({ length: SAMPLES_PER_SHARD }, sampleShard));
  }
  return [...shards.values()];
}

async function* scanNode(runScript: RunScript, node: Node): AsyncGenerator<string[]> {
  let cursor = "0";
  do {
    const reply = await runScript("scanIds", node.suffix, cursor) as unknown[];
    const [nodeId, nextCursor, ...ids] = reply.map(String);
    // A cursor is not valid in another server process.
    if (nodeId !== node.nodeId) throw createIncompleteError("A server has changed");
    cursor = nextCursor!;
    yield ids;
  } while (cursor !== "0");
}

/** Yields a page even for no ids, so that a caller can throttle a scan of unrelated keys. */
async function* readPages(runScript: RunScript, ids: string[]): AsyncGenerator<ListedRecord[]> {
  if (ids.length === 0) yield [];
  for (let unread = ids; unread.length > 0;) {
    const reply = await runScript("readRecords", unread[0]!, unread.join(""));
    const found: (string[] | false)[] = JSON.parse(String(reply));
    yield found.flatMap((fields, index) => fields ? [parseListed(unread[index]!, fields)] : []);
    unread = unread.slice(found.length);
  }
}

function parseListed(id: string, valueAndTimes: string[]): ListedRecord {
  try {
    const record = parseValueWithTimes(id, valueAndTimes);
    return Object.assign(record, { id, result: record.result.slice(0, RESULT_START_LENGTH) });
  } catch (error) {
    if (!isCorrupt(error)) throw error;
    // No release writes these flags, so the caller also finds the record corrupt.
    const times = { createdAt: 0, leaseEndsAt: 0, expiresAt: 0 };
    return { id, ...EMPTY_RECORD, ...times, state: "finished", marks: "?" };
  }
}

function createIncompleteError(reason: string): StoreError {
  return new StoreError("unavailable", `${reason}, so records may be missed. Try again`);
}
