/**
 * A `fetch` that retries safely. It has no dependency, and also runs in a browser.
 *
 * @example
 * ```ts
 * import { idempotentFetch } from "@oncekey/idempotency/client";
 *
 * function order(item: string): Promise<Response> {
 *   return idempotentFetch("https://shop.example/orders", {
 *     method: "POST",
 *     headers: { "Content-Type": "application/json" },
 *     body: JSON.stringify({ item }),
 *   });
 * }
 * ```
 *
 * @module
 */

export {
  idempotentFetch,
  type IdempotentInit,
  type IdempotentResponse,
} from "./idempotent_fetch.ts";
