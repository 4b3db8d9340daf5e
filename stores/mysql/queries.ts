// The statements of the MySQL store, which call the procedures in migrations/.

import { Buffer } from "node:buffer";
import { StoreError } from "../errors.ts";
import { PAGE_BYTES, RESULT_START_LENGTH } from "../rows.ts";
import type { Query } from "../sql/connection.ts";
import type { DedicatedConnections } from "../sql/dedicated_connections.ts";
import type { Queries } from "../sql/store.ts";
import {
  compareIds,
  getJournalToSend,
  LARGE_BYTES,
  type Swap,
  type SwapResult,
  toSingleCall,
} from "../sql/swap.ts";
import type { InspectedRecord, ListedRecord } from "../types.ts";
import { migrate } from "./migrations/mod.ts";
import type { Names } from "./names.ts";
import { isErrorOfKind, queryRows, type Row } from "./statements.ts";

export function createQueries(connections: DedicatedConnections, names: Names): Queries {
  let maxPacketBytes = 0;

  function callProcedure(name: string, argument: string | number): Promise<Row[]> {
    return queryRows(connections.large, `call ${name}(?)`, String(argument));
  }

  async function readRecord(id: string): Promise<InspectedRecord | undefined> {
    const [row = []] = await callProcedure(names.read, id);
    return decodeRecord(row)?.record;
  }

  return {
    async migrate() {
      maxPacketBytes = await migrate(connections, names);
    },

    swap: (query, swaps) => sendSwaps(query, names, swaps, maxPacketBytes),

    isRowError: (error) =>
      isErrorOfKind(error, "row") || error instanceof InvalidSwapError ||
      (error instanceof StoreError && error.code === "full"),

    async readRecords(ids) {
      const records = [];
      for (const id of ids) records.push(await readRecord(id));
      return records;
    },

    async readPage(afterId) {
      const records: ListedRecord[] = [];
      let lastId: string | undefined;
      let pageBytes = 0;
      // The suffix makes the smallest value that sorts after `afterId`.
      for (const [id, ...row] of await callProcedure(names.list, `${afterId}00`)) {
        lastId = id!;
        const isJournalOmitted = row.at(-1) === undefined;
        const record = isJournalOmitted ? await readRecord(lastId) : decodeRecord(row)?.record;
        if (!record) continue;
        records.push({
          ...record,
          id: lastId,
          result: record.result.slice(0, RESULT_START_LENGTH),
        });
        pageBytes += record.progress!.length;
        if (pageBytes >= PAGE_BYTES) break;
      }
      return { records, lastId };
    },

    async purge(limit) {
      const [row] = await callProcedure(names.purge, limit);
      return Number(row![0]);
    },

    async listExpiredIds(limit) {
      const rows = await callProcedure(names.listExpired, limit);
      return rows.map(([id]) => id!);
    },
  };
}

/** An upper bound on the size of a packet without its swaps. */
const PACKET_OVERHEAD_BYTES = 1024;
/** The length that keeps the stored value, or matches any. */
const NO_LENGTH = -1;
const ID = /^[\da-f]{64}$/;
/** The columns of the fingerprint, the owner and the flags have 255 bytes. */
const TOKEN = /^[ -~]{0,255}$/;

class InvalidSwapError extends TypeError {}

async function sendSwaps(
  query: Query,
  names: Names,
  swaps: Swap[],
  maxPacketBytes: number,
): Promise<SwapResult[]> {
  const sortedSwaps = swaps.toSorted(compareIds);
  const text = sortedSwaps.map(encodeSwap).join("");
  // The limit also applies to the concatenation of a stored journal and its new entries.
  const journalBytes = swaps.reduce(
    (sum, { expected }) => sum + (expected?.progress?.length ?? 0),
    0,
  );
  // The server closes the connection after a longer packet, so the write would be retried indefinitely.
  if (PACKET_OVERHEAD_BYTES + text.length + journalBytes > maxPacketBytes) {
    const limit = `max_allowed_packet (${maxPacketBytes})`;
    throw new StoreError("full", `The record is too large for the server's ${limit}`);
  }

  const call = toSingleCall(swaps);
  if (call) {
    const placeholders = "?" + ",?".repeat(call.params.length - 1);
    const [row] = await queryRows(
      query,
      `call ${names[call.routine]}(${placeholders})`,
      ...call.params,
    );
    if (!row) return ["written"];
    if (row[0]) return [decodeReplay(row[0])];
  }

  const rows = await queryRows(query, `call ${names.swap}(?)`, text);
  const results: SwapResult[] = swaps.map(() => "written");
  if (rows[0]?.[0] === "all") return results;
  if (rows.length !== swaps.length) {
    throw new Error(`The server returned ${rows.length} results for ${swaps.length} swaps`);
  }
  for (const [number, isWritten, ...row] of rows) {
    if (isWritten === "1") continue;
    results[swaps.indexOf(sortedSwaps[Number(number) - 1]!)] = decodeRecord(row);
  }
  return results;
}

/** Encodes a swap in the format that migrations/001_create_table.ts describes. */
function encodeSwap(swap: Swap): string {
  const { id, expected, draft } = swap;
  const { state, fingerprint, owner, attempt, result, marks = "", labels } = draft;
  const journal = getJournalToSend(swap);
  // deno-fmt-ignore
  const fields = [
    id, state, fingerprint, owner, attempt, marks, Math.ceil(draft.leaseMs),
    Math.ceil(draft.retentionMs), result.length, journal?.length ?? NO_LENGTH,
    labels?.length ?? NO_LENGTH, expected?.state ?? "",
  ];
  if (expected) {
    const { owner, attempt, marks = "", lapsed, progress } = expected;
    fields.push(owner, attempt, marks, Number(lapsed), progress?.length ?? NO_LENGTH);
  }
  const text = `${fields.join("\t")}\n${result}${journal ?? ""}${labels ?? ""}`;

  // A tab in a field, or a length that is not in bytes, would corrupt the swaps after this one.
  const isWellFormed = ID.test(id) && Buffer.byteLength(text) === text.length &&
    fields.every((field) => typeof field === "number" || TOKEN.test(field));
  if (isWellFormed) return text;
  throw new InvalidSwapError(
    "A record needs an id in hex, tokens of up to 255 characters, and ASCII text",
  );
}

/** Decodes a finished record in the format that migrations/003_single_call_procedures.ts describes. */
function decodeReplay(text: string): SwapResult {
  const labelsStart = text.indexOf("\n") + 1;
  const [fingerprint, owner, attempt, marks, labelsLength, resultLength] = text
    .slice(0, labelsStart - 1).split("\t");
  const resultStart = labelsStart + Number(labelsLength);
  const journalStart = resultStart + Number(resultLength);
  // deno-fmt-ignore
  const record = {
    state: "finished", fingerprint: fingerprint!, owner: owner!, attempt: Number(attempt),
    lapsed: false, lapsedForMs: 0, marks, labels: text.slice(labelsStart, resultStart),
    result: text.slice(resultStart, journalStart), progress: text.slice(journalStart),
  } as const;
  return { record };
}

/** Returns `undefined` for an absent or expired record. `omitted` applies only to a swap's row. */
function decodeRecord(
  [header, labels, result = "", progress = ""]: Row,
): (SwapResult & { record: InspectedRecord }) | undefined {
  if (header === undefined) return undefined;
  const [state, fingerprint, owner, attempt, marks, valueBytes, ...micros] = header.split("\t");
  const [expiredForMs, createdAt, leaseEndsAt, expiresAt] = micros.map((us) => Number(us) / 1000);
  const lapsed = state === "running" && expiredForMs! >= 0;
  const lapsedForMs = lapsed ? expiredForMs : 0;
  // deno-fmt-ignore
  const record = {
    state, fingerprint, owner, attempt: Number(attempt), lapsed, lapsedForMs, result, marks,
    progress, labels, createdAt, leaseEndsAt, expiresAt,
  } as InspectedRecord;
  const bytes = Number(valueBytes);
  return {
    record,
    omitted: bytes > LARGE_BYTES ? { bytes, version: `${leaseEndsAt}` } : undefined,
  };
}
