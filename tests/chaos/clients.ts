// The clients of a campaign, which retry each order until they receive a final response.

import { setTimeout as sleep } from "node:timers/promises";
import type { Response } from "../invariants/history.ts";
import { RETRYABLE_CODES } from "../invariants/outcomes.ts";
import { type Order, parseResponse } from "./orders.ts";
import { LEASE_MS } from "./settings.ts";

/**
 * How long a client retries after the latest fault. While faults continue, the handlers' own pools of 1
 * and 2 can be saturated for minutes, so that an order fails in attempt after attempt.
 */
const RETRY_TIMEOUT_MS = 120_000;
const FIRST_BACKOFF_MS = 100;

export class Clients {
  latestFaultAt = 0;
  readonly #pickPort: (excludedPort?: number) => number;
  readonly #openRequests = new Map<AbortController, Order>();
  #requestCount = 0;

  /** `pickPort` returns the port of a random server, or 0 if none is listening. */
  constructor(pickPort: (excludedPort?: number) => number) {
    this.#pickPort = pickPort;
  }

  /** Sends `order` until it has a final response, and then again for a replay. */
  async submit(order: Order): Promise<void> {
    const { targetPort, duplicateDelayMs } = order;
    const clients = [this.#sendWithRetry(order, targetPort).then(() => this.#sendWithRetry(order))];
    if (duplicateDelayMs !== undefined) {
      clients.push(sleep(duplicateDelayMs).then(() => this.#sendWithRetry(order)));
    }
    await Promise.all(clients);
  }

  /** Closes the connection of every open request. The clients then retry. */
  disconnectAll(): void {
    for (const [controller, order] of this.#openRequests) {
      order.disconnectTimes.push(Date.now());
      controller.abort();
    }
  }

  async #sendWithRetry(order: Order, firstPort?: number): Promise<void> {
    const { mode, targetPort } = order;
    const retriesErrors = mode === "transaction" || mode === "steps";
    const isFinal = ({ kind, value }: Response) =>
      kind === "error" ? !retriesErrors : !RETRYABLE_CODES.includes(value);
    // A targeted order is retried often and on other servers, so that a retry finds an expired lease
    // before its owner can renew it.
    const maxBackoffMs = targetPort === undefined ? LEASE_MS : LEASE_MS / 10;
    const startedAt = Date.now();
    let backoffMs = FIRST_BACKOFF_MS;
    let port = firstPort ?? this.#pickPort(targetPort);
    while (Date.now() < Math.max(startedAt, this.latestFaultAt) + RETRY_TIMEOUT_MS) {
      const request = { name: `request ${++this.#requestCount}`, sentAt: Date.now() };
      const response = await this.#send(order, request.name, port);
      if (response && isFinal(response)) {
        order.requests.push({ ...request, response });
        return;
      }
      order.requests.push(request);
      await sleep(backoffMs * (0.5 + Math.random()));
      backoffMs = Math.min(3 * backoffMs, maxBackoffMs);
      port = this.#pickPort(targetPort);
    }
    order.hasTimedOut = true;
  }

  /** Resolves with `undefined` if the connection fails or the request times out. */
  async #send(order: Order, requestName: string, port: number): Promise<Response | undefined> {
    if (!port) return undefined;
    const { mode, scope, key, work } = order;
    const controller = new AbortController();
    // The timeout is short, so that a client retries while a paused server still has its request.
    const timer = setTimeout(() => controller.abort(), work.durationMs + 1.5 * LEASE_MS);
    this.#openRequests.set(controller, order);
    try {
      const response = await fetch(`http://127.0.0.1:${port}/${mode}`, {
        method: "POST",
        headers: {
          scope,
          "request-name": requestName,
          "idempotency-key": key,
          "content-type": "application/json",
        },
        body: JSON.stringify(work),
        signal: controller.signal,
      });
      return { ...parseResponse(response.status, await response.json()), at: Date.now() };
    } catch {
      return undefined;
    } finally {
      clearTimeout(timer);
      this.#openRequests.delete(controller);
    }
  }
}
