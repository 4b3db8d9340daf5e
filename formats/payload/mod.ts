// The payload is the input to a request's fingerprint hash. It is a stored format:
//
//   JSON of [query, media type, body encoding] + "\n" + the body in that encoding

import type { Bytes } from "../../internal/bytes.ts";
import type { Payload } from "../../internal/sha256.ts";
import { FormCanonicalizer } from "./canonical_form.ts";
import { JsonCanonicalizer } from "./canonical_json.ts";
import { formatMediaType, isSupportedForm, type MediaType, parseMediaType } from "./media_type.ts";
import { splitMultipart } from "./multipart.ts";
import { canonicalizeShortJson } from "./short_json.ts";
import { encodeIntoSlab } from "./slab.ts";
import { type Work, WorkBudget } from "./work_budget.ts";

/** A string is the query as it was sent. An array holds its canonical form. */
type Query = string | [string];
/** An array holds the lengths of a multipart body's segments. */
type BodyEncoding = "json" | "fields" | "bytes" | number[];

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/**
 * `search` has the format of `URL.search`. The result is a promise only for a large request, and
 * `body` must not be modified until it resolves.
 */
export function encodePayload(
  search: string,
  contentType: string | null,
  body: Bytes,
): Payload | Promise<Payload> {
  const { type, jsonPrefix } = describeType(contentType);
  const json = jsonPrefix && search === "" && canonicalizeShortJson(body);
  if (json) return [jsonPrefix, json];

  const budget = new WorkBudget();
  const encode = search !== "" || isSupportedForm(type) ? encodeWithForms : encodeWithoutForms;
  return budget.run(encode(search, type, body, budget));
}

interface TypeDescription {
  readonly header: string | null;
  readonly type: MediaType;
  /** For a JSON type, the first line of a payload without a query. */
  readonly jsonPrefix: string | undefined;
}

/** Most requests to a server have the same Content-Type. */
let latestType: TypeDescription | undefined;

function describeType(header: string | null): TypeDescription {
  if (latestType?.header === header) return latestType;
  const type = parseMediaType(header);
  const jsonPrefix = isJsonType(type) ? encodeJsonPrefix("", type) : undefined;
  latestType = { header, type, jsonPrefix };
  return latestType;
}

function isJsonType({ essence }: MediaType): boolean {
  return essence.endsWith("/json") || essence.endsWith("+json");
}

function* encodeWithForms(
  search: string,
  type: MediaType,
  body: Bytes,
  budget: WorkBudget,
): Work<Payload> {
  const query = search === "" ? "" : yield* canonicalizeQuery(search, budget);
  const fields = isSupportedForm(type) &&
    (yield* new FormCanonicalizer(body, budget).canonicalize());
  if (fields) return [encodePrefix(query, formatMediaType(type), "fields"), fields];
  return yield* encodeWithoutForms(query, type, body, budget);
}

/** The part of the format that all versions share. It treats a URL-encoded form as bytes. */
export function* encodeWithoutForms(
  query: Query,
  type: MediaType,
  body: Bytes,
  budget: WorkBudget,
): Work<Payload> {
  if (isJsonType(type)) {
    const json = yield* new JsonCanonicalizer(body, budget).canonicalize();
    if (json) return [encodeJsonPrefix(query, type), json];
  } else if (type.essence.startsWith("multipart/")) {
    const segments = yield* splitMultipart(body, type, budget);
    if (segments) {
      const lengths = segments.map((segment) => segment.length);
      return [encodePrefix(query, formatMediaType(type, "boundary"), lengths), ...segments];
    }
  }
  return [encodePrefix(query, formatMediaType(type), "bytes"), body];
}

function* canonicalizeQuery(search: string, budget: WorkBudget): Work<Query> {
  const form = encodeIntoSlab(search.slice("?".length));
  const fields = yield* new FormCanonicalizer(form, budget).canonicalize();
  if (!fields) return search;
  return fields.length === 0 ? "" : [decoder.decode(fields)];
}

/** JSON is always UTF-8, so `charset` is ignored. */
function encodeJsonPrefix(query: Query, type: MediaType): string {
  return encodePrefix(query, formatMediaType(type, "charset"), "json");
}

function encodePrefix(query: Query, type: string, encoding: BodyEncoding): string {
  return `${JSON.stringify([query, type, encoding])}\n`;
}
