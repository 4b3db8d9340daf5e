// Enforces libpq's `channel_binding=require` and `require_auth`. `pg` accepts any authentication method
// that the server requests, which a man in the middle can exploit, and has no option against that.
//
// This uses the private events of `client.connection`. If they change, the method counts as "none", and
// any policy that requires authentication rejects the connection.

import { connectPgClient, type PgClient } from "./pg.ts";

export interface AuthPolicy {
  readonly channelBinding?: string;
  /** A comma-separated list of the allowed methods, or of the denied ones, each with a "!" prefix. */
  readonly requireAuth?: string | null;
}

const SCRAM = "scram-sha-256";

/** As `connectPgClient`, but sends no password and no statement to a server that violates `policy`. */
export async function connectWithAuthPolicy(
  client: PgClient,
  policy: AuthPolicy,
  signal: AbortSignal,
): Promise<void> {
  const { connection } = client;
  let completedMethod = "none";
  let sessionMethod = "none";

  function checkRequest(method: string, hasChannelBinding = false): void {
    if (method !== SCRAM) completedMethod = method;
    const error = findViolation(policy, method, hasChannelBinding);
    if (!error) return;
    // The driver's listener, which it adds in `connect`, runs next and would send the password.
    connection!.stream.destroy();
    connection!.emit("error", error);
  }

  connection?.on("authenticationCleartextPassword", () => checkRequest("password"))
    .on("authenticationMD5Password", () => checkRequest("md5"))
    .on("authenticationSASL", ({ mechanisms }: { mechanisms: string[] }) => {
      checkRequest(SCRAM, mechanisms.includes("SCRAM-SHA-256-PLUS"));
    })
    // SCRAM counts only after the server's proof. If that is wrong, the driver rejects `connect`.
    .on("authenticationSASLFinal", () => completedMethod = SCRAM)
    // A proof that follows this message in the same chunk must not count.
    .once("readyForQuery", () => sessionMethod = completedMethod);
  await connectPgClient(client, signal);

  // The server may have skipped authentication, or its last step.
  const error = findViolation(policy, sessionMethod, sessionMethod === SCRAM);
  if (error) throw error;
}

function findViolation(
  { channelBinding, requireAuth }: AuthPolicy,
  method: string,
  hasChannelBinding: boolean,
): Error | undefined {
  if (channelBinding === "require" && !hasChannelBinding) {
    return new Error('"channel_binding=require" is set, and the server does not offer it');
  }
  if (!requireAuth) return undefined;
  const entries = requireAuth.split(",").map((entry) => entry.trim());
  const isDenyList = entries[0]!.startsWith("!");
  if (isDenyList ? !entries.includes(`!${method}`) : entries.includes(method)) return undefined;
  return new Error(`require_auth is "${requireAuth}", but the server's method is "${method}"`);
}
