// Decides when each step's promise settles. Every attempt gets the results one in each macrotask and in
// the journal's order, so a handler that races steps takes the same path when it is resumed.

import type { Clock, Timer } from "../../internal/clock.ts";
import { Queue } from "../../internal/queue.ts";

type Deliver = () => void;

/** Each `waitFor…` method resolves in the macrotask in which its caller may settle the step's promise. */
export class DeliveryQueue {
  readonly #clock: Clock;
  readonly #maxHoldMs: number;
  /** The stored results that the handler has asked for, by their position in the journal. */
  readonly #storedResults = new Map<number, Deliver>();
  /** No key of `#storedResults` is lower. */
  #lowestPosition = 0;
  readonly #newResults = new Queue<Deliver>();
  readonly #heldFailures = new Queue<{ readonly deliver: Deliver; readonly timeout: Timer }>();
  /** The steps that have been called, and have no result yet. */
  #runningCount = 0;
  #queuedCount = 0;
  #isScheduled = false;
  #idle: PromiseWithResolvers<void> | undefined;

  constructor(clock: Clock, maxHoldMs: number) {
    this.#clock = clock;
    this.#maxHoldMs = maxHoldMs;
  }

  /** Whether every step that was called has been delivered. */
  get isIdle(): boolean {
    return this.#runningCount === 0 && this.#queuedCount === 0;
  }

  /** Also waits for the steps that the handler calls in reaction to a delivery. */
  async waitUntilIdle(): Promise<void> {
    if (this.isIdle) return;
    this.#idle ??= Promise.withResolvers();
    await this.#idle.promise;
  }

  addRunningStep(): void {
    this.#runningCount++;
  }

  removeRunningStep(): void {
    this.#runningCount--;
    this.#schedule();
  }

  /** Stored results precede all new ones. One that the handler does not ask for blocks nothing. */
  waitForStoredResult(position: number): Promise<void> {
    if (this.#storedResults.size === 0 || position < this.#lowestPosition) {
      this.#lowestPosition = position;
    }
    return this.#enqueue((deliver) => this.#storedResults.set(position, deliver));
  }

  /** The callers must be in the order in which their entries were appended. */
  waitForNewResult(): Promise<void> {
    return this.#enqueue((deliver) => this.#newResults.push(deliver));
  }

  /**
   * Holds a failure while other steps run, so that the steps which follow those are not mistaken for the
   * handler's reaction to it. A running step may be awaiting the failed one, hence `maxHoldMs`.
   */
  waitForFailure(): Promise<void> {
    return this.#enqueue((deliver) => {
      const timeout = this.#clock.after(this.#maxHoldMs, () => {
        this.#newResults.push(this.#takeOldestFailure()!);
        this.#schedule();
      });
      this.#heldFailures.push({ deliver, timeout });
    });
  }

  #enqueue(add: (deliver: Deliver) => void): Promise<void> {
    this.#queuedCount++;
    this.#schedule();
    return new Promise((resolve) => add(resolve));
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    this.#clock.defer(() => this.#deliverNext());
  }

  #deliverNext(): void {
    this.#isScheduled = false;
    const deliver = this.#takeStoredResult() ?? this.#newResults.shift() ??
      (this.#runningCount === 0 ? this.#takeOldestFailure() : undefined);
    if (deliver) {
      this.#queuedCount--;
      deliver();
      if (this.#queuedCount > 0 || this.#idle) this.#schedule();
    } else if (this.isIdle) {
      this.#idle?.resolve();
      this.#idle = undefined;
    }
  }

  #takeStoredResult(): Deliver | undefined {
    if (this.#storedResults.size === 0) return undefined;
    while (!this.#storedResults.has(this.#lowestPosition)) this.#lowestPosition++;
    const deliver = this.#storedResults.get(this.#lowestPosition);
    this.#storedResults.delete(this.#lowestPosition);
    return deliver;
  }

  #takeOldestFailure(): Deliver | undefined {
    const failure = this.#heldFailures.shift();
    failure?.timeout.cancel();
    return failure?.deliver;
  }
}
