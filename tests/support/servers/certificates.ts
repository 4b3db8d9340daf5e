import { readFileSync } from "node:fs";
import { join } from "node:path";
import { findProgram } from "./program.ts";
import type { Workspace } from "./workspace.ts";

/** A new CA certificate, and a leaf certificate that it signed for `localhost` and `127.0.0.1`. */
export interface Certificates {
  ca: string;
  caFile: string;
  certFile: string;
  keyFile: string;
}

// Deno rejects a self-signed CA certificate as a server's own certificate, hence the separate leaf.
const CONFIG = `
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[leaf]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature, keyEncipherment
extendedKeyUsage = serverAuth
subjectAltName = DNS:localhost, IP:127.0.0.1
`;

/** Creates the certificates in a server's workspace. */
export async function createCertificates(workspace: Workspace): Promise<Certificates> {
  const openssl = await findProgram("openssl");
  workspace.write("openssl.cnf", CONFIG);
  // Written first for its mode: Postgres rejects a key that others can read.
  const keyFile = workspace.write("leaf.key", "");
  const request = "req -config openssl.cnf -sha256 -newkey rsa:2048 -nodes";
  const commands = [
    `${request} -x509 -days 7 -extensions authority -subj /CN=oncekey -keyout ca.key -out ca.pem`,
    `${request} -subj /CN=localhost -keyout leaf.key -out leaf.csr`,
    "x509 -req -sha256 -days 7 -in leaf.csr -CA ca.pem -CAkey ca.key -set_serial 2 " +
    "-extfile openssl.cnf -extensions leaf -out leaf.pem",
  ];
  for (const command of commands) await workspace.run(openssl, command.split(" "));

  const caFile = join(workspace.directory, "ca.pem");
  const certFile = join(workspace.directory, "leaf.pem");
  return { ca: readFileSync(caFile, "utf8"), caFile, certFile, keyFile };
}
