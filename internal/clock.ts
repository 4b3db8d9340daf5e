// The global `setTimeout` of Deno before 2.8 returns a number, which has no `unref`.
import { clearTimeout, setImmediate, setTimeout } from "node:timers";
import { ExpiryQueue, type QueueNode } from "./expiry_queue.ts";

export interface Timer {
  cancel(): void;
}

/** The process's monotonic clock. It only measures durations: leases use the store's clock. */
export interface Clock {
  now(): number;
  /**
   * `callback` runs in an arbitrary async context. To call application code in the request's own
   * `AsyncLocalStorage` context, resolve a promise from it and await that.
   */
  after(ms: number, callback: () => void): Timer;
  /** Calls `callback` in a later macrotask, after all pending microtasks, without a delay. */
  defer(callback: () => void): void;
}

const MAX_TIMEOUT_MS = 2 ** 31 - 1;

// Nearly every timer is cancelled, so all share one native timeout. That is scheduled for the earliest
// timer, and keeps the process alive only while a timer is active.
const timers = new ExpiryQueue<QueuedTimer>();
let activeTimerCount = 0;
let nativeTimeout: ReturnType<typeof setTimeout> | undefined;
let scheduledAt = Infinity;

class QueuedTimer implements Timer {
  readonly callback: () => void;
  #node: QueueNode<QueuedTimer> | undefined;

  constructor(ms: number, callback: () => void) {
    this.callback = callback;
    this.#node = timers.add(performance.now(), ms, this);
    if (this.#node.expiresAt < scheduledAt) scheduleNativeTimeout(this.#node.expiresAt);
    activeTimerCount++;
    if (activeTimerCount === 1) nativeTimeout!.ref();
  }

  cancel(): void {
    if (!this.#node) return;
    this.#node.remove();
    this.#node = undefined;
    activeTimerCount--;
    if (activeTimerCount === 0) nativeTimeout!.unref();
  }
}

function scheduleNativeTimeout(time: number): void {
  clearTimeout(nativeTimeout);
  scheduledAt = time;
  if (time === Infinity) return;
  const ms = Math.max(1, Math.ceil(time - performance.now()));
  nativeTimeout = setTimeout(fireExpiredTimers, Math.min(ms, MAX_TIMEOUT_MS));
}

function fireExpiredTimers(): void {
  const now = performance.now();
  try {
    for (let node = timers.peek(); node && node.expiresAt <= now; node = timers.peek()) {
      node.value.cancel();
      node.value.callback();
    }
  } finally {
    scheduleNativeTimeout(timers.peek()?.expiresAt ?? Infinity);
  }
}

const getGlobalSetImmediate = (): unknown => Reflect.get(globalThis, "setImmediate");
const originalSetImmediate = getGlobalSetImmediate();

function defer(callback: () => void): void {
  if (getGlobalSetImmediate() === originalSetImmediate) return void setImmediate(callback);
  // An application's test has installed fake timers, which on Deno also stop the original function.
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => {
    port1.close();
    port2.close();
    callback();
  };
  port2.postMessage(undefined);
}

export const systemClock: Clock = {
  now: () => performance.now(),
  after: (ms, callback) => new QueuedTimer(ms, callback),
  defer,
};

/** It is a whole number, because each distinct delay has its own list in an `ExpiryQueue`. */
export function getRemainingMs(durationMs: number, elapsedMs: number): number {
  return Math.max(0, Math.ceil(durationMs - elapsedMs));
}

export function sleep(ms: number, clock: Clock = systemClock): Promise<void> {
  return new Promise((resolve) => clock.after(ms, resolve));
}

let pendingImmediate: Promise<void> | undefined;

/** Resolves after the event loop has polled its sockets. Concurrent callers share one promise. */
export function waitForImmediate(): Promise<void> {
  pendingImmediate ??= new Promise((resolve) => {
    defer(() => {
      pendingImmediate = undefined;
      resolve();
    });
  });
  return pendingImmediate;
}

/** Resolves with `true` once `promise` settles, or with `false` after `timeoutMs`. It never rejects. */
export function settlesWithin(
  promise: Promise<unknown>,
  timeoutMs: number,
  clock: Clock = systemClock,
): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = clock.after(timeoutMs, () => resolve(false));
    const onSettled = (): void => {
      timer.cancel();
      resolve(true);
    };
    promise.then(onSettled, onSettled);
  });
}

/** A delay for a background loop. It is used instead of an `AbortSignal`, which is slow to create. */
export class CancellableDelay {
  readonly #clock: Clock;
  #timer: Timer | undefined;
  #resolve: ((hasElapsed: boolean) => void) | undefined;
  #isCancelled = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Resolves with `true` after `ms`, or with `false` once `cancel` has been called. */
  wait(ms: number): Promise<boolean> {
    return new Promise((resolve) => {
      if (this.#isCancelled) return resolve(false);
      this.#resolve = resolve;
      this.#timer = this.#clock.after(ms, () => resolve(true));
    });
  }

  cancel(): void {
    this.#isCancelled = true;
    this.#timer?.cancel();
    this.#resolve?.(false);
  }
}
