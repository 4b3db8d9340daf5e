import { Buffer, isUtf8 } from "node:buffer";
import { inspect as formatValue } from "node:util";
import { type Outcome, type RecordSummary, summarizeRecord } from "../../admin/summary.ts";
import { DecryptionError, Keyring } from "../../formats/encryption.ts";
import { deserializeResult, isEncryptedResult, type Result } from "../../formats/result.ts";
import { encodeUtf8 } from "../../internal/bytes.ts";
import type { InspectedRecord } from "../../stores/types.ts";
import type { Command, Invocation } from "../command.ts";
import { readEncryption } from "../flags.ts";
import { withRecord } from "../store.ts";
import { formatLabels, formatSteps, formatTime, summaryToJson } from "../summary.ts";
import { formatTable } from "../terminal.ts";

/** A recorded response or value, as `--result` prints it. */
interface ResultContent {
  headers?: [string, string][];
  encoding: "utf-8" | "base64";
  body: string;
}

const ABANDONED = "The lease expired without a result, so the handler may have had its effect.";
const TAKEOVER = 'runs it again, unless onAbandoned is "refuse".';

const EXPLANATIONS: Record<Outcome, string> = {
  response: "The handler ran, and its response is recorded. A retry does not run it again.",
  value: "The function ran, and its return value is recorded. A duplicate does not run it again.",
  running: "The handler is running. A retry is rejected with in_progress.",
  abandoned: `${ABANDONED} The first retry starts a grace period, and one after that ${TAKEOVER}`,
  waiting: "The handler stopped after a step began. Only a retry with the same payload resumes it.",
  unknown: "The handler threw or timed out, and may have had its effect. A retry gets " +
    "outcome_unknown.",
  unavailable: "The handler's result could not be stored. A retry gets response_unavailable.",
  erased: "The record was erased, and its key stays used. A retry gets response_unavailable.",
  free: "The key was released without an effect, or forgotten. A retry runs the handler.",
  corrupt: "The record is corrupt or from a later release. A retry does not run the handler.",
};

export const inspect: Command = {
  summary: "Show what happened to a request",
  target: "record",
  help: `Usage: oncekey inspect RECORD [--result] [OPTIONS]

Shows what happened to a request, and changes nothing. Exits with 1 if the record is absent.

  --result   Also print the recorded headers and body, or value, which may be private. If they are
             encrypted, set ONCEKEY_ENCRYPTION_KEYS to the application's keys, separated by commas`,
  flags: ["result"],

  run: (invocation) =>
    withRecord(invocation, async (store, id) => {
      const record = await store.inspect(id);
      if (!record) return undefined;
      const { content, ...summary } = await decodeRecord(id, record, invocation);
      const result = invocation.flags.result ? content : undefined;
      const meaning = explainOutcome(summary);
      const { state } = record;
      return {
        lines: [meaning, "", ...formatFields(summary, state), ...formatContent(result)],
        json: { id, state, ...summaryToJson(summary), meaning, result },
      };
    }),
};

/** Decodes the full result to detect corruption. It is decrypted only for `--result`. */
async function decodeRecord(
  id: string,
  record: InspectedRecord,
  { flags, env }: Invocation,
): Promise<RecordSummary & { content?: ResultContent }> {
  const summary = summarizeRecord(id, record);
  const isEncrypted = isEncryptedResult(record.result);
  if (record.result === "" || (isEncrypted && !flags.result)) return summary;
  const encryption = isEncrypted ? readEncryption(env) : undefined;
  const keyring = encryption && new Keyring(encryption);
  try {
    const result = await deserializeResult(record.result, id, keyring);
    const status = result.kind === "response" ? result.head.status : undefined;
    return { ...summary, status, content: await readContent(result) };
  } catch (error) {
    if (error instanceof DecryptionError) {
      throw new Error("The result is encrypted, and no key in ONCEKEY_ENCRYPTION_KEYS decrypts it");
    }
    return { ...summary, outcome: "corrupt", status: undefined };
  }
}

async function readContent(result: Result): Promise<ResultContent | undefined> {
  if (result.kind === "value") {
    const { decodeValue } = await import("../../formats/value.ts");
    const noLimits = { depth: null, maxArrayLength: null, maxStringLength: null };
    return { encoding: "utf-8", body: formatValue(decodeValue(result.text), noLimits) };
  }
  if (result.kind !== "response") return undefined;
  const bytes = result.body instanceof Uint8Array ? result.body : encodeUtf8(result.body ?? "");
  const encoding = isUtf8(bytes) ? "utf-8" : "base64";
  return { headers: result.head.headers, encoding, body: Buffer.from(bytes).toString(encoding) };
}

function explainOutcome({ outcome, notice, bound, erased }: RecordSummary): string {
  if (outcome === "running" && erased) {
    return "The record was erased, and its handler is still running. No result will be recorded.";
  }
  if (outcome === "running" && notice) {
    return "The lease expired, and a retry or settle has started a grace period. Until that ends, " +
      "the owner can renew the lease, and a retry is rejected with in_progress.";
  }
  if (outcome === "abandoned" && notice) {
    return `${ABANDONED} The grace period has ended, so a retry ${TAKEOVER}`;
  }
  if (outcome === "free" && bound) {
    return "The key was released, but an attempt may have had an effect, so it is bound to its " +
      "payload. A retry with that payload runs the handler, and any other is rejected.";
  }
  return EXPLANATIONS[outcome];
}

function formatFields(summary: RecordSummary, state: InspectedRecord["state"]): string[] {
  const rows = [
    ["id", summary.id],
    ["state", state],
    ["status", `${summary.status ?? ""}`],
    ["grace period", summary.notice ? "started" : ""],
    ["bound", summary.bound ? "to its payload" : ""],
    ["encrypted", summary.sealed ? "yes" : ""],
    ["labels", formatLabels(summary.labels)],
    ["finished steps", formatSteps(summary.steps)],
    ["attempt", `${summary.attempt}`],
    ["created", formatTime(summary.createdAt)],
    [state === "running" ? "lease until" : "ended", formatTime(summary.leaseEndsAt)],
    ["expires", formatTime(summary.expiresAt)],
  ];
  return formatTable(rows.filter(([, value]) => value !== ""));
}

/** Stored text is indented, so that none of its lines can be mistaken for a field of the record. */
function formatContent(content: ResultContent | undefined): string[] {
  if (!content) return [];
  const { headers = [], encoding, body } = content;
  const lines = headers.map(([name, value]) => `  ${name}: ${value}`);
  if (headers.length) lines.unshift("");
  lines.push("");
  if (encoding === "base64") lines.push("The body, in base64:");
  return lines.concat(body.split("\n").map((line) => `  ${line}`));
}
