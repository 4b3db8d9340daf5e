// A client, which may disconnect, and may retry until it has a final response.

import type { Response } from "../../invariants/history.ts";
import type { Client } from "../history.ts";
import { type ClientPlan, LEASE_MS, SERVER_COUNT } from "../scenario.ts";
import type { Environment } from "./environment.ts";
import type { Server } from "./server.ts";

export const RETRY_DELAY_MS = LEASE_MS / 5;
const FINAL_CODES = ["payload_mismatch", "outcome_unknown"];
/** A retry has no planned failure. */
const RETRY_OVERRIDES = {
  ending: "returns",
  rollbackNumber: 0,
  commitFault: null,
  failingStepNumber: 0,
  disconnectAfterMs: Infinity,
} as const;

/** `servers` always holds the current process of each server. */
export function startClient(
  { time, history }: Environment,
  servers: Server[],
  plan: ClientPlan,
): void {
  const client: Client = {
    name: `client ${history.clients.length + 1}`,
    plan,
    requests: [],
    hasDisconnected: false,
    hasFinalResponse: false,
  };
  if (plan.retries !== "never") history.clients.push(client);

  function sendRequest(requestPlan: ClientPlan): void {
    let isWaiting = true;
    function onEnd(response: Response | undefined): void {
      if (!isWaiting) return;
      isWaiting = false;
      if (response && (response.kind === "success" || FINAL_CODES.includes(response.value))) {
        client.finalResponse = response;
        client.hasFinalResponse = true;
      } else if (plan.retries !== "never") {
        time.after(RETRY_DELAY_MS, () => sendRetry(requestPlan.server));
      }
    }

    // The protocol is not notified of a disconnect. It only sees a retry while the first request runs.
    if (requestPlan.disconnectAfterMs < Infinity) {
      time.after(requestPlan.disconnectAfterMs, () => {
        client.hasDisconnected = isWaiting;
        onEnd(undefined);
      });
    }
    servers[requestPlan.server]!.receive(requestPlan, {
      onStart: (request) => client.requests.push(request),
      onEnd,
    });
  }

  function sendRetry(lastServer: number): void {
    const server = plan.retries === "next server" ? (lastServer + 1) % SERVER_COUNT : lastServer;
    sendRequest({ ...plan, ...RETRY_OVERRIDES, server });
  }

  sendRequest(plan);
}
