// Tracks a running handler separately from its response, which a timeout may send in its place.

import { AsyncLocalStorage } from "node:async_hooks";
import { UnobservedOutcomeError } from "../../http/exchange.ts";
import { settlesWithin } from "../../internal/clock.ts";
import { isInDataEvent } from "../runtime/node_stack.ts";

/**
 * A connection pool's callback can also run outside the handler's async context, so only these
 * statuses are attributed to a timeout when they are set outside it.
 */
const TIMEOUT_STATUSES = [408, 503, 504];

/**
 * Identifies the async context of one `run`. It does not reference the request, which a pooled
 * connection would keep alive. Its members are set only for NestJS (see runtime/nestjs.ts).
 */
export interface HandlerCall {
  /** Set while the handler's promise is pending. It resolves when that promise settles. */
  pending?: Promise<void>;
  /** The reason with which the handler's promise was rejected. */
  error?: unknown;
}

export const currentCall = new AsyncLocalStorage<HandlerCall>();

/** `T` is the handler's response. */
export class HandlerMonitor<T> {
  /** Resolves with the handler's response, or rejects if that cannot be observed. */
  readonly outcome = Promise.withResolvers<T>();
  /** The error that the handler threw before a response began. */
  error: Error | undefined;
  /** Set once the next response is known to be the handler's, in any async context. */
  isResponding = false;
  /** Whether a promise or an observable will report the handler's end. */
  isEndObservable = false;
  readonly #leaseMs: number;
  #call: HandlerCall = {};

  constructor(leaseMs: number) {
    this.#leaseMs = leaseMs;
  }

  /** Whether the caller is outside the async context of the latest `run`, as a timer's callback is. */
  get isForeignContext(): boolean {
    return !this.isResponding && currentCall.getStore() !== this.#call;
  }

  /** Calls the handler, or a middleware that precedes it, in a new async context. */
  run<Result>(handler: () => Result, call: HandlerCall = {}): Result {
    this.#call = call;
    return currentCall.run(call, handler);
  }

  /**
   * Whether the caller, which responds with `status`, may be a timeout. A connection pool calls the
   * handler's callback from a socket's "data" event, which a timeout does not wait for.
   */
  isTimeout(status: number): boolean {
    return TIMEOUT_STATUSES.includes(status) && this.isForeignContext && !isInDataEvent();
  }

  /** A response for which `isTimeout` holds may still be the handler's, and then no other follows. */
  async limitWaitForResponse(): Promise<void> {
    const hasSettled = await settlesWithin(this.outcome.promise, this.#leaseMs);
    if (!hasSettled && !this.isEndObservable) this.abandon();
  }

  /** Ends the attempt without a response: its outcome is unknown, or a retry resumes its steps. */
  abandon(cause?: unknown): void {
    this.outcome.reject(new UnobservedOutcomeError(cause));
  }
}
