// Nearly every store call and attempt ends long before its first timer would fire. So it only joins a
// list, and one shared timer tells those that are still listed to start timers of their own.

import type { Clock, Timer } from "./clock.ts";

export interface Watched {
  /** The item's position in the list, or `UNLISTED`. Only the list sets it. */
  watchIndex: number;
  /** Called at most `intervalMs` after `add`, in an arbitrary async context. The item is then unlisted. */
  onStillPending(): void;
}

export const UNLISTED = -1;

export class Watchlist {
  readonly #clock: Clock;
  readonly #intervalMs: number;
  #items: Watched[] = [];
  #timer: Timer | undefined;
  #timerStartedAt = 0;

  constructor(clock: Clock, intervalMs: number) {
    this.#clock = clock;
    this.#intervalMs = intervalMs;
  }

  /** A lower bound on the time. It is at most `intervalMs` behind, unless the event loop is blocked. */
  getCoarseTime(): number {
    return this.#timer ? this.#timerStartedAt : this.#clock.now();
  }

  add(item: Watched): void {
    item.watchIndex = this.#items.push(item) - 1;
    if (this.#timer) return;
    this.#timerStartedAt = this.#clock.now();
    this.#timer = this.#clock.after(this.#intervalMs, this.#notifyItems);
  }

  /** It is idempotent. */
  remove(item: Watched): void {
    if (item.watchIndex === UNLISTED) return;
    const last = this.#items.pop()!;
    if (last !== item) this.#items[item.watchIndex] = last;
    last.watchIndex = item.watchIndex;
    item.watchIndex = UNLISTED;
    if (this.#items.length > 0) return;
    // A pending timer would delay the exit of the process.
    this.#timer!.cancel();
    this.#timer = undefined;
  }

  readonly #notifyItems = (): void => {
    const items = this.#items;
    this.#items = [];
    this.#timer = undefined;
    for (const item of items) item.watchIndex = UNLISTED;
    for (const item of items) item.onStillPending();
  };
}
