// libpq's security settings, from a URL's query and from the environment. The driver ignores most of
// them, so each is either translated to an option that it supports, or rejected.

import { readFileSync } from "node:fs";
import process from "node:process";
import { checkCaCertificate } from "../connect_options.ts";

/** The options of a `pg` client, and the value of `channel_binding`. */
export interface SecurityOptions {
  readonly connectionString: string;
  readonly ssl?: { ca: string };
  readonly sslnegotiation?: "postgres" | "direct";
  readonly channelBinding: string;
}

/** The modes in which the driver checks the certificate and the host's name, unlike libpq. */
const VERIFYING_MODES = ["prefer", "require", "verify-ca", "verify-full"];
const FILE_SETTINGS = ["sslrootcert", "sslcert", "sslkey"];

/** The supported values of each setting. An empty list rejects the setting. */
const SUPPORTED_VALUES: Record<string, readonly string[] | "any"> = {
  sslmode: ["disable", "allow", ...VERIFYING_MODES, "no-verify"],
  sslrootcert: "any",
  sslcert: "any",
  sslkey: "any",
  sslnegotiation: ["postgres", "direct"],
  channel_binding: ["disable", "prefer", "require"],
  // For these, only the values that match the driver's default behaviour are supported.
  ssl_min_protocol_version: ["TLSv1", "TLSv1.1", "TLSv1.2"],
  ssl_max_protocol_version: ["TLSv1.3"],
  sslcertmode: ["allow"],
  sslsni: ["1"],
  requiressl: ["0"],
  gssencmode: ["disable", "prefer"],
  sslcrl: [],
  sslcrldir: [],
  require_auth: [],
  requirepeer: [],
  sslpassword: [],
  // A service's file may contain any of the above.
  service: [],
};
const URL_ONLY_SETTINGS = ["sslpassword", "service"];

/** The values of `ssl`, which other drivers' URLs have instead of `sslmode`. */
const MODES_BY_SSL = new Map([
  ["true", "verify-full"],
  ["1", "verify-full"],
  ["false", "disable"],
  ["0", "disable"],
]);

/** Throws a `TypeError` for a setting that would be ignored. No error quotes a value. */
export function getSecurityOptions(original: URL, ca: string | undefined): SecurityOptions {
  const url = new URL(original);
  const params = url.searchParams;
  replaceSslWithMode(params);
  for (const name of Object.keys(SUPPORTED_VALUES)) checkSupported(params, name);
  inheritVariables(params, ca);

  const channelBinding = readSetting(params, "channel_binding") ?? "disable";
  if (channelBinding === "require") requireTls(params, '"channel_binding=require"');

  // Any TLS parameter in the URL would make the driver ignore its `ssl` option, and so `ca`.
  const sslnegotiation = readSetting(params, "sslnegotiation") as SecurityOptions["sslnegotiation"];
  if (ca === undefined) normalizeVerification(params);
  else removeTlsParams(params);
  const ssl = ca === undefined ? undefined : { ca };
  return { connectionString: url.href, ssl, sslnegotiation, channelBinding };
}

/** The environment variable that libpq reads if the URL lacks the setting `name`. */
function getVariableName(name: string): string {
  return `PG${name.replaceAll("_", "").toUpperCase()}`;
}

function readVariable(name: string): string | undefined {
  if (URL_ONLY_SETTINGS.includes(name)) return undefined;
  return process.env[getVariableName(name)] || undefined;
}

function readSetting(params: URLSearchParams, name: string): string | undefined {
  return params.get(name) ?? readVariable(name);
}

function replaceSslWithMode(params: URLSearchParams): void {
  const ssl = params.get("ssl");
  params.delete("ssl");
  if (ssl !== null && !params.has("sslmode")) params.set("sslmode", MODES_BY_SSL.get(ssl) ?? ssl);
}

function checkSupported(params: URLSearchParams, name: string): void {
  const supported = SUPPORTED_VALUES[name]!;
  const value = readSetting(params, name);
  if (value === undefined) return;
  const source = params.has(name)
    ? `"${name}" in the store URL`
    : `The variable ${getVariableName(name)}`;
  // The driver uses the last of several values, and ignores a blank one.
  if (params.getAll(name).length > 1) throw new TypeError(`${source} is given twice`);
  if (value === "") throw new TypeError(`${source} is blank`);
  if (supported === "any" || supported.includes(value)) return;
  const problem = supported.length ? `must be ${supported.join(" or ")}` : "is not supported";
  throw new TypeError(`${source} ${problem}. To use it, pass your own pool to PostgresStore`);
}

/** Copies the variables into the URL, unless the URL or `ca` overrides them. */
function inheritVariables(params: URLSearchParams, ca: string | undefined): void {
  const isTlsGiven = ca !== undefined || params.get("sslnegotiation") === "direct" ||
    ["sslmode", ...FILE_SETTINGS].some((name) => params.has(name));
  const mode = readVariable("sslmode");
  if (mode && mode !== "allow" && !isTlsGiven) {
    params.set("sslmode", VERIFYING_MODES.includes(mode) ? "verify-full" : mode);
  }
  if (params.get("sslmode") === "disable") return;

  for (const name of FILE_SETTINGS) {
    const isGiven = params.has(name) || name === "sslrootcert" && ca !== undefined;
    const path = readVariable(name);
    if (path && !isGiven) params.set(name, path);
  }
}

function requireTls(params: URLSearchParams, reason: string): void {
  if (params.get("sslmode") === "disable") {
    throw new TypeError(`${reason} contradicts a URL that turns TLS off`);
  }
  if (!params.has("sslmode")) params.set("sslmode", "verify-full");
}

function removeTlsParams(params: URLSearchParams): void {
  requireTls(params, '"ca"');
  if (FILE_SETTINGS.some((name) => params.has(name))) {
    throw new TypeError(
      '"ca" cannot join certificate files in the URL or the environment. Use sslrootcert alone',
    );
  }
  params.delete("sslmode");
  params.delete("sslnegotiation");
}

function normalizeVerification(params: URLSearchParams): void {
  const caFile = params.get("sslrootcert");
  if (caFile === "system") {
    // To libpq this means the system's CA certificates. The driver would read a file of that name.
    params.delete("sslrootcert");
    params.set("sslmode", "verify-full");
    return;
  }
  if (caFile) checkCaCertificate("The file of sslrootcert", readFileSync(caFile, "utf8"));
  // The driver treats the other verifying modes as "verify-full", but prints a warning.
  const isVerifying = VERIFYING_MODES.includes(params.get("sslmode") ?? "");
  if (isVerifying && params.get("uselibpqcompat") !== "true") params.set("sslmode", "verify-full");
}
