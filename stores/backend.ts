// The interfaces through which `openStore` and the CLI reach a store by its URL.

import { drainBeforeClose, type DrainOptions } from "./in_flight.ts";
import type { Store } from "./types.ts";

/**
 * One kind of store, as listed in schemes.ts. Every scheme is always loaded, so it imports its driver
 * only inside `connect`.
 */
export interface Scheme<Options = unknown> {
  /** The store's name in messages. */
  readonly name: string;
  /** The formats of its URLs. The text before the colon selects the scheme. */
  readonly urlFormats: readonly string[];
  /** Each of its options, with a CLI flag if the CLI needs that option. */
  readonly options: Record<keyof Options, Flag | null> & Record<string, Flag | null>;
  /** Throws a `TypeError` for an invalid `url`. It does no I/O: connections are opened on first use. */
  connect(url: string, options: Options & ConnectOptions): Promise<Backend>;
  /** Returns the SQL that `migrate` would run, for the application's own migration tool. */
  exportMigration?(options: Options): { version: number; sql: string };
}

/**
 * The options of every scheme.
 *
 * @internal
 */
export interface ConnectOptions {
  /** The CA certificate, in PEM, if a private certificate authority signed the server's. */
  ca?: string;
}

/** The CLI flag of an option. Its name is the option's name in kebab-case. */
export interface Flag {
  /** The placeholder for its value in the help text. A boolean flag has none. */
  readonly value?: string;
  readonly help: string;
}

/** A store that owns its connection. */
export interface OpenStore extends Store, AsyncDisposable {
  /** Waits for running handlers and pending writes as `drain` does, and then closes the connection. */
  close(options?: DrainOptions): Promise<void>;
}

/** The server or file that a URL names. */
export interface Backend {
  /** The server or file, without credentials. */
  readonly address: string;
  /** Returns the store for an application, after checking the server and migrating the schema. */
  open(): Promise<OpenStore>;
  /** Throws a `TypeError` if the records are not accessible from another process. */
  createMaintenance(): Maintenance;
  close(): Promise<void>;
}

/** An operator's access to a store. Only `migrate` and `recreateProcedures` change the schema. */
export interface Maintenance {
  /** The address and the table or prefix of the records, without credentials. */
  readonly location: string;
  /** The advice that `doctor` prints when `ping` fails. */
  readonly adviceIfUnreachable: string;
  /** Why `purge` deletes nothing, on a server that expires records itself. */
  readonly noPurgeReason?: string;
  /** Makes one round trip to the server. */
  ping(): Promise<unknown>;
  /** Returns the store. Rejects with advice if its table is missing or out of date. */
  openExisting(): Promise<Store>;
  migrate(): Promise<"migrated" | "current" | "schemaless">;
  /** Migrates the table, and recreates every stored procedure with the URL's user as its definer. */
  recreateProcedures?(): Promise<void>;
  diagnose(): Promise<Finding[]>;
}

/** Adds `close` to a store that does not own its connection. */
export function withClose(store: Store, disconnect: () => Promise<void>): OpenStore {
  async function close(options?: DrainOptions): Promise<void> {
    await drainBeforeClose(store, options);
    await disconnect();
  }
  return Object.assign(store, { close, [Symbol.asyncDispose]: close });
}

/** The result of one of `doctor`'s checks. */
export interface Finding {
  check: string;
  /** `fail`: the store cannot work, or can lose any record. `warn`: a lesser risk, or unknown. */
  verdict: "ok" | "warn" | "fail";
  detail: string;
  /** How to fix the problem. */
  advice?: string;
}

export function ok(check: string, detail: string): Finding {
  return { check, verdict: "ok", detail };
}

export function warn(check: string, detail: string, advice: string): Finding {
  return { check, verdict: "warn", detail, advice };
}

export function fail(check: string, detail: string, advice: string): Finding {
  return { check, verdict: "fail", detail, advice };
}

/** Throws an error with the finding's `detail` and `advice`, unless its verdict is `ok`. */
export function assertOk({ verdict, detail, advice }: Finding): void {
  if (verdict !== "ok") throw new Error(`${detail}. ${advice}`);
}

/** Implements part of `Maintenance` for a store that migrates its own table on first use. */
export function createTableMaintenance(
  store: Store & { ready(): Promise<void> },
  diagnoseSchema: () => Promise<Finding>,
): Pick<Maintenance, "openExisting" | "migrate"> {
  return {
    async openExisting() {
      // Without this check, a mistyped name would create a table on first use.
      assertOk(await diagnoseSchema());
      return store;
    },
    async migrate() {
      const { verdict } = await diagnoseSchema();
      await store.ready();
      return verdict === "ok" ? "current" : "migrated";
    },
  };
}

/** The error of `createMaintenance` for records that are kept in memory. */
export function createInProcessError(): TypeError {
  return new TypeError("A memory store is accessible only from its application's process");
}
