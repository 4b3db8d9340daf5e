// The commands and Lua scripts that requests need. They call only GET, SET, PTTL, PEXPIRETIME and
// INFO, the commands that a restricted user is documented to need. value.ts describes the values.

import { createHash } from "node:crypto";
import { createCorruptError, StoreError } from "../errors.ts";
import type { Draft, Expected } from "../types.ts";
import type { RedisCommand } from "./adapters.ts";
import { formatHead, formatTail, formatTerms } from "./value.ts";

// Drivers expose the kind of a server's error only as the first word of its message.
const ERROR_CODE = /^-?[A-Z]{3,} /;
const MISSING_SCRIPT = /^-?NOSCRIPT\b/;
const WRONG_TYPE = /^-?WRONGTYPE\b/;
/** The second alternative is Upstash's message. */
const FULL = /^-?OOM\b|DB capacity quota exceeded/;
/** `min-replicas-to-write` is not met, or the server cannot write to its disk. */
const WRITES_SUSPENDED = /^-?(NOREPLICAS|MISCONF)\b/;
const UNSUPPORTED = /^-?(ERR|NOPERM)\b/;

function matchesMessage(error: unknown, pattern: RegExp): error is Error {
  return error instanceof Error && pattern.test(error.message);
}

/** Whether a primary temporarily rejects writes, and still serves reads. */
export function isWriteBlocked(error: unknown): boolean {
  return matchesMessage(error, FULL) || matchesMessage(error, WRITES_SUSPENDED);
}

/** Whether `error` is the server's reply, as opposed to a failure of the connection. */
export function isErrorReply(error: unknown): boolean {
  return matchesMessage(error, ERROR_CODE);
}

/** Whether the server replied that it does not know or does not permit the command. */
export function isUnsupported(error: unknown): error is Error {
  return matchesMessage(error, UNSUPPORTED);
}

/** Converts the error of a command on the record `id` to a `StoreError`, if it has a specific code. */
export function translateError(id: string, error: unknown): unknown {
  if (matchesMessage(error, WRONG_TYPE)) return createCorruptError(id);
  if (!matchesMessage(error, FULL)) return error;
  return new StoreError("full", "Redis is full (it has reached maxmemory)");
}

/** Runs a Lua script. It may have several keys only on a single node: see single_node.ts. */
export type Script = (
  command: RedisCommand,
  keys: string | string[],
  args?: string[],
) => Promise<unknown>;

export function defineScript(source: string): Script {
  const sha = createHash("sha1").update(source).digest("hex");
  return (command, keyOrKeys, args = []) => {
    const keys = typeof keyOrKeys === "string" ? [keyOrKeys] : keyOrKeys;
    const send = (name: string, script: string): Promise<unknown> =>
      command(name, [script, String(keys.length)].concat(keys, args), keys[0]!);
    return send("EVALSHA", sha).catch((error) => {
      if (!matchesMessage(error, MISSING_SCRIPT)) throw error;
      return send("EVAL", source);
    });
  };
}

/** These scripts add no key, so they may run on a full server, which must still store outcomes. */
const ALLOW_OOM = "#!lua flags=allow-oom";

const RETURN_FOUND = "return { stored, redis.call('PTTL', key), redis.call('PEXPIRETIME', key) }";

/** Replies with the value, TTL and expiry time of its key, or with null. */
export const readWithTimes: Script = defineScript(`#!lua flags=no-writes
local key = KEYS[1]
local stored = redis.call('GET', key)
if not stored then return false end
${RETURN_FOUND}`);

/** The reply for a swap that has failed among others. Sent alone, it gets the error. */
export const SEND_ALONE = "failed";

/** The Lua counterpart of `upgradeVersion1` in value.ts. */
const UPGRADE_VERSION_1 = `
local head1, terms1, rest1 = string.match(stored, '^1(:%a:[^:]*:%d+:)(-?%d+:%d+:[^:]*:)(.*)')
local value = stored
if head1 and string.sub(head1, 2, 2) == 'r' then
  value = '2' .. head1 .. rest1 .. ':' .. terms1 .. '::'
elseif head1 then
  value = '2' .. head1 .. ':' .. terms1 .. '::' .. rest1
end`;

/**
 * For each key, replaces a value that starts with `expectedHead`, and whose journal has `expectedLength`
 * if that is given. Each has one argument, from `encodeSwap`, because a driver's cost is per argument.
 */
const swapScript: Script = defineScript(`${ALLOW_OOM}
local function swap(key, argument)
  local stored = redis.call('GET', key)
  if not stored then return false end
  local expectedHead, head, ttl, terms, expectedLength, mustBeExpired, labelsEditLength,
    journalEditLength, labelsEditAt =
    string.match(argument, '^(%S*) (%S*) (%d*) (%S*) (%d*) (%d) (%d*) (%d*) ()')
  local journalEditAt = labelsEditAt + labelsEditLength
  local newResultAt = journalEditAt + journalEditLength
  ${UPGRADE_VERSION_1}
  if string.sub(value, 1, #expectedHead) ~= expectedHead then ${RETURN_FOUND} end
  local created, retention, labelsLength, journalLength, labelsAt =
    string.match(value, '^(-?%d+):(%d+):[^:]*:(%d*):(%d*):()', #expectedHead + 1)
  if not created then ${RETURN_FOUND} end
  if mustBeExpired == '1' and redis.call('PTTL', key) > tonumber(retention) then ${RETURN_FOUND} end

  -- Most records have neither labels nor a journal, before or after the swap.
  local labelsAndJournal = '::'
  if labelsLength ~= '' or journalLength ~= '' or expectedLength ~= '' or newResultAt - labelsEditAt > 2 then
    local journalAt = labelsAt + (tonumber(labelsLength) or 0)
    local resultAt = journalAt + (tonumber(journalLength) or 0)
    if resultAt > #value + 1 then ${RETURN_FOUND} end
    local length = tonumber(expectedLength)
    if length and length ~= resultAt - journalAt then ${RETURN_FOUND} end

    local function applyEdit(edit, from, to)
      local kept = string.sub(edit, 1, 1) == '+' and string.sub(value, from, to) or ''
      return kept .. string.sub(edit, 2)
    end
    local function formatLength(text)
      return text == '' and ':' or #text .. ':'
    end
    local labels = applyEdit(string.sub(argument, labelsEditAt, journalEditAt - 1), labelsAt, journalAt - 1)
    local journal = applyEdit(string.sub(argument, journalEditAt, newResultAt - 1), journalAt, resultAt - 1)
    labelsAndJournal = formatLength(labels) .. formatLength(journal) .. labels .. journal
  end
  if string.sub(created, 1, 1) == '-' then
    created = string.format('%d', redis.call('PEXPIRETIME', key) + created)
  end
  local result = string.sub(argument, newResultAt)
  redis.call('SET', key, head .. created .. terms .. labelsAndJournal .. result, 'PX', ttl)
  return {}
end

if #KEYS == 1 then return { swap(KEYS[1], ARGV[1]) } end
local replies = {}
for index, key in ipairs(KEYS) do
  local hasSucceeded, reply = pcall(swap, key, ARGV[index])
  if hasSucceeded then replies[index] = reply else replies[index] = '${SEND_ALONE}' end
end
return replies`);

/** `createValue` for several keys. Its flags make a full server reject it before any write. */
const createScript: Script = defineScript(`#!lua
local replies = {}
for index, key in ipairs(KEYS) do
  local ttl, value = string.match(ARGV[index], '^(%d+) (.*)')
  replies[index] = redis.call('SET', key, value, 'NX', 'GET', 'PX', ttl)
end
return replies`);

const overwriteScript: Script = defineScript(`${ALLOW_OOM}
redis.call('SET', KEYS[1], ARGV[1], 'XX', 'PX', ARGV[2])`);

/** Calls every command that a swap calls, on an absent key. It fails if a swap would. */
export const probeSwap: Script = defineScript(`${ALLOW_OOM}
for _, name in ipairs({ 'GET', 'PTTL', 'PEXPIRETIME' }) do redis.call(name, KEYS[1]) end
redis.call('SET', KEYS[1], '', 'XX', 'PX', 1)`);

/** Replies with the INFO of its key's node, or with "" if scripts may not call INFO. */
export const readInfo: Script = defineScript(`
local info = redis.pcall('INFO')
return type(info) == 'string' and info or ''`);

/** One compare-and-swap. Without `expected`, the key must be absent. */
export interface Swap {
  readonly id: string;
  readonly key: string;
  readonly expected: Expected | undefined;
  readonly draft: Draft;
}

/** Writes each draft whose key is absent. Each reply is null if it did, and otherwise the value. */
export async function createValues(command: RedisCommand, swaps: Swap[]): Promise<unknown[]> {
  if (swaps.length === 1) {
    const { key, draft } = swaps[0]!;
    const ttl = formatTtl(draft);
    return [await command("SET", [key, formatNewValue(draft, ttl), "NX", "GET", "PX", ttl], key)];
  }
  const args = swaps.map(({ draft }) => {
    const ttl = formatTtl(draft);
    return `${ttl} ${formatNewValue(draft, ttl)}`;
  });
  return await createScript(command, swaps.map(({ key }) => key), args) as unknown[];
}

/**
 * Writes each draft whose value matches `expected`. Each reply is an empty list if it did (a client may
 * convert a number to text), and otherwise as that of `readWithTimes`.
 */
export function replaceValues(command: RedisCommand, swaps: Swap[]): Promise<unknown[]> {
  const keys = swaps.map(({ key }) => key);
  return swapScript(command, keys, swaps.map(encodeSwap)) as Promise<unknown[]>;
}

function encodeSwap({ expected, draft }: Swap): string {
  const { lapsed, progress } = expected!;
  const labelsEdit = formatEdit(draft.labels, undefined);
  const journalEdit = formatEdit(draft.progress, progress);
  const heads = `${formatHead(expected!)} ${formatHead(draft)}`;
  const conditions = `${progress?.length ?? ""} ${lapsed ? 1 : 0}`;
  const edits = `${labelsEdit.length} ${journalEdit.length} ${labelsEdit}${journalEdit}`;
  return `${heads} ${formatTtl(draft)} ${formatTerms(draft)} ${conditions} ${edits}${draft.result}`;
}

function formatTtl({ leaseMs, retentionMs }: Draft): string {
  return String(leaseMs + retentionMs);
}

/** Writes `draft` over an existing key of any type, without comparing its value. */
export function overwriteValue(command: RedisCommand, key: string, draft: Draft): Promise<unknown> {
  const ttl = formatTtl(draft);
  return overwriteScript(command, key, [formatNewValue(draft, ttl), ttl]);
}

/** Formats a value whose creation time is `ttl` before its expiry. */
function formatNewValue(draft: Draft, ttl: string): string {
  return `${formatHead(draft)}-${ttl}${formatTail(draft)}`;
}

/**
 * An edit of the labels or the journal is "=" and the new text, or "+" and the text to append.
 * `storedPrefix` is the start of `text` that the server already has. No `text` keeps the stored one.
 */
function formatEdit(text: string | undefined, storedPrefix: string | undefined): string {
  if (text === undefined) return "+";
  return storedPrefix === undefined ? `=${text}` : `+${text.slice(storedPrefix.length)}`;
}
