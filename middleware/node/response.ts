// Converts between a node:http response (its head, and its methods' arguments) and plain data.

import { Buffer } from "node:buffer";
import type { ServerResponse } from "node:http";
import type { Head } from "../../formats/result.ts";
import type { Header } from "../../http/headers.ts";
import type { Bytes } from "../../internal/bytes.ts";

export type HeaderValue = string | number | readonly string[];

/** Headers by lowercase name, as `getHeaders` returns them. */
export type HeaderTable = Record<string, HeaderValue | undefined>;

/** A node:http response, or an adapter for a framework's reply. */
export interface HeaderStore {
  getHeaders(): HeaderTable;
  setHeader(name: string, value: HeaderValue): unknown;
  removeHeader(name: string): unknown;
}

export function toHeaderList(table: HeaderTable): Header[] {
  const list: Header[] = [];
  // `Object.entries` is several times slower on a table without a prototype.
  for (const name of Object.keys(table)) {
    const value = table[name];
    if (value === undefined) continue;
    if (!Array.isArray(value)) list.push([name, String(value)]);
    else if (name !== "set-cookie") list.push([name, value.join(", ")]);
    else for (const cookie of value) list.push([name, cookie]);
  }
  return list;
}

function toHeaderTable(list: readonly Header[]): HeaderTable {
  const table: Record<string, string | string[]> = Object.create(null);
  for (const [name, value] of list) {
    const previous = table[name];
    if (previous === undefined) table[name] = value;
    else if (name === "set-cookie") table[name] = [previous, value].flat();
    else table[name] = `${previous}, ${value}`;
  }
  return table;
}

/** Sets and removes headers until `store` has exactly `headers`. */
export function replaceHeaders(store: HeaderStore, headers: HeaderTable): void {
  const current = store.getHeaders();
  for (const name of Object.keys(current)) {
    if (current[name] !== headers[name]) store.removeHeader(name);
  }
  for (const name of Object.keys(headers)) {
    const value = headers[name];
    if (value !== undefined && value !== current[name]) store.setHeader(name, value);
  }
}

export function getHead(
  response: ServerResponse,
  headers: HeaderTable = response.getHeaders(),
): Head {
  const statusText = hasStatusText(response) ? response.statusMessage ?? "" : "";
  return { status: Number(response.statusCode), statusText, headers: toHeaderList(headers) };
}

/** An empty `statusText` selects the default text. `headers` replaces all headers of `store`. */
export function setHead(
  response: ServerResponse,
  head: Head,
  store: HeaderStore = response,
  headers: HeaderTable = toHeaderTable(head.headers),
): void {
  response.statusCode = head.status;
  if (hasStatusText(response)) response.statusMessage = head.statusText;
  replaceHeaders(store, headers);
}

/** HTTP/2 has no status text, and Node prints a warning if `statusMessage` is used. */
function hasStatusText(response: ServerResponse): boolean {
  return response.req?.httpVersionMajor !== 2;
}

/** Applies the arguments of `writeHead` to `response`, without writing the head. */
export function applyHeadArguments(response: ServerResponse, args: unknown[]): ServerResponse {
  const [status, second, third] = args;
  response.statusCode = status as number;
  if (typeof second === "string") response.statusMessage = second;

  const headers = typeof second === "string" ? third : third ?? second;
  if (!Array.isArray(headers)) {
    for (const [name, value] of Object.entries(headers ?? {})) response.setHeader(name, value);
    return response;
  }
  // An array contains pairs, or alternating names and values. A name may be repeated.
  const flat = Array.isArray(headers[0]) ? headers.flat() : headers;
  for (let index = 0; index < flat.length; index += 2) response.removeHeader(flat[index]);
  for (let index = 0; index < flat.length; index += 2) {
    response.appendHeader(flat[index], flat[index + 1]);
  }
  return response;
}

export function isCallback(value: unknown): value is () => void {
  return typeof value === "function";
}

/** Returns the chunk in the arguments of `write`. */
export function getChunk([chunk, encoding]: unknown[]): Bytes {
  if (chunk instanceof Uint8Array) return chunk as Bytes;
  if (typeof chunk !== "string") throw new TypeError("A response's chunk must be text or bytes");
  return Buffer.from(chunk, typeof encoding === "string" ? encoding as "utf8" : "utf8");
}

/** Returns the optional chunk in the arguments of `end`. A string without an encoding stays one. */
export function getFinalChunk(args: unknown[]): string | Bytes {
  const [chunk, encoding] = args;
  if (!chunk || isCallback(chunk)) return "";
  return typeof chunk === "string" && typeof encoding !== "string" ? chunk : getChunk(args);
}
