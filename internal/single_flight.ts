import { settlesWithin } from "./clock.ts";

/** Later calls stop waiting for a pending call after this long: its connection may never reply. */
const STALL_TIMEOUT_MS = 1000;

interface Flight<Result> {
  readonly result: Promise<Result>;
  /** The result for all callers that have arrived since this flight's call was sent. */
  next: Promise<Result> | undefined;
}

interface Flights<Key, Result> {
  get(key: Key): Flight<Result> | undefined;
  set(key: Key, flight: Flight<Result>): unknown;
  delete(key: Key): unknown;
}

/** Coalesces concurrent calls that have the same key. */
export class SingleFlight<Key, Result> {
  readonly #flights: Flights<Key, Result>;

  constructor(flights: Flights<Key, Result> = new Map()) {
    this.#flights = flights;
  }

  /** Shares the pending call with `key`, or else calls `send`. The result may predate the caller. */
  join(key: Key, send: () => Promise<Result>): Promise<Result> {
    return this.#flights.get(key)?.result ?? this.#startFlight(key, send);
  }

  /**
   * Calls `send` at once if no call with `key` is pending. A pending call's result could be stale, so
   * the callers that arrive during it share the next call.
   */
  run(key: Key, send: () => Promise<Result>): Promise<Result> {
    const flight = this.#flights.get(key);
    if (!flight) return this.#startFlight(key, send);
    flight.next ??= settlesWithin(flight.result, STALL_TIMEOUT_MS)
      .then(() => this.#startFlight(key, send));
    return flight.next;
  }

  #startFlight(key: Key, send: () => Promise<Result>): Promise<Result> {
    const flight: Flight<Result> = { result: send(), next: undefined };
    const endFlight = (): void => {
      if (!flight.next) this.#flights.delete(key);
    };
    this.#flights.set(key, flight);
    flight.result.then(endFlight, endFlight);
    return flight.result;
  }
}
