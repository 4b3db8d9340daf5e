// Opens the store and finds the record that a command line selects.

import { type Identity, idOf } from "../formats/identity.ts";
import * as version1 from "../formats/legacy/version1.ts";
import type { Maintenance } from "../stores/backend.ts";
import { isCorrupt, toStoreError } from "../stores/errors.ts";
import { connect } from "../stores/schemes.ts";
import { readFlags } from "../stores/state_machine.ts";
import type { Store } from "../stores/types.ts";
import type { Invocation, Report } from "./command.ts";
import { type Flags, readFile, STORE_OPTIONS } from "./flags.ts";
import { formatTable } from "./terminal.ts";

export const STORE_FLAGS = ["store", "ca", ...STORE_OPTIONS.map(({ flag }) => flag)];
export const STORE_HELP = [
  "Store options, which must match the application's:",
  ...formatTable([
    ["", "--store URL", "The URL that openStore takes (default: ONCEKEY_STORE)"],
    ["", "--ca FILE", "A private CA certificate, in PEM"],
    ...STORE_OPTIONS.map(({ flag, value = "", storeName, help }) => {
      return ["", `--${flag} ${value}`, `${storeName}: ${help}`];
    }),
  ]),
].join("\n");

export const RECORD_FLAGS = ["scope", "method", "path", "name", "key"] as const;
export const RECORD_HELP = `RECORD is one of:
  ID                                                    64 hex digits, from an event or operation.id
  --scope SCOPE [--method POST] --path PATH --key KEY   A request
  [--scope SCOPE] --name NAME --key KEY                 A call of a once function`;

export function readStoreOptions(flags: Record<string, unknown>): Record<string, unknown> {
  return Object.fromEntries(STORE_OPTIONS.map(({ option, flag }) => [option, flags[flag]]));
}

/** Calls `run` with the selected store, and adds the store's location to an error's message. */
export async function withStore(
  { flags, env }: Invocation,
  run: (maintenance: Maintenance) => Promise<Report>,
): Promise<Report> {
  const url = flags.store ?? env.ONCEKEY_STORE;
  if (url === undefined) throw new TypeError("Set the store's URL with --store or ONCEKEY_STORE");
  const caBytes = flags.ca === undefined ? undefined : readFile("ca", flags.ca);
  const ca = caBytes && new TextDecoder().decode(caBytes);
  const backend = await connect(url, { ...readStoreOptions(flags), ca });
  try {
    const maintenance = backend.createMaintenance();
    return await run(maintenance).catch((error) => {
      throw new Error(`${maintenance.location}: ${toStoreError(error).message}`);
    });
  } finally {
    await backend.close();
  }
}

/** Calls `run` with the id of the selected record. `run` returns `undefined` if that is absent. */
export async function withRecord(
  invocation: Invocation,
  run: (store: Store, id: string, location: string) => Promise<Report | undefined>,
): Promise<Report> {
  const [currentId, version1Id] = await parseRecordIds(invocation);
  return await withStore(invocation, async (maintenance) => {
    const store = await maintenance.openExisting();
    const id = version1Id ? await chooseRecordId(store, currentId, version1Id) : currentId;
    const lines = [
      `No record ${id} in ${maintenance.location}.`,
      "The request never reached the store, its record has expired, or it has a different id.",
    ];
    const report = await run(store, id, maintenance.location);
    return report ?? { status: "failure", lines, json: { id, outcome: "absent" } };
  });
}

/** Returns the record's id, and its id in format version 1 if that differs. */
async function parseRecordIds({ flags, argument }: Invocation): Promise<[string, string?]> {
  const givenFlags = RECORD_FLAGS.filter((flag) => flags[flag] !== undefined);
  if (argument !== undefined) {
    if (!/^[\da-f]{64}$/i.test(argument)) {
      throw new TypeError("An id is 64 hex digits. A key goes after --key, a URL after --store");
    }
    if (givenFlags.length) throw new TypeError(`Pass an id or --${givenFlags[0]}, not both`);
    return [argument.toLowerCase()];
  }

  // An unset shell variable would otherwise select a different record.
  const emptyFlag = givenFlags.find((flag) => !flags[flag]);
  if (emptyFlag) throw new TypeError(`--${emptyFlag} is empty`);
  const identity = parseIdentity(flags);
  return [await idOf(identity), await version1.findVersion1Id(identity)];
}

function parseIdentity({ scope, method, path, name, key }: Flags): Identity {
  if (name && (method || path)) throw new TypeError("--name conflicts with --method and --path");
  if (name && key) return { scope, name, key };
  if (scope && path && key) return { scope, method: method ?? "POST", path, key };
  throw new TypeError("Select a record by id, by --scope, --path and --key, or --name and --key");
}

/** Returns the id of the record that a retry of the request would use. */
async function chooseRecordId(store: Store, id: string, version1Id: string): Promise<string> {
  try {
    const record = await store.inspect(version1Id);
    if (!record || record.fingerprint === version1.PLACEHOLDER_FINGERPRINT) return id;
    if (version1.isVersion1RecordInUse(record, readFlags(version1Id, record))) return version1Id;
  } catch (error) {
    if (isCorrupt(error)) return version1Id;
    throw error;
  }
  // A retry ignores a free version 1 record, so that is chosen only if there is no other.
  const hasCurrentRecord = await store.inspect(id).then(Boolean, () => true);
  return hasCurrentRecord ? id : version1Id;
}
