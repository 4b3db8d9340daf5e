// Validation of options and arguments. Each check throws an error that names the option.

export function checkInteger(name: string, value: unknown, min: number, max = 2 ** 42): number {
  if (typeof value !== "number") throw new TypeError(`"${name}" must be a number`);
  if (!Number.isInteger(value) || value < min || value > max) {
    throw new RangeError(`"${name}" must be a whole number from ${min} to ${max}, not ${value}`);
  }
  return value;
}

export function checkType<T>(name: string, value: T, type: "function" | "boolean" | "string"): T {
  // deno-lint-ignore valid-typeof
  if (typeof value !== type) throw new TypeError(`"${name}" must be a ${type}`);
  return value;
}

export function checkChoice<T>(name: string, value: T, choices: readonly T[]): T {
  if (!choices.includes(value)) {
    throw new RangeError(`"${name}" must be "${choices.join('" or "')}"`);
  }
  return value;
}

/** Validates an identifier that is interpolated into SQL. */
export function checkName(option: string, name: string, maxLength: number): void {
  if (/^[\w-]+$/.test(checkType(option, name, "string")) && name.length <= maxLength) return;
  throw new RangeError(`"${option}" must be 1 to ${maxLength} letters, digits, "_" or "-"`);
}

/** Rejects unknown options. `others` is the rest object after the known ones are destructured. */
export function checkNoOthers(others: object): void {
  const [name] = Object.keys(others);
  if (name !== undefined) throw new TypeError(`"${name}" is not an option`);
}

/** Returns `thrown` if it is an `Error`, and otherwise an `Error` with `thrown` as its cause. */
export function toError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error("Not an Error", { cause: thrown });
}

/** Whether `await` would wait for `value`. */
export function isPromiseLike<T>(value: T | PromiseLike<T>): value is PromiseLike<T> {
  return typeof value === "object" && typeof (value as PromiseLike<T> | null)?.then === "function";
}
