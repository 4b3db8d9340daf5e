// Opens the store by URL, with the bundled `pg`.

// @ts-ignore: the driver ships no types, and an application need not install them.
import pg from "pg";
import type { Backend } from "../backend.ts";
import { addCaAdvice, formatAddress } from "../connect_options.ts";
import { createSqlBackend } from "../sql/backend.ts";
import type { Query } from "../sql/connection.ts";
import { DedicatedConnections } from "../sql/dedicated_connections.ts";
import { CONNECTIONS } from "./adapters.ts";
import { createDoctor } from "./doctor.ts";
import { type PgClient, PreparedStatements } from "./drivers/pg.ts";
import { connectWithAuthPolicy } from "./drivers/pg_auth.ts";
import { quoteNames } from "./names.ts";
import { isConnectionError } from "./statements.ts";
import { PostgresStore, type PostgresStoreOptions } from "./store.ts";
import { getSecurityOptions } from "./url_security.ts";

export function createBackend(
  url: URL,
  ca: string | undefined,
  options: PostgresStoreOptions,
): Backend {
  const names = quoteNames(options.schema, options.table);
  const { channelBinding, ...securityOptions } = getSecurityOptions(url, ca);
  const clientOptions = {
    ...securityOptions,
    enableChannelBinding: channelBinding !== "disable",
    fallback_application_name: "oncekey",
  };
  const statements = new PreparedStatements();

  async function connect(signal: AbortSignal): Promise<Query> {
    const client = new pg.Client(clientOptions) as unknown as PgClient;
    await connectWithAuthPolicy(client, { channelBinding }, signal).catch((error) => {
      throw addCaAdvice(error);
    });
    return statements.adapt(client);
  }

  const connections = new DedicatedConnections({ connect, isConnectionError });
  const query = Object.assign(connections.small, { [CONNECTIONS]: connections });
  const address = formatAddress(url);
  return createSqlBackend({
    address,
    location: `${address}${url.pathname} (table ${names.table.replaceAll('"', "")})`,
    connections,
    doctor: createDoctor(query, names),
    createStore: (overrides) => new PostgresStore(query, { ...options, ...overrides }),
  });
}
