// Serializes the value that a framework's body parser has produced. The bytes are then fingerprinted
// like any other body, so that the record replays through every entry point.

import { type Bytes, encodePooled, encodeUtf8 } from "../../internal/bytes.ts";

const JSON_TYPE = /^[^;]*[/+]json\s*(?:;|$)/i;
const FORM_TYPE = /^application\/x-www-form-urlencoded\s*(?:;|$)/i;
const MULTIPART_TYPE = /^multipart\//i;
/** A valid JSON number that is parsed as `Infinity`. */
const OVERFLOW = "1e999";

/** `isPlainJson` and `JSON.stringify` recurse, so deeper values go to `serializeJson`, which does not. */
const MAX_RECURSION_DEPTH = 100;

/** Thrown for a value, such as a stream or a `Map`, whose serialization would lose information. */
class UnserializableError extends Error {}

/** Returns `undefined` if `parsed` does not represent the complete body. */
export function serializeParsedBody(
  parsed: unknown,
  contentType: string,
  declaredLength: number | undefined,
): Bytes | undefined {
  if (parsed instanceof Uint8Array) return parsed as Bytes;
  if (typeof parsed === "string") {
    const text = encodeUtf8(parsed);
    // A text parser returns the complete body. A JSON parser's string is shorter, by its quotes.
    if (!JSON_TYPE.test(contentType) || text.length === declaredLength) return text;
  }
  // A multipart parser stores the files separately from the fields.
  if (parsed === undefined || MULTIPART_TYPE.test(contentType)) return undefined;
  try {
    const isForm = FORM_TYPE.test(contentType) && isPlainObject(parsed);
    if (isForm) return encodeUtf8(serializeForm(parsed));
    return encodePooled(isPlainJson(parsed) ? JSON.stringify(parsed) : serializeJson(parsed));
  } catch (error) {
    if (error instanceof UnserializableError) return undefined;
    throw error;
  }
}

/** Whether `JSON.stringify`, which is many times faster than `serializeJson`, loses nothing of `value`. */
function isPlainJson(value: unknown, depth = 0): boolean {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return true;
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== "object" || "toJSON" in value || depth > MAX_RECURSION_DEPTH) return false;
  if (!Array.isArray(value) && !isPlainObject(value)) return false;
  for (const member of Array.isArray(value) ? value : Object.values(value)) {
    if (!isPlainJson(member, depth + 1)) return false;
  }
  return true;
}

/** `JSON.stringify` returns the same text for different values, such as `null` and `Infinity`. */
function serializeJson(root: unknown): string {
  let text = "";
  const ancestors = new Set<object>();
  const stack: ({ prefix: string; value: unknown } | { suffix: string; container: object })[] = [
    { prefix: "", value: root },
  ];
  for (let task = stack.pop(); task; task = stack.pop()) {
    if ("suffix" in task) {
      text += task.suffix;
      ancestors.delete(task.container);
      continue;
    }
    const { prefix, value } = task;
    text += prefix;
    if (isScalar(value)) {
      text += serializeScalar(value);
    } else if (Array.isArray(value) || isPlainObject(value)) {
      if (ancestors.has(value)) throw new UnserializableError();
      ancestors.add(value);
      text += Array.isArray(value) ? "[" : "{";
      stack.push({ suffix: Array.isArray(value) ? "]" : "}", container: value });
      for (const member of listMembers(value).reverse()) stack.push(member);
    } else {
      stack.push({ prefix: "", value: callToJson(value) });
    }
  }
  return text;
}

/** Each member of an array or an object, with the JSON text that precedes it. */
function listMembers(container: object): { prefix: string; value: unknown }[] {
  const isArray = Array.isArray(container);
  const entries = Object.entries(container).filter(([, value]) => isArray || value !== undefined);
  return entries.map(([name, value], index) => {
    const separator = index > 0 ? "," : "";
    return { prefix: isArray ? separator : `${separator}${JSON.stringify(name)}:`, value };
  });
}

function serializeScalar(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (value === Infinity) return OVERFLOW;
  if (value === -Infinity) return `-${OVERFLOW}`;
  return Object.is(value, -0) ? "-0" : String(value);
}

/** Several values of a field are serialized as `a=1&a=2`, and nested values as `a[b][0]=1`. */
function serializeForm(form: Record<string, unknown>): string {
  const fields = new URLSearchParams();
  function addField(name: string, value: unknown): void {
    if (isScalar(value)) {
      fields.append(name, String(value));
    } else if (Array.isArray(value) || isPlainObject(value)) {
      for (const [key, member] of Object.entries(value)) addField(`${name}[${key}]`, member);
    } else if (value !== undefined) {
      addField(name, callToJson(value));
    }
  }

  for (const [name, value] of Object.entries(form)) {
    const isRepeated = Array.isArray(value) && value.length > 1 && value.every(isScalar);
    for (const each of isRepeated ? value : [value]) addField(name, each);
  }
  return fields.toString();
}

/** A reviver or a validator may have created an object with `toJSON`, such as a `Date`. */
function callToJson(value: unknown): unknown {
  const { toJSON } = Object(value);
  if (typeof toJSON !== "function") throw new UnserializableError();
  return toJSON.call(value);
}

function isScalar(value: unknown): boolean {
  return value === null || ["string", "number", "boolean", "bigint"].includes(typeof value);
}

function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  // Parsers create objects with no prototype, or with one that has none itself.
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}
