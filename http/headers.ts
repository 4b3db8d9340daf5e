// Header lists, and the rules for which headers are recorded and replayed.
//
// "Outer" headers are those that earlier middleware sets for each request, such as a request id or a
// CORS origin. A record holds only the handler's changes to them, and a replay applies those changes
// to the retry's own outer headers. Two stored pseudo-headers, which are never sent, list header names
// separated by spaces:
//
//   oncekey-appended   the recorded value is appended to the outer value
//   oncekey-removed    the outer header is not sent

import type { Head } from "../formats/result.ts";

/** A lowercase name and its value. Only `set-cookie` occurs more than once in a list. */
export type Header = [name: string, value: string];

/** A client needs these to decode the body, so they are recorded even if they are outer headers. */
export const BODY_HEADERS = ["content-type", "content-encoding"];

export const NO_HEADERS: readonly Header[] = [];

const APPENDED = "oncekey-appended";
const REMOVED = "oncekey-removed";

/** Credentials, which only the first client may see, and per-connection or per-message headers. */
const UNRECORDED_HEADERS = new Set([
  "set-cookie",
  "set-cookie2",
  "authorization",
  "authentication-info",
  "www-authenticate",
  "proxy-authenticate",
  "proxy-authentication-info",
  "proxy-authorization",
  "connection",
  "keep-alive",
  "proxy-connection",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
  "content-length",
  "date",
  "idempotent-replayed",
  APPENDED,
  REMOVED,
]);

export function findHeader(headers: readonly Header[], name: string): string | undefined {
  for (const header of headers) {
    if (header[0] === name) return header[1];
  }
}

export function hasHeader(headers: readonly Header[], name: string): boolean {
  return findHeader(headers, name) !== undefined;
}

export function listHeaders(headers: Headers): Header[] {
  const list: Header[] = [];
  headers.forEach((value, name) => list.push([name, value]));
  return list;
}

export function readHead({ status, statusText, headers }: Response): Head {
  return { status, statusText, headers: listHeaders(headers) };
}

/** Returns the recordable headers that the handler added to `outer`, and `oncekey-appended`. */
export function listRecordedHeaders(sent: readonly Header[], outer: readonly Header[]): Header[] {
  const hopByHopNames = findHeader(sent, "connection")?.toLowerCase().split(/[ \t,]+/);
  const recorded: Header[] = [];
  const appendedNames: string[] = [];
  for (const header of sent) {
    const name = header[0];
    const value = header[1];
    if (UNRECORDED_HEADERS.has(name) || hopByHopNames?.includes(name)) continue;
    const outerValue = BODY_HEADERS.includes(name) ? undefined : findHeader(outer, name);
    if (outerValue !== undefined && value.startsWith(`${outerValue}, `)) {
      recorded.push([name, value.slice(`${outerValue}, `.length)]);
      appendedNames.push(name);
    } else if (value !== outerValue) {
      recorded.push(header);
    }
  }
  if (appendedNames.length > 0) recorded.push([APPENDED, appendedNames.join(" ")]);
  return recorded;
}

/** Returns `oncekey-removed` if `sent` lacks any of the `outer` headers. */
export function listRemovedHeaders(sent: readonly Header[], outer: readonly Header[]): Header[] {
  const removedNames = outer.map(([name]) => name).filter((name) => !hasHeader(sent, name));
  return removedNames.length > 0 ? [[REMOVED, removedNames.join(" ")]] : [];
}

/** Merges the two lists. A header in `own` overrides the outer one, unless it is marked appended. */
export function addOuterHeaders(own: readonly Header[], outer: readonly Header[]): Header[] {
  const sent = own.filter((header) => header[0] !== APPENDED && header[0] !== REMOVED);
  if (outer.length === 0) return sent;
  const appendedNames = findHeader(own, APPENDED)?.split(" ");
  const removedNames = findHeader(own, REMOVED)?.split(" ");
  const kept = outer.filter(([name, value]) => {
    if (removedNames?.includes(name)) return false;
    if (appendedNames?.includes(name)) return true;
    if (name === "set-cookie") return !own.some((header) => header[1] === value);
    return !hasHeader(own, name);
  });
  return kept.concat(sent);
}

/** Returns the head of a replay, given the `outer` headers of the retry. */
export function toReplayedHead(recorded: Head, outer: readonly Header[]): Head {
  const headers = addOuterHeaders(recorded.headers, outer);
  headers.push(["idempotent-replayed", "true"]);
  return { status: recorded.status, statusText: recorded.statusText, headers };
}
