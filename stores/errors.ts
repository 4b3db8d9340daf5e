/** Why a store call failed. */
export type StoreErrorCode =
  /** Down, unreachable, too slow or overloaded. */
  | "unavailable"
  /** An application's open transaction holds the record. */
  | "locked"
  /** The store has no capacity for this write. */
  | "full"
  /** A record cannot be read. It is left unchanged. */
  | "corrupt"
  /** The server is configured in a way that breaks the guarantees. */
  | "misconfigured"
  /** The store was closed. */
  | "closed";

/** A store call failed. The message never contains a password, key, scope or body. */
export class StoreError extends Error {
  /** Always `"StoreError"`. */
  override readonly name: string = "StoreError";
  /** The kind of failure. */
  readonly code: StoreErrorCode;

  /** Creates an error of the given kind. */
  constructor(code: StoreErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}

/** The driver's own error, unwrapped from the errors of an ORM or a connection attempt. */
export function rootCause(error: unknown): unknown {
  const inner = error instanceof AggregateError ? error.errors[0] : (error as Error)?.cause;
  return inner instanceof Error && inner !== error ? rootCause(inner) : error;
}

/**
 * Keeps only the message and the stack. Drivers attach the command's arguments, and so responses, to
 * their errors.
 */
export function toStoreError(error: unknown): StoreError {
  if (error instanceof StoreError) return error;
  const cause = rootCause(error);
  if (!(cause instanceof Error)) return new StoreError("unavailable", String(cause));
  return Object.assign(new StoreError("unavailable", cause.message), { stack: cause.stack });
}

/** The error for a call that comes after `close`. */
export function createClosedError(): StoreError {
  return new StoreError("closed", "The store is closed");
}

/** The error for a record that cannot be read. */
export function createCorruptError(id: string): StoreError {
  return new StoreError("corrupt", `Record ${id} is corrupt, or was written by a later release`);
}

export function isCorrupt(error: unknown): error is StoreError {
  return error instanceof StoreError && error.code === "corrupt";
}

/** The error for a write to a record that an open transaction has locked. */
export function createLockedError(id: string): StoreError {
  return new StoreError("locked", `Record ${id} is locked by an open transaction`);
}
