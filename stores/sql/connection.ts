// One connection to a SQL server, whatever its driver, with a timeout on every operation.

import { systemClock } from "../../internal/clock.ts";

/** Runs one statement, whose parameters are all text, and resolves with its rows. */
export type Query = (text: string, params: string[]) => Promise<Iterable<object>>;

/**
 * Opens a connection that does not keep the process alive. Aborting `signal` closes the connection,
 * even while it is being opened.
 */
export type Connect = (signal: AbortSignal) => Promise<Query>;

/** The timeout for opening a connection, and for a statement without large values. */
export const TIMEOUT_MS = 5000;

export class TimeoutError extends Error {}

/** Calls `reject`, which must reject `pending`, if that has not settled after `timeoutMs`. */
export async function withTimeout<T>(
  pending: Promise<T>,
  operation: string,
  timeoutMs: number,
  reject: (error: TimeoutError) => void,
): Promise<T> {
  const timer = systemClock.after(timeoutMs, () => {
    reject(new TimeoutError(`${operation} timed out after ${timeoutMs} ms`));
  });
  try {
    return await pending;
  } finally {
    timer.cancel();
  }
}

/** Runs one operation at a time. The timer of a pending operation keeps the process alive. */
export class Connection {
  /** When it was last returned to its pool. */
  releasedAt = 0;
  readonly #controller = new AbortController();
  #query: Query | undefined;
  #rejectPending: ((error: unknown) => void) | undefined;

  async open(connect: Connect): Promise<void> {
    const opening = connect(this.#controller.signal);
    this.#query = await this.#run(opening, "Connecting to the server", TIMEOUT_MS);
  }

  query(text: string, params: string[], timeoutMs: number): Promise<Iterable<object>> {
    return this.#run(this.#query!(text, params), "The query", timeoutMs);
  }

  /** Closes the connection, and rejects the pending operation, if any, with `reason`. */
  close(reason?: unknown): void {
    this.#rejectPending?.(reason);
    this.#controller.abort();
  }

  #run<T>(pending: Promise<T>, operation: string, timeoutMs: number): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    this.#rejectPending = reject;
    pending.then(resolve, reject);
    return withTimeout(promise, operation, timeoutMs, reject);
  }
}
