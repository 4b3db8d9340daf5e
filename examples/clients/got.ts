import got from "got";
import { ATTEMPT_TIMEOUT_MS, isFinal, MAX_RETRIES, RETRIED_STATUSES, RETRY_MS } from "./policy.ts";

export async function post(url: string, json: unknown): Promise<unknown> {
  const { body } = await got.post(url, {
    json,
    responseType: "json",
    headers: { "Idempotency-Key": crypto.randomUUID() },
    timeout: { request: ATTEMPT_TIMEOUT_MS },
    retry: {
      limit: MAX_RETRIES,
      backoffLimit: RETRY_MS,
      methods: ["POST"],
      statusCodes: RETRIED_STATUSES,
      // A delay of 0 ends the retries.
      calculateDelay: ({ error: { response }, computedValue }) =>
        isFinal(response?.headers["idempotent-replayed"], response?.body) ? 0 : computedValue,
    },
  });
  return body;
}
