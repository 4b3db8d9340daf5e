import { Buffer, isUtf8 } from "node:buffer";
import { settle as settleRecord, SettleError } from "../../admin/settle.ts";
import type { Command } from "../command.ts";
import {
  type Flags,
  parseHeaders,
  parseInteger,
  readEncryption,
  readTextOrFile,
} from "../flags.ts";
import { withRecord } from "../store.ts";

const RESPONSE_FLAGS = ["status", "header", "body"] as const;
const NULL_BODY_STATUSES = [204, 205, 304];

export const settle: Command = {
  summary: "Record the result of an unknown, abandoned or waiting operation",
  target: "record",
  help: `Usage: oncekey settle RECORD --status N [--body TEXT] [--header LINE] [OPTIONS]
       oncekey settle RECORD --value JSON [OPTIONS]

Records the result of an unknown, abandoned or waiting operation, or replaces a recorded 5xx.
Retries then replay it. The owner of an abandoned operation first gets a grace period of half its
lease. Exits with 1 if the record cannot be settled.

  --status N          The response's status
  -d, --body TEXT     Its body, or @FILE. The default Content-Type of text is text/plain
  -H, --header LINE   "Name: value". May be repeated
  --value JSON        The return value of a once function, or @FILE

If the application uses encryption, set ONCEKEY_ENCRYPTION_KEYS to its keys, separated by commas.`,
  flags: [...RESPONSE_FLAGS, "value"],

  run(invocation) {
    const { flags, env, terminal } = invocation;
    const result = flags.value === undefined ? parseResponse(flags) : parseValue(flags);
    const encryption = readEncryption(env);
    const onNotice = (ms: number): void =>
      terminal.printStderr(`Waiting for a grace period of ${ms / 1000} s: the owner may be alive`);

    return withRecord(invocation, async (store, id) => {
      try {
        await settleRecord(store, id, result, { encryption, onNotice });
        const lines = [`Settled record ${id}. A retry now gets this result.`];
        return { lines, json: { id, outcome: "settled" } };
      } catch (error) {
        if (!(error instanceof SettleError)) throw error;
        const { code: reason, message } = error;
        if (reason === "absent") return undefined;
        const advice = reason === "sealed" ? " Keys come from ONCEKEY_ENCRYPTION_KEYS." : "";
        const lines = [`${message}. The record is unchanged.${advice}`];
        return { status: "failure", lines, json: { id, outcome: "refused", reason, message } };
      }
    });
  },
};

function parseResponse(flags: Flags): Response {
  if (flags.status === undefined) {
    throw new TypeError("Pass --status for a request, or --value for a call of a once function");
  }
  const status = parseInteger("status", flags.status, 200, 599);
  const init = { status, headers: parseHeaders(flags.header) };
  if (!flags.body) return new Response(null, init);
  if (NULL_BODY_STATUSES.includes(status)) throw new TypeError(`A ${status} takes no --body`);
  const bytes = readTextOrFile("body", flags.body);
  // Only a string gets the default Content-Type.
  const isText = bytes.length > 0 && isUtf8(bytes);
  return new Response(isText ? Buffer.from(bytes).toString() : bytes, init);
}

function parseValue(flags: Flags): unknown {
  const conflict = RESPONSE_FLAGS.find((flag) => flags[flag] !== undefined);
  if (conflict) throw new TypeError(`Pass --value or --${conflict}, not both`);
  const json = new TextDecoder().decode(readTextOrFile("value", flags.value!));
  try {
    return JSON.parse(json);
  } catch {
    // The message of `JSON.parse` would contain the argument.
    throw new TypeError("--value must be JSON");
  }
}
