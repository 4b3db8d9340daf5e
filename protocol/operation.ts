import type { StoredValue } from "../formats/stored_value.ts";
import type { Transaction } from "../stores/types.ts";

/** The argument of a step's work. */
export interface Step {
  /**
   * A UUID to forward as a provider's own key. It is the same in every attempt, and differs with the
   * operation, its payload and the step's name.
   */
  readonly id: string;
  /** The operation's attempt. */
  readonly attempt: number;
  /** The operation's signal. */
  readonly signal: AbortSignal;
}

/** Options of {@linkcode Operation.step}. */
export interface StepOptions {
  /**
   * `"refuse"` runs the step at most once: if an earlier attempt began it and died or threw, it throws
   * an `IdempotencyError` with the code `outcome_unknown`.
   *
   * @default {"rerun"}
   */
  onAbandoned?: "rerun" | "refuse";
  /**
   * A failure becomes final when the handler starts another step after it. If this returns true, that
   * step throws the error instead, and the retry runs the failed step again.
   *
   * @default {no error is transient}
   */
  isTransient?: (error: unknown) => boolean;
  /**
   * The classes with which a stored failure is restored, for `instanceof`. They are matched by name, and
   * their constructors are not called.
   *
   * @default {only built-in classes and IdempotencyError}
   */
  errorClasses?: readonly (abstract new (...args: never) => Error)[];
}

/**
 * Opens a transaction and calls `run` in it, with `store.within(…)` and the handle that the step's work
 * gets as `tx`. It commits if `run` resolves, and rolls back if it rejects.
 */
export type OpenTransaction<Tx> = (
  run: (transaction: Transaction, tx: Tx) => Promise<void>,
) => PromiseLike<unknown>;

/** Options of a step that opens its own transaction. */
export interface TransactionalStepOptions<Tx> extends Omit<StepOptions, "onAbandoned"> {
  /** Opens the transaction in which the work's writes and its value commit. */
  transaction: OpenTransaction<Tx>;
}

/** The operation that a handler runs. `T` is what the handler returns. */
export interface Operation<T = Response> {
  /** The caller's key. */
  readonly key: string;
  /** A stable hash of the scope, the endpoint and the key, to forward as a provider's own key. */
  readonly id: string;
  /** 1 at first. Above 1, an earlier attempt was released, or died and may have had its effect. */
  readonly attempt: number;
  /** Aborted when the lease is lost or `maxRunMs` has passed, but not when the client disconnects. */
  readonly signal: AbortSignal;
  /** Declares that the handler had no effect. The key is freed once the handler has ended. */
  release(): void;
  /**
   * Runs `work` and records what it returns in the application's own transaction, so that both
   * commit or neither does. Call it first in the transaction, and return what it returns.
   *
   * It throws an `IdempotencyError` if the lease is lost. If it throws for any reason, or `work`
   * returns something retryable, what `work` wrote is rolled back. After a rollback the key is free for
   * the same payload only.
   */
  atomically<R extends T>(transaction: Transaction, work: () => R | Promise<R>): Promise<R>;
  /** Runs `work` exactly once, in a transaction: its writes and its value commit together or not at all. */
  step<V, Tx>(
    name: string,
    work: (step: Step & { readonly tx: Tx }) => V,
    options: TransactionalStepOptions<Tx>,
  ): Promise<StoredValue<Awaited<V>>>;
  /**
   * Runs `work` and stores its value under `name`. Later attempts get that value and do not run it. If
   * it is interrupted, it runs again with the same `id`.
   *
   * Once a step has begun, a throw or a 5xx records nothing: the retry resumes the operation.
   */
  step<V>(
    name: string,
    work: (step: Step) => V,
    options?: StepOptions,
  ): Promise<StoredValue<Awaited<V>>>;
  /** As with the `transaction` option, in an open transaction. It must be first and alone there. */
  step<V>(
    name: string,
    transaction: Transaction,
    work: (step: Step) => V,
  ): Promise<StoredValue<Awaited<V>>>;
}
