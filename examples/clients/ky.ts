import ky, { HTTPError } from "ky";
import { ATTEMPT_TIMEOUT_MS, isFinal, MAX_RETRIES, RETRIED_STATUSES, RETRY_MS } from "./policy.ts";

export function post(url: string, json: unknown): Promise<unknown> {
  return ky.post(url, {
    json,
    headers: { "Idempotency-Key": crypto.randomUUID() },
    timeout: ATTEMPT_TIMEOUT_MS,
    retry: {
      limit: MAX_RETRIES,
      backoffLimit: RETRY_MS,
      methods: ["post"],
      statusCodes: RETRIED_STATUSES,
      afterStatusCodes: RETRIED_STATUSES,
      retryOnTimeout: true,
      shouldRetry({ error }) {
        // ky does not recognize Bun's network errors, which have a code such as ECONNRESET.
        if (error instanceof TypeError && "code" in error && !/Redirect/.test(`${error.code}`)) {
          return true;
        }
        // `undefined` leaves the decision to ky.
        if (!(error instanceof HTTPError)) return undefined;
        const replayed = error.response.headers.get("Idempotent-Replayed");
        return isFinal(replayed, error.data) ? false : undefined;
      },
    },
  }).json();
}
