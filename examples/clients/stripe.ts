import type { Problem } from "@oncekey/idempotency";
import Stripe from "stripe";
import { ATTEMPT_TIMEOUT_MS, isFinal } from "./policy.ts";

/** For the server's options. The SDK treats a body without an `error` field as a success. */
export function formatProblem(problem: Problem): Response {
  const { status, code, detail } = problem;
  const error = { type: "idempotency_error", code, message: detail };
  const response = Response.json({ error }, { status });
  if (isFinal(null, problem)) response.headers.set("Stripe-Should-Retry", "false");
  return response;
}

/** For the server, around `withIdempotency`. Only this header stops the SDK at a 409 or a 5xx. */
export function stopAtReplays(handler: (request: Request) => Promise<Response>) {
  return async (request: Request): Promise<Response> => {
    const response = await handler(request);
    const isReplay = response.headers.has("Idempotent-Replayed");
    if (isReplay) response.headers.set("Stripe-Should-Retry", "false");
    return response;
  };
}

/** The SDK generates a key for each call, and retries 409 and 5xx. */
export function createClient(url: URL, apiKey: string): Stripe {
  return new Stripe(apiKey, {
    protocol: url.protocol === "http:" ? "http" : "https",
    host: url.hostname,
    port: url.port || (url.protocol === "http:" ? 80 : 443),
    // It ignores Retry-After, and soon waits 2.5 to 5 seconds each time: at least a minute in all.
    maxNetworkRetries: 27,
    timeout: ATTEMPT_TIMEOUT_MS,
    telemetry: false,
  });
}
