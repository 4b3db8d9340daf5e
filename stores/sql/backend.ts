import { type Backend, createTableMaintenance, type Finding, withClose } from "../backend.ts";
import { UNREACHABLE_SERVER_ADVICE } from "../connect_options.ts";
import { retryContention } from "../contention.ts";
import { StoreError } from "../errors.ts";
import type { DedicatedConnections } from "./dedicated_connections.ts";
import type { SqlStore } from "./store.ts";

/** The checks of one server and table. None changes anything. */
export interface Doctor {
  /** Returns every finding. */
  diagnose(): Promise<Finding[]>;
  /** Returns `ok` only if no migration is pending. */
  diagnoseSchema(): Promise<Finding>;
  /** Checks that the store's writes are allowed, as far as that is possible without the table. */
  diagnoseBeforeMigration(): Promise<Finding>;
  diagnoseAfterMigration?(): Promise<Finding>;
}

export interface SqlBackendOptions {
  readonly address: string;
  readonly location: string;
  readonly connections: DedicatedConnections;
  readonly doctor: Doctor;
  createStore(overrides?: { autoPurge: false }): SqlStore;
  readonly recreateProcedures?: () => Promise<void>;
}

export function createSqlBackend(options: SqlBackendOptions): Backend {
  const { address, location, connections, doctor, createStore, recreateProcedures } = options;
  const close = (): Promise<void> => Promise.resolve(connections.close());
  return {
    address,
    async open() {
      const store = createStore();
      throwIfFailed(await retryContention(() => doctor.diagnoseBeforeMigration()));
      await store.ready();
      throwIfFailed(await retryContention(async () => await doctor.diagnoseAfterMigration?.()));
      return withClose(store, close);
    },
    createMaintenance: () => ({
      location,
      adviceIfUnreachable: UNREACHABLE_SERVER_ADVICE,
      ping: () => connections.small("select 1", []),
      ...createTableMaintenance(
        createStore({ autoPurge: false }),
        () => retryContention(() => doctor.diagnoseSchema()),
      ),
      diagnose: () => retryContention(() => doctor.diagnose()),
      recreateProcedures,
    }),
    close,
  };
}

/** Makes `openStore` reject a server on which the first request would fail. */
function throwIfFailed(finding: Finding | undefined): void {
  if (finding?.verdict !== "fail") return;
  throw new StoreError("misconfigured", `${finding.detail}. ${finding.advice}`);
}
