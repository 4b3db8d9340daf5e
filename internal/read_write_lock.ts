import type { Clock, Timer } from "./clock.ts";
import { Queue } from "./queue.ts";

/** A task timed out waiting for a lock, and did not run. */
export class LockTimeoutError extends TypeError {}

interface Waiter {
  readonly isExclusive: boolean;
  readonly resolve: (isAcquired: boolean) => void;
}

/**
 * A FIFO read-write lock. A task that awaits another one queued behind it is a deadlock that cannot be
 * detected, so the queued tasks fail once no task has ended for `timeoutMs`.
 */
export class ReadWriteLock {
  readonly #timeoutMs: number;
  readonly #clock: Clock;
  readonly #waiters = new Queue<Waiter>();
  #holderCount = 0;
  #isHeldExclusively = false;
  #timeout: Timer | undefined;

  constructor(timeoutMs: number, clock: Clock) {
    this.#timeoutMs = timeoutMs;
    this.#clock = clock;
  }

  /** Runs `task` concurrently with other shared tasks. */
  runShared<R>(task: () => Promise<R>, describeTimeout: () => string): Promise<R> {
    return this.#run(false, task, describeTimeout);
  }

  /** Runs `task` after all earlier tasks have ended, and before any later one starts. */
  runExclusive<R>(task: () => Promise<R>, describeTimeout: () => string): Promise<R> {
    return this.#run(true, task, describeTimeout);
  }

  async #run<R>(
    isExclusive: boolean,
    task: () => Promise<R>,
    describeTimeout: () => string,
  ): Promise<R> {
    const isAcquired = await new Promise<boolean>((resolve) => {
      this.#waiters.push({ isExclusive, resolve });
      this.#admitWaiters();
    });
    if (!isAcquired) throw new LockTimeoutError(describeTimeout());
    try {
      return await task();
    } finally {
      this.#holderCount--;
      this.#timeout?.cancel();
      this.#timeout = undefined;
      this.#admitWaiters();
    }
  }

  #admitWaiters(): void {
    for (let waiter = this.#waiters.peek(); waiter; waiter = this.#waiters.peek()) {
      if (this.#holderCount > 0 && (waiter.isExclusive || this.#isHeldExclusively)) {
        this.#timeout ??= this.#clock.after(this.#timeoutMs, () => this.#rejectWaiters());
        return;
      }
      this.#waiters.shift();
      this.#holderCount++;
      this.#isHeldExclusively = waiter.isExclusive;
      waiter.resolve(true);
    }
  }

  #rejectWaiters(): void {
    this.#timeout = undefined;
    while (this.#waiters.peek()) this.#waiters.shift()!.resolve(false);
  }
}
