// One script may touch several keys only on a single node. A sharding proxy would run it on the shard
// of its first key without an error, where a retry would not find the other records.

import { createProbeKey } from "./doctor.ts";
import { defineScript } from "./queries.ts";
import type { RoutedCommand } from "./replication.ts";

/** A shard that holds a twentieth of the keys is missed with a probability of 2 in a million. */
const PROBE_COUNT = 256;

/** Replies with the id of its key's node, or with null on a cluster or if scripts may not call INFO. */
const readStandaloneId = defineScript(`
local info = redis.pcall('INFO', 'server', 'cluster')
if type(info) ~= 'string' or not string.find(info, 'cluster_enabled:0', 1, true) then return false end
return string.match(info, 'run_id:(%x+)') or false`);

/** Whether random keys under `prefix` all reach one server that is not part of a cluster. */
export async function isSingleNode(command: RoutedCommand, prefix: string): Promise<boolean> {
  if (!command.allowsManyKeys) return false;
  const probe = (): Promise<unknown> => readStandaloneId(command, createProbeKey(prefix));
  const firstId = await probe();
  if (!firstId) return false;
  const ids = await Promise.all(Array.from({ length: PROBE_COUNT }, probe));
  return ids.every((id) => String(id) === String(firstId));
}
