import type { Timer } from "../internal/clock.ts";
import { UNLISTED, type Watched } from "../internal/watchlist.ts";
import type { Context } from "./options.ts";

/** One call of a store's method, with `storeTimeoutMs`. */
export class StoreCall<T> implements Watched {
  watchIndex: number = UNLISTED;
  /** For a large write, when it joined the store's queue. */
  queuedAt = -Infinity;
  /** Settles as `reply` does, or rejects after the timeout. */
  readonly result: Promise<T>;
  /** The store's own promise, which may settle after the timeout. */
  readonly reply: Promise<T>;
  readonly #context: Context;
  #reject!: (reason: unknown) => void;
  #timer: Timer | undefined;

  constructor(context: Context, call: () => Promise<T>) {
    this.#context = context;
    try {
      this.reply = Promise.resolve(call());
    } catch (error) {
      this.reply = Promise.reject(error);
    }
    this.result = new Promise((resolve, reject) => {
      this.#reject = reject;
      this.reply.then((value) => {
        this.#stopTimeout();
        resolve(value);
      }, (error) => {
        this.#stopTimeout();
        reject(error);
      });
      context.watchlist.add(this);
    });
  }

  onStillPending(): void {
    const { clock, storeTimeoutMs } = this.#context;
    this.#timer = clock.after(storeTimeoutMs, () => {
      this.#reject(`No reply within storeTimeoutMs (${storeTimeoutMs} ms)`);
    });
  }

  #stopTimeout(): void {
    this.#context.watchlist.remove(this);
    this.#timer?.cancel();
  }
}
