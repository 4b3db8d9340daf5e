// Parses the command line. No error message contains an argument, because any argument may be a
// misplaced store URL with a password.

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { type Encryption, Keyring } from "../formats/encryption.ts";
import type { Labels } from "../formats/labels.ts";
import { type Bytes, encodeUtf8 } from "../internal/bytes.ts";
import { SCHEMES } from "../stores/schemes.ts";

const STRING = { type: "string" } as const;
const BOOLEAN = { type: "boolean" } as const;

const COMMAND_OPTIONS = {
  "help": { ...BOOLEAN, short: "h" },
  "version": BOOLEAN,
  "json": BOOLEAN,
  "store": STRING,
  "ca": STRING,
  "scope": STRING,
  "method": { ...STRING, short: "X" },
  "path": STRING,
  "name": STRING,
  "key": STRING,
  "print": BOOLEAN,
  "recreate": BOOLEAN,
  "result": BOOLEAN,
  "force": BOOLEAN,
  "batch": STRING,
  "outcome": { ...STRING, multiple: true },
  "label": { ...STRING, multiple: true },
  "dry-run": BOOLEAN,
  "status": STRING,
  "value": STRING,
  "header": { ...STRING, short: "H", multiple: true },
  "body": { ...STRING, short: "d" },
  "changed-body": STRING,
  "key-header": STRING,
  "key-optional": BOOLEAN,
  "concurrency": STRING,
  "timeout": STRING,
} as const;

/** The store options that have a flag: `allowEviction` is `--allow-eviction`, for example. */
export const STORE_OPTIONS = SCHEMES.flatMap(({ name: storeName, options }) =>
  Object.entries(options).flatMap(([option, description]) => {
    const flag = option.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
    return description ? [{ ...description, storeName, option, flag }] : [];
  })
);

const OPTIONS = {
  ...Object.fromEntries(STORE_OPTIONS.map(({ flag, value }) => [flag, value ? STRING : BOOLEAN])),
  ...COMMAND_OPTIONS,
};

export type Flags = ReturnType<typeof parseArgs<{ options: typeof COMMAND_OPTIONS }>>["values"];

export function parseCommandLine(args: string[]): { values: Flags; positionals: string[] } {
  try {
    return parseArgs({ args, options: OPTIONS, allowPositionals: true });
  } catch (error) {
    throw new TypeError(formatUsageError(error as NodeJS.ErrnoException));
  }
}

/** The message of `parseArgs` contains the entire argument, so only the flag's name is kept. */
function formatUsageError({ code, message }: NodeJS.ErrnoException): string {
  const [, quoted = ""] = message.split("'");
  const name = /--[\w-]+/.exec(quoted)?.[0] ?? /^-\w/.exec(quoted)?.[0];
  if (code === "ERR_PARSE_ARGS_UNKNOWN_OPTION") {
    return `${name ?? "An argument"} is not an option. See oncekey --help`;
  }
  const isBoolean = OPTIONS[name?.slice("--".length) as keyof Flags]?.type === "boolean";
  if (isBoolean) return `${name} takes no value`;
  return `${name} needs a value. If the value starts with a dash, write ${name}=VALUE`;
}

export function parseInteger(flag: string, text: string, min: number, max: number): number {
  if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
  throw new RangeError(`--${flag} must be an integer from ${min} to ${max}`);
}

export function readFile(flag: string, path: string): Bytes {
  try {
    return new Uint8Array(readFileSync(path));
  } catch (error) {
    const { code, name } = error as NodeJS.ErrnoException;
    throw new Error(`Cannot read the file of --${flag}: ${code ?? name}`);
  }
}

/** Reads the value of a flag that accepts either text or `@FILE`. */
export function readTextOrFile(flag: string, text: string): Bytes {
  return text.startsWith("@") ? readFile(flag, text.slice(1)) : encodeUtf8(text);
}

export function parseHeaders(lines: string[] = []): Headers {
  try {
    return new Headers(lines.map((line) => /^([^:]*):(.*)$/s.exec(line)!.slice(1)));
  } catch {
    throw new TypeError('--header must be "Name: value"');
  }
}

export function parseLabels(pairs: string[] = []): Labels {
  const labels = new Map<string, string>();
  for (const pair of pairs) {
    // An empty value is rejected, because it usually comes from an unset shell variable.
    const [, name, value] = /^([^=]+)=(.+)$/s.exec(pair) ?? [];
    if (!name || !value) throw new TypeError("--label must be NAME=VALUE");
    if (labels.has(name)) throw new TypeError("Each --label must have a different name");
    labels.set(name, value);
  }
  return Object.fromEntries(labels);
}

/** The keys have no flag, because other users can see a process's arguments. */
export function readEncryption(env: Record<string, string | undefined>): Encryption | undefined {
  if (!env.ONCEKEY_ENCRYPTION_KEYS) return undefined;
  const encryption = { keys: env.ONCEKEY_ENCRYPTION_KEYS.split(",") };
  try {
    new Keyring(encryption);
  } catch (error) {
    throw new TypeError(`ONCEKEY_ENCRYPTION_KEYS: ${(error as Error).message}`);
  }
  return encryption;
}
