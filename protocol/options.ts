import { type Encryption, Keyring } from "../formats/encryption.ts";
import { type Clock, systemClock } from "../internal/clock.ts";
import { createHasher, type Hasher, hashSynchronously, type Sha256 } from "../internal/sha256.ts";
import { checkChoice, checkInteger, checkNoOthers, checkType } from "../internal/validation.ts";
import { Watchlist } from "../internal/watchlist.ts";
import { getTracker, type InFlightTracker } from "../stores/in_flight.ts";
import { checkStore, type Store } from "../stores/types.ts";
import { type IdempotencyEvent, logFailureEvent, type WrapStep } from "./events.ts";
import { getStoreLoad, type StoreLoad } from "./limits.ts";

/** The options that all entry points share. */
export interface SharedOptions {
  /** Where records are kept. */
  store: Store;
  /**
   * How long an outcome is kept, from completion.
   *
   * @default {24 hours}
   */
  retentionMs?: number;
  /**
   * The duration of a lease, which is renewed while the handler runs. A dead owner's key is taken over
   * after the lease and a grace period of `leaseMs / 2`.
   *
   * @default {30 seconds}
   */
  leaseMs?: number;
  /**
   * A handler or stream that runs longer has its `signal` aborted, and is recorded as
   * `outcome_unknown`.
   *
   * @default {1 hour}
   */
  maxRunMs?: number;
  /**
   * How long a duplicate waits for the running request before it is rejected as `in_progress`.
   *
   * @default {0}
   */
  waitMs?: number;
  /**
   * The timeout of one store call.
   *
   * @default {3 seconds}
   */
  storeTimeoutMs?: number;
  /**
   * The largest body or result that is recorded.
   *
   * @default {4 MiB}
   */
  maxResponseBytes?: number;
  /**
   * `"conflict"` rejects a duplicate of a finished request as `already_completed`.
   *
   * @default {"replay"}
   */
  onDuplicate?: "replay" | "conflict";
  /**
   * `"refuse"` never takes a dead owner's key over, and rejects retries as `outcome_unknown`. It
   * records nothing, so an owner that was only disconnected from the store can still finish.
   *
   * @default {"rerun"}
   */
  onAbandoned?: "rerun" | "refuse";
  /**
   * Gets one event per decision. What it throws never reaches a request.
   *
   * @default {logs store failures, lost leases, timeouts, and steps that need an operator}
   */
  onEvent?: (event: IdempotencyEvent) => unknown;
  /**
   * Surrounds the work of each step that runs, for example with a tracer's span.
   *
   * @default {none}
   */
  wrapStep?: WrapStep;
  /**
   * Another SHA-256, with the same digests and so the same records. `"sync"` is that of `node:crypto`,
   * which is faster, and blocks the event loop while it hashes a large body.
   *
   * @default {WebCrypto for the payload, and `node:crypto` for the short id}
   */
  sha256?: "sync" | Sha256;
  /**
   * Encrypts results and step values before they are stored. The first key encrypts, and any decrypts.
   *
   * @default {they are stored as plaintext}
   */
  encryption?: Encryption;
}

/** The validated options and the state that all requests of one wrapper share. */
export interface Context
  extends Required<Omit<SharedOptions, "sha256" | "encryption" | "wrapStep">> {
  readonly wrapStep: WrapStep | undefined;
  readonly hashId: Hasher;
  readonly hashPayload: Hasher;
  readonly keyring: Keyring | undefined;
  readonly clock: Clock;
  readonly watchlist: Watchlist;
  readonly load: StoreLoad;
  readonly inFlight: InFlightTracker;
}

/** A store call times out late by at most the watchlist's interval: this fraction of any duration. */
const WATCH_INTERVALS = 32;
const MAX_WATCH_INTERVAL_MS = 100;
const MIB = 1024 * 1024;
/** After base64 or escaping, a body must still fit in the runtime's maximum string length. */
export const MAX_BODY_BYTES = 256 * MIB;

/** Validates the shared options, and applies their defaults. */
export function createContext({
  store,
  retentionMs = 24 * 3_600_000,
  leaseMs = 30_000,
  maxRunMs = 3_600_000,
  waitMs = 0,
  storeTimeoutMs = 3000,
  maxResponseBytes = 4 * MIB,
  onDuplicate = "replay",
  onAbandoned = "rerun",
  onEvent = logFailureEvent,
  wrapStep,
  sha256,
  encryption,
  ...others
}: SharedOptions, clock: Clock = systemClock): Context {
  checkNoOthers(others);
  const shortestMs = Math.min(storeTimeoutMs, leaseMs, maxRunMs);
  return {
    store: checkStore(store),
    retentionMs: checkInteger("retentionMs", retentionMs, 1),
    // The minimum catches a number that was meant as seconds.
    leaseMs: checkInteger("leaseMs", leaseMs, 100),
    maxRunMs: checkInteger("maxRunMs", maxRunMs, 1),
    waitMs: checkInteger("waitMs", waitMs, 0),
    storeTimeoutMs: checkInteger("storeTimeoutMs", storeTimeoutMs, 1),
    maxResponseBytes: checkInteger("maxResponseBytes", maxResponseBytes, 0, MAX_BODY_BYTES),
    onDuplicate: checkChoice("onDuplicate", onDuplicate, ["replay", "conflict"]),
    onAbandoned: checkChoice("onAbandoned", onAbandoned, ["rerun", "refuse"]),
    onEvent: checkType("onEvent", onEvent, "function"),
    wrapStep: wrapStep === undefined ? undefined : checkType("wrapStep", wrapStep, "function"),
    // An identity is short, and WebCrypto's overhead is many times the cost of hashing it.
    hashId: sha256 === undefined ? hashSynchronously : createHasher(sha256),
    hashPayload: createHasher(sha256),
    keyring: encryption === undefined ? undefined : new Keyring(encryption),
    clock,
    watchlist: new Watchlist(clock, Math.min(MAX_WATCH_INTERVAL_MS, shortestMs / WATCH_INTERVALS)),
    load: getStoreLoad(store),
    inFlight: getTracker(store),
  };
}

/** Labels exist for `list`, so they require a store that has that method. */
export function checkLabelsOption(labels: unknown, store: Store): void {
  if (labels === undefined) return;
  checkType("labels", labels, "function");
  if (store.list) return;
  throw new TypeError('"labels" needs a store with a "list" method. A wrapper passes that on');
}

/** The return value of the `retryable` option, or `byDefault` if that is `undefined`. */
export function decideRetryable(returned: unknown, byDefault: boolean): boolean {
  return returned === undefined
    ? byDefault
    : checkType("retryable()", returned as boolean, "boolean");
}
