// Opens the store by URL, with the bundled `mysql2`.

import { connect, isIP, type Socket } from "node:net";
import mysql from "mysql2";
import type { Backend } from "../backend.ts";
import { addCaAdvice, formatAddress } from "../connect_options.ts";
import { retryContention } from "../contention.ts";
import { createSqlBackend } from "../sql/backend.ts";
import type { Query } from "../sql/connection.ts";
import { DedicatedConnections } from "../sql/dedicated_connections.ts";
import { createDoctor } from "./doctor.ts";
import { recreateProcedures } from "./migrations/mod.ts";
import { connectMysql2, type Mysql2Connection } from "./mysql2.ts";
import { quoteNames } from "./names.ts";
import { isConnectionError } from "./statements.ts";
import { MysqlStore, type MysqlStoreOptions } from "./store.ts";

export function createBackend(
  url: URL,
  ca: string | undefined,
  options: MysqlStoreOptions,
): Backend {
  const database = decodeURIComponent(url.pathname.slice(1)) || undefined;
  const driverOptions: mysql.ConnectionOptions = {
    ...getTransportOptions(url, ca),
    user: decodeURIComponent(url.username),
    password: decodeURIComponent(url.password),
    database,
    flags: ["-LOCAL_FILES"],
    // Otherwise the driver captures a stack for each statement.
    trace: false,
  };

  function openConnection(signal: AbortSignal): Promise<Query> {
    const connection = mysql.createConnection(driverOptions) as mysql.Connection & Mysql2Connection;
    return connectMysql2(connection, () => connection.end(), signal).catch((error) => {
      throw addCaAdvice(error);
    });
  }

  const connections = new DedicatedConnections({ connect: openConnection, isConnectionError });
  const names = quoteNames(options, database);
  const address = formatAddress(url);
  return createSqlBackend({
    address,
    location: `${address} (table ${names.table.replaceAll("`", "")})`,
    connections,
    doctor: createDoctor(connections.small, names),
    createStore: (overrides) =>
      new MysqlStore({ database, connections }, { ...options, ...overrides }),
    recreateProcedures: () =>
      retryContention(() => connections.withSession((query) => recreateProcedures(query, names))),
  });
}

const DEFAULT_PORT = 3306;
const ON = ["true", "1", "preferred", "required", "require", "verify_ca", "verify_identity"];
const OFF = ["false", "0", "disabled", "disable"];
/** The aliases of the TLS parameter. */
const TLS_NAMES = ["ssl-mode", "sslmode", "ssl"];
const KEY_RETRIEVAL = "allowPublicKeyRetrieval";

/**
 * Converts the URL's address and security parameters to the driver's options. An ignored parameter could
 * leave the connection in plaintext, so an unsupported one is a `TypeError`. No error quotes the URL.
 */
export function getTransportOptions(
  url: URL,
  ca: string | undefined,
): mysql.ConnectionOptions & { allowPublicKeyRetrieval: boolean } {
  const { searchParams } = url;
  if ([...searchParams.keys()].some((name) => ![...TLS_NAMES, KEY_RETRIEVAL].includes(name))) {
    throw new TypeError(
      `A MySQL URL's query may have only ssl-mode and ${KEY_RETRIEVAL}. For other options, ` +
        "pass your own pool to MysqlStore",
    );
  }
  const sslMode = readParameter(searchParams, TLS_NAMES) ?? (ca ? "verify_identity" : "disabled");
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const port = Number(url.port || DEFAULT_PORT);
  const keyRetrieval = readParameter(searchParams, [KEY_RETRIEVAL]) ?? "false";
  const options = { host, port, allowPublicKeyRetrieval: ON.includes(keyRetrieval) };
  if (OFF.includes(sslMode)) {
    if (ca !== undefined) throw new TypeError('"ca" contradicts a URL that turns TLS off');
    return options;
  }

  // Anyone can get a certificate from a public CA, so without `ca` the host name is always verified.
  const verifyIdentity = sslMode !== "verify_ca" || ca === undefined;
  const ssl = { ca, rejectUnauthorized: true, verifyIdentity } as const;
  if (!verifyIdentity || !isIP(host)) return { ...options, ssl };
  // The driver passes no IP address to TLS, and Deno and Node 22 then verify the certificate for
  // "localhost". With a trailing dot it does pass the address, and tls.checkServerIdentity removes the
  // dot. That form does not resolve, so the socket is opened here.
  const stream = (): Socket => connect(port, host).setNoDelay(true).setKeepAlive(true);
  return { ...options, ssl, host: `${host}.`, stream };
}

/** Returns the value in lowercase, which is one of `ON` or `OFF`. */
function readParameter(params: URLSearchParams, names: string[]): string | undefined {
  const [value, ...others] = names.flatMap((name) => params.getAll(name));
  if (value === undefined) return undefined;
  if (others.length > 0) throw new TypeError(`"${names[0]}" is given twice in the store URL`);
  if ([...ON, ...OFF].includes(value.toLowerCase())) return value.toLowerCase();
  const choices = names === TLS_NAMES ? "VERIFY_IDENTITY, VERIFY_CA or DISABLED" : "true or false";
  throw new TypeError(`"${names[0]}" in the store URL must be ${choices}`);
}
