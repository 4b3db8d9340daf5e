// Validation of a store's URL and CA certificate. No error quotes the URL, since any part of a
// malformed one may be a password.

export const UNREACHABLE_SERVER_ADVICE =
  "Check that the server is up, the URL's address and credentials, and --ca for TLS";

/** The messages of Deno, Bun and Node for a certificate from an unknown CA. */
const UNKNOWN_CA =
  /UnknownIssuer|unable to (verify the first|get (local )?issuer) certificate|self.signed certificate/;

/** Returns the text after the scheme's colon, without a leading `//`. */
export function parsePath(url: string): string {
  return url.replace(/^[^:]*:(\/\/)?/, "");
}

/** Parses a server's URL, and checks that its credentials are complete and can be decoded. */
export function parseServerUrl(text: string): URL {
  const url = URL.canParse(text) && new URL(text);
  if (!url || isPasswordTruncated(url) || !isDecodable(`${url.username}:${url.password}`)) {
    throw new TypeError(
      "The store URL is malformed. Check its host and port, and percent-encode any of / ? # @ % " +
        "in its password",
    );
  }
  if (!url.hostname) throw new TypeError("The store URL names no host");
  return url;
}

/** If a password has an unencoded `/`, `?` or `#`, its first part is parsed as the host and port. */
function isPasswordTruncated(url: URL): boolean {
  const afterHost = [url.pathname || url.search, url.hash, ...url.searchParams.keys()];
  return afterHost.some((part) => part.includes("@"));
}

function isDecodable(text: string): boolean {
  try {
    decodeURIComponent(text);
    return true;
  } catch {
    return false;
  }
}

/** Returns the scheme, host and port of `url`, without its credentials. */
export function formatAddress(url: URL): string {
  return `${url.protocol}//${url.host}`;
}

/** An empty `pem` would disable TLS or trust the public CAs, and a file name would trust no CA. */
export function checkCaCertificate(name: string, pem: unknown): void {
  if (typeof pem !== "string") throw new TypeError(`${name} must be a string`);
  if (!pem.includes("-----BEGIN ")) {
    throw new RangeError(`${name} must be the text of a certificate in PEM`);
  }
}

/** Adds advice about the `ca` option, if `error` reports a certificate from an unknown CA. */
export function addCaAdvice(error: Error): Error {
  if (!UNKNOWN_CA.test(error.message)) return error;
  return new Error(
    `${error.message}. If a private CA signed the server's certificate, pass the CA certificate ` +
      `as "ca" (in the CLI, --ca FILE)`,
  );
}
