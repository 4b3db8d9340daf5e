import { setImmediate } from "node:timers";
import type { Clock, Timer } from "../../internal/clock.ts";

interface ScheduledTimer {
  dueAt: number;
  /** Orders the timers that a pause has postponed to the same instant. */
  originalDueAt: number;
  sequenceNumber: number;
  /** `undefined` once the timer is cancelled. */
  callback: (() => void) | undefined;
  getResumeTime(): number;
}

/** A clock that advances only from one timer to the next. */
export class VirtualTime implements Clock {
  #now = 0;
  #timerCount = 0;
  /** A binary min-heap, ordered by `firesBefore`. */
  readonly #heap: ScheduledTimer[] = [];

  now(): number {
    return this.#now;
  }

  /** When the timer is due, it is postponed until `getResumeTime()`. `Infinity` discards it. */
  after(ms: number, callback: () => void, getResumeTime = () => 0): Timer {
    const dueAt = this.#now + ms;
    const timer: ScheduledTimer = {
      dueAt,
      originalDueAt: dueAt,
      sequenceNumber: this.#timerCount++,
      callback,
      getResumeTime,
    };
    this.#push(timer);
    return {
      cancel() {
        timer.callback = undefined;
      },
    };
  }

  defer(callback: () => void): void {
    this.after(0, callback);
  }

  /** Advances the clock without firing timers, like a process that blocks its event loop. */
  block(ms: number): void {
    this.#now += ms;
  }

  /**
   * Fires the timers that are due within `ms`, and drains the microtask queue after each. Resolves with
   * whether no timer is left.
   */
  async run(ms: number): Promise<boolean> {
    const endsAt = this.#now + ms;
    await drainMicrotasks();
    while (this.#heap.length > 0 && this.#heap[0]!.dueAt <= endsAt) {
      const timer = this.#pop();
      if (!timer.callback) continue;
      const resumesAt = timer.getResumeTime();
      if (resumesAt > timer.dueAt) {
        timer.dueAt = resumesAt;
        if (resumesAt < Infinity) this.#push(timer);
        continue;
      }
      this.#now = Math.max(this.#now, timer.dueAt);
      timer.callback();
      await drainMicrotasks();
    }
    this.#now = Math.max(this.#now, endsAt);
    return this.#heap.every((timer) => !timer.callback);
  }

  #push(timer: ScheduledTimer): void {
    const heap = this.#heap;
    let index = heap.length;
    while (index > 0) {
      const parent = Math.floor((index - 1) / 2);
      if (!firesBefore(timer, heap[parent]!)) break;
      heap[index] = heap[parent]!;
      index = parent;
    }
    heap[index] = timer;
  }

  #pop(): ScheduledTimer {
    const heap = this.#heap;
    const first = heap[0]!;
    const last = heap.pop()!;
    let index = 0;
    while (2 * index + 1 < heap.length) {
      let child = 2 * index + 1;
      if (child + 1 < heap.length && firesBefore(heap[child + 1]!, heap[child]!)) child++;
      if (firesBefore(last, heap[child]!)) break;
      heap[index] = heap[child]!;
      index = child;
    }
    if (heap.length > 0) heap[index] = last;
    return first;
  }
}

let nextTurn: Promise<void> | undefined;

/** Waits for the next turn of the event loop. That is slow, so clocks that run concurrently share one. */
function drainMicrotasks(): Promise<void> {
  nextTurn ??= new Promise((resolve) => {
    setImmediate(() => {
      nextTurn = undefined;
      resolve();
    });
  });
  return nextTurn;
}

function firesBefore(a: ScheduledTimer, b: ScheduledTimer): boolean {
  const order = a.dueAt - b.dueAt || a.originalDueAt - b.originalDueAt ||
    a.sequenceNumber - b.sequenceNumber;
  return order < 0;
}
