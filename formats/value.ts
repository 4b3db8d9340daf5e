// Serializes a JavaScript value. The stored format is devalue's text, escaped to ASCII, with the custom
// type "Buffer". The module has a dependency, so only `once` imports it statically; steps import it on
// first use. stored_value.ts has the type of a decoded value.

import { Buffer } from "node:buffer";
import { DevalueError, parse, stringify, type StringifyOperations } from "devalue";
import { escapeToAscii } from "../internal/bytes.ts";

/** The built-in classes that devalue restores although they, or a subclass, may have `toJSON`. */
const BUILT_IN_TAG = /^(Array|Map|Set|Date|RegExp|URL|URLSearchParams|Temporal\.\w+)$/;

const REDUCERS = { Buffer: (value: unknown) => Buffer.isBuffer(value) && copyBytes(value) };
const REVIVERS = { Buffer: (bytes: ArrayBuffer) => Buffer.from(bytes) };

/** Throws a `TypeError` that names the member, if `value` has one that is not data. */
export function encodeValue(value: unknown): string {
  // One result for each object preserves shared references and cycles.
  const jsonByObject = new Map<object, unknown>();
  function applyToJson(member: unknown): unknown {
    if (!hasCustomToJson(member)) return member;
    if (!jsonByObject.has(member)) jsonByObject.set(member, member.toJSON());
    return jsonByObject.get(member);
  }

  const operations: Partial<StringifyOperations> = {
    get: (object, key) => applyToJson(object[key]),
    valuesOf: (set) => Array.from(set, applyToJson),
    entriesOf: (map: Map<unknown, unknown>) =>
      Array.from(map, ([key, member]) => [applyToJson(key), applyToJson(member)]),
    shapeOf: getShape,
    viewInfo: getViewInfo,
  };
  try {
    return escapeToAscii(stringify(applyToJson(value), REDUCERS, { operations }));
  } catch (error) {
    const member = error instanceof DevalueError ? error.path : "";
    // A step stores this message in its journal, so tests/golden/v2.json pins its wording.
    throw new TypeError(`value${member} cannot be kept: ${(error as Error).message}`);
  }
}

export function decodeValue(text: string): unknown {
  return parse(text, REVIVERS);
}

function hasCustomToJson(value: unknown): value is { toJSON(): unknown } {
  if (typeof value !== "object" || value === null) return false;
  if (typeof Reflect.get(value, "toJSON") !== "function") return false;
  return !ArrayBuffer.isView(value) && !BUILT_IN_TAG.test(getTag(value));
}

/** The members to store of an object that is not of a built-in class. */
function getShape(object: Record<string, unknown>): ReturnType<StringifyOperations["shapeOf"]> {
  const prototype = Object.getPrototypeOf(object);
  const ownKeys = Object.keys(object);
  if (prototype === null) return { kind: "null-proto", keys: ownKeys };
  // The own members of a Node stream are its internal state, not its content.
  if (Symbol.asyncIterator in object) return { kind: "not-plain" };
  // This also recognizes the `Object.prototype` of another realm.
  if (Object.getPrototypeOf(prototype) === null) return { kind: "plain", keys: ownKeys };

  const keys = ownKeys.filter((key) => typeof object[key] !== "function");
  if (object instanceof Error) {
    return { kind: "plain", keys: [...new Set(["name", "message", ...keys])] };
  }
  return keys.length === 0 && hasHiddenState(object)
    ? { kind: "not-plain" }
    : { kind: "plain", keys };
}

/** Distinguishes a `Response` or a class with private fields from an instance that is merely empty. */
function hasHiddenState(instance: object): boolean {
  if (getTag(instance) !== "Object") return true;
  const descriptors = Object.getOwnPropertyDescriptors(Object.getPrototypeOf(instance));
  return Object.values(descriptors).some(({ get }) => get !== undefined);
}

function getTag(value: object): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/** A view's own bytes. The rest of its buffer may be large, or hold another message's data. */
function copyBytes({ buffer, byteOffset, byteLength }: ArrayBufferView): ArrayBufferLike {
  return buffer.slice(byteOffset, byteOffset + byteLength);
}

function getViewInfo(
  view: ArrayBufferView & { length?: number },
): ReturnType<StringifyOperations["viewInfo"]> {
  const { byteLength, length } = view;
  return {
    buffer: copyBytes(view),
    byteOffset: 0,
    byteLength,
    length,
    bufferByteLength: byteLength,
  };
}
