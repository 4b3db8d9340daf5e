/** A request's path and query, equal to `pathname` and `search` of its URL. */
export interface Target {
  readonly path: string;
  readonly query: string;
}

const ORIGIN = String.raw`https?://[\w.:[\]-]+`;
const PATH = String.raw`/[\w.~!$&'()*+,;=:@%/-]*`;
const QUERY = String.raw`\?[\w.~!$&()*+,;=:@%/?[\]-]+`;
/** A URL of characters that no URL parser changes. */
const PLAIN_URL = new RegExp(`^(?:${ORIGIN})?(${PATH})(${QUERY})?$`);
/** The start of a segment that may be `.` or `..`, which a parser resolves. */
const DOT_SEGMENT = /\/(?:\.|%2e)/i;

/** `url` is absolute, or a path and a query. Only an unusual one needs the slower `URL` parser. */
export function parseTarget(url: string): Target {
  const match = PLAIN_URL.exec(url);
  if (match && !DOT_SEGMENT.test(match[1]!)) return { path: match[1]!, query: match[2] ?? "" };
  // A path that starts with two slashes must not be parsed as a host.
  const { pathname, search } = new URL(url.startsWith("/") ? `http://host${url}` : url);
  return { path: pathname, query: search };
}
