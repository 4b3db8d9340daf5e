// Serializes what a step has thrown. The stored format is a `StoredFailure`, as value.ts serializes it.

import { decodeValue, encodeValue } from "./value.ts";

/** A class whose prototype a decoded error may get. Its constructor is not called. */
type ErrorClass = { readonly name: string; readonly prototype: object };

type Members = [key: string, value: unknown][];

type StoredFailure =
  /** `classNames` is the error's prototype chain, starting with its own class. */
  | { type: "error"; classNames: string[]; name: string; message: string; members: Members }
  | { type: "object"; members: Members }
  | { type: "primitive"; value: unknown };

const BUILT_IN_CLASSES: readonly ErrorClass[] = [
  AggregateError,
  DOMException,
  EvalError,
  RangeError,
  ReferenceError,
  SyntaxError,
  TypeError,
  URIError,
];

export function encodeFailure(thrown: unknown): string {
  return encodeValue(toStoredFailure(thrown));
}

/** An error gets the most specific of its classes that is built in or among `errorClasses`. */
export function decodeFailure(text: string, errorClasses: readonly ErrorClass[]): unknown {
  const stored = decodeValue(text) as StoredFailure;
  if (stored.type === "primitive") return stored.value;
  if (stored.type === "object") return Object.fromEntries(stored.members);

  const { classNames, name, message, members } = stored;
  const knownClasses = [...errorClasses, ...BUILT_IN_CLASSES];
  const [errorClass = Error] = classNames.flatMap((className) =>
    knownClasses.filter((knownClass) => knownClass.name === className)
  );
  // The accessors of a `DOMException` throw on an object that its constructor has not initialized.
  const error = classNames.includes("DOMException")
    ? new DOMException(message, name)
    : new Error(message);
  Object.setPrototypeOf(error, errorClass.prototype);
  // An assignment would call a setter of the class, or fail on its getter.
  const defineMember = (key: string, value: unknown, enumerable: boolean): unknown =>
    Object.defineProperty(error, key, { value, enumerable, writable: true, configurable: true });
  defineMember("name", name, false);
  if (error instanceof AggregateError) defineMember("errors", [], false);
  for (const [key, value] of members) defineMember(key, value, true);
  return error;
}

function toStoredFailure(thrown: unknown): StoredFailure {
  if (typeof thrown === "symbol") return { type: "primitive", value: String(thrown) };
  if (isPrimitive(thrown)) return { type: "primitive", value: thrown };
  const members = Object.entries(Object.getOwnPropertyDescriptors(thrown))
    .filter(([, member]) => member.enumerable && "value" in member && isPrimitive(member.value))
    .map(([key, { value }]): Members[number] => [key, value]);
  if (!(thrown instanceof Error)) return { type: "object", members };
  const classNames = listClassNames(thrown);
  const { name, message } = thrown;
  return { type: "error", classNames, name: String(name), message: String(message), members };
}

function listClassNames(error: Error): string[] {
  const classNames: string[] = [];
  let prototype = Object.getPrototypeOf(error);
  while (prototype instanceof Error) {
    classNames.push(String(prototype.constructor?.name));
    prototype = Object.getPrototypeOf(prototype);
  }
  return classNames;
}

/** Symbols are excluded, as they cannot be stored. */
function isPrimitive(value: unknown): boolean {
  return value === null || !["object", "function", "symbol"].includes(typeof value);
}
