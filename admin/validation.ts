import type { Labels } from "../formats/labels.ts";
import type { Store } from "../stores/types.ts";

export function checkMethod(store: Store, method: "list" | "amend", caller: string): void {
  if (typeof store?.[method] === "function") return;
  throw new TypeError(`${caller}() requires a store with the method "${method}"`);
}

/** The message omits the value, which may be an idempotency key that was passed by mistake. */
export function checkId(id: unknown): string {
  if (typeof id === "string" && /^[\da-f]{64}$/.test(id)) return id;
  throw new TypeError('"id" must be 64 hex digits in lowercase, as from idOf() or an event');
}

/** Rejects an `undefined` value, because a filter that ignored it would match every customer. */
export function checkLabelFilter(labels: unknown): Labels {
  const prototype = typeof labels === "object" && labels ? Object.getPrototypeOf(labels) : false;
  const isPlain = prototype === Object.prototype || prototype === null;
  if (!isPlain || !Object.values(labels!).every((value) => typeof value === "string")) {
    throw new TypeError('"labels" must be a plain object of strings');
  }
  return { ...labels as Labels };
}
