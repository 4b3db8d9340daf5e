// Sends the requests of `check` to the endpoint that the command line describes.

import { Buffer } from "node:buffer";
import { type Bytes, encodeUtf8 } from "../../internal/bytes.ts";
import { rootCause } from "../../stores/errors.ts";
import { type Flags, parseHeaders, parseInteger, readTextOrFile } from "../flags.ts";

export interface ResponseSummary extends Pick<Response, "status" | "ok"> {
  /** The status, `Location` and body. Other headers may differ between a response and its replay. */
  content: string;
  /** Whether the response has `Idempotent-Replayed: true`. */
  isReplay: boolean;
}

export interface Endpoint {
  /** The method and URL, without the query, which may contain a token. */
  label: string;
  /** A second payload, if one was given or can be derived from `--body`. */
  changedBody?: Bytes;
  /** Rejects unless a complete response arrives. */
  send(key: string | undefined, body?: Bytes): Promise<ResponseSummary>;
}

const MAX_COMPARED_BYTES = 1024 * 1024;

export function parseEndpoint(flags: Flags, address = ""): Endpoint {
  const url = URL.canParse(address) && new URL(address);
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new TypeError("Pass the http:// or https:// URL of your own endpoint");
  }
  if (url.username || url.password) throw new TypeError("Pass credentials with --header");
  const method = (flags.method ?? "POST").toUpperCase();
  if (!/^[A-Z]+$/.test(method) || method === "GET" || method === "HEAD") {
    throw new TypeError("--method must be one that has a body, such as POST or PATCH");
  }
  const keyHeader = flags["key-header"] ?? "Idempotency-Key";
  if (!/^[\w-]+$/.test(keyHeader)) throw new TypeError("--key-header must be a header name");
  const baseHeaders = parseHeaders(flags.header);
  if (!baseHeaders.has("content-type")) baseHeaders.set("content-type", "application/json");
  if (baseHeaders.has(keyHeader)) throw new TypeError(`Omit ${keyHeader}: check generates keys`);
  const timeoutSeconds = parseInteger("timeout", flags.timeout ?? "30", 1, 3600);
  const defaultBody = readTextOrFile("body", flags.body ?? "{}");
  const changedBody = flags["changed-body"] === undefined
    ? addField(defaultBody, baseHeaders.get("content-type")!)
    : readTextOrFile("changed-body", flags["changed-body"]);
  if (changedBody && Buffer.compare(changedBody, defaultBody) === 0) {
    throw new TypeError("--changed-body must differ from --body");
  }

  return {
    label: `${method} ${url.origin}${url.pathname}`,
    changedBody,
    async send(key, body = defaultBody) {
      const headers = new Headers(baseHeaders);
      if (key) headers.set(keyHeader, key);
      const signal = AbortSignal.timeout(timeoutSeconds * 1000);
      try {
        // Following a redirect would send the request and its credentials to another URL.
        const response = await fetch(url, { method, headers, body, signal, redirect: "manual" });
        return await summarizeResponse(response, key);
      } catch (error) {
        const cause = signal.aborted
          ? `timed out after ${timeoutSeconds} s`
          : (rootCause(error) as Error).message.replaceAll(url.search, "");
        throw new Error(`No response from ${url.origin}${url.pathname}: ${cause}`);
      }
    },
  };
}

/** Adds a field, because changing one could charge another amount or another customer. */
function addField(body: Bytes, contentType: string): Bytes | undefined {
  const text = new TextDecoder().decode(body);
  if (/x-www-form-urlencoded/i.test(contentType)) return encodeUtf8(`${text}&oncekey_check=1`);
  if (!/json/i.test(contentType) || !/^\s*\{/.test(text)) return undefined;
  const comma = /^\s*\{\s*\}/.test(text) ? "" : ",";
  return encodeUtf8(text.replace("{", `{"oncekey_check":1${comma}`));
}

async function summarizeResponse(response: Response, key = ""): Promise<ResponseSummary> {
  const { status, ok, headers, body } = response;
  let content = JSON.stringify([status, headers.get("location")]);
  for await (const chunk of body ?? []) {
    content += Buffer.from(chunk).toString("latin1");
    if (content.length > MAX_COMPARED_BYTES) break;
  }
  // An echoed key would look like a unique id, although it is the same in every run under that key.
  content = content.slice(0, MAX_COMPARED_BYTES).replaceAll(key, "");
  return { status, ok, content, isReplay: headers.get("idempotent-replayed") === "true" };
}
