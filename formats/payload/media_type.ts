// Parses a Content-Type header. The result of `formatMediaType` is a stored format.

export interface MediaType {
  /** The type and subtype, in lower case. */
  essence: string;
  /** A `charset` of UTF-8 is omitted, because that is the default. */
  parameters: [name: string, value: string][];
}

/** Consecutive parameters of the form `; name=token` or `; name="quoted"`. */
const PARAMETERS = /;[ \t]*([^\s;="]+)=(?:"((?:[^"\\]|\\.)*)"|([^\s;"]*))[ \t]*/gy;
const QUOTED_PAIR = /\\(.)/g;
const UTF_8 = /^utf-?8$/i;
/** The name of a pseudo-parameter that holds the header's unparsable remainder. */
const UNPARSED = ";";
/** In these, as in UTF-8, a byte has the same meaning whether or not it is percent-encoded. */
const SINGLE_BYTE_CHARSETS = ["us-ascii", "iso-8859-1", "windows-1252"];

export function parseMediaType(header: string | null): MediaType {
  if (!header?.includes(";")) return { essence: header?.toLowerCase() ?? "", parameters: [] };

  const parameters: MediaType["parameters"] = [];
  const start = header.indexOf(";");
  let end = start;
  for (const [match, rawName, quoted, token] of header.slice(start).matchAll(PARAMETERS)) {
    end += match.length;
    const name = rawName!.toLowerCase();
    const value = token ?? quoted!.replace(QUOTED_PAIR, "$1");
    if (name !== "charset") parameters.push([name, value]);
    else if (!UTF_8.test(value)) parameters.push([name, value.toLowerCase()]);
  }
  const remainder = header.slice(end);
  if (remainder !== "" && remainder !== ";") parameters.push([UNPARSED, remainder]);
  return { essence: header.slice(0, start).trimEnd().toLowerCase(), parameters };
}

/** Whether `type` is a URL-encoded form in a supported charset. An unparsed remainder could name any. */
export function isSupportedForm({ essence, parameters }: MediaType): boolean {
  if (essence !== "application/x-www-form-urlencoded") return false;
  return parameters.every(([name, value]) =>
    name === "charset" ? SINGLE_BYTE_CHARSETS.includes(value) : name !== UNPARSED
  );
}

/** The essence, followed by the sorted parameters as JSON, except those named `ignoredName`. */
export function formatMediaType({ essence, parameters }: MediaType, ignoredName?: string): string {
  if (parameters.length === 0) return essence;
  const included = parameters.filter(([name]) => name !== ignoredName);
  return essence + included.map((parameter) => JSON.stringify(parameter)).sort().join("");
}
