// Logs what happens below the protocol, so that the checker does not rely on the protocol's own events.

import type { Claim, Store } from "../../mod.ts";
import { toStoreError } from "../../stores/errors.ts";
import type { StoreMethod } from "../invariants/history.ts";
import {
  describeCheckpoint,
  describeReserve,
  describeWrite,
  type StoreReply,
} from "../invariants/replies.ts";
import type { CallEvent, LogEvent } from "./event_log.ts";
import { HARMFUL_DELAY_MS, STORE_TIMEOUT_MS } from "./settings.ts";

const STALL_CHECK_INTERVAL_MS = 20;
/** A timer that is late by less than this is on time. */
const TIMER_JITTER_MS = 20;

/** Logs each interval in which this process could not run its timers. */
export function monitorStalls(logEvent: LogEvent): void {
  let dueAt = Date.now() + STALL_CHECK_INTERVAL_MS;
  setInterval(() => {
    if (Date.now() - dueAt >= TIMER_JITTER_MS) logEvent({ type: "stall", from: dueAt });
    dueAt = Date.now() + STALL_CHECK_INTERVAL_MS;
  }, STALL_CHECK_INTERVAL_MS);
}

/** Wraps `store` to log its replies, failures and timeouts. `getRequestName` is called in `reserve`. */
export function createStoreSpy(
  store: Store,
  logEvent: LogEvent,
  getRequestName: () => string,
): Store {
  let callCount = 0;

  async function logCall<T>(
    method: StoreMethod,
    { owner: ownerToken, takeover: isTakeover }: Claim,
    send: () => Promise<T>,
    describe: (result: T) => StoreReply,
  ): Promise<T> {
    const call: CallEvent = {
      type: "call",
      callNumber: ++callCount,
      method,
      sentAt: Date.now(),
      ownerToken,
      ...method === "reserve" && { requestName: getRequestName(), isTakeover },
    };
    let hasFailed = false;
    function logFailure(isUnreachable: boolean): void {
      if (!hasFailed) logEvent({ ...call, isUnreachable });
      hasFailed = true;
    }
    // This fires after the protocol's own timeout, so the protocol knows of every logged failure.
    const timer = setTimeout(() => logFailure(true), STORE_TIMEOUT_MS + TIMER_JITTER_MS);
    try {
      const result = await send();
      const reply = describe(result);
      const isSlow = !hasFailed && Date.now() - call.sentAt >= HARMFUL_DELAY_MS;
      if (isSlow || !isOmissible(method, reply)) logEvent({ ...call, reply });
      return result;
    } catch (error) {
      logFailure(toStoreError(error).code === "unavailable");
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  return {
    reserve: (claim) =>
      logCall(
        "reserve",
        claim,
        () => store.reserve(claim),
        (record) => describeReserve(claim, record),
      ),
    renew: (lease) => logCall("renew", lease, () => store.renew(lease), describeWrite),
    release: (lease) => logCall("release", lease, () => store.release(lease), describeWrite),
    complete: (lease, result) =>
      logCall("complete", lease, () => store.complete(lease, result), describeWrite),
    checkpoint: (lease, known, entries) =>
      logCall(
        "checkpoint",
        lease,
        () => store.checkpoint!(lease, known, entries),
        (journal) => describeCheckpoint(entries, journal),
      ),
    inspect: (id) => store.inspect(id),
    forget: (id) => store.forget(id),
    purge: (limit) => store.purge(limit),
  };
}

/** No check reads these replies, and they are the most frequent during a fault. */
function isOmissible(method: StoreMethod, { status, expiredLease }: StoreReply): boolean {
  return method === "release" || (method === "reserve" && status === "denied" && !expiredLease);
}
