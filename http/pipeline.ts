// The steps that every HTTP entry point shares: read the request's scope, key and body, and then
// submit it to the protocol (protocol/execute.ts).

import { encodeCustomPayload, isKey, isScope } from "../formats/identity.ts";
import { checkLabels } from "../formats/labels.ts";
import { encodeVersion1Payload } from "../formats/legacy/version1_payload.ts";
import { encodePayload } from "../formats/payload/mod.ts";
import { toWholeBuffer } from "../internal/bytes.ts";
import { waitForImmediate } from "../internal/clock.ts";
import { isPromiseLike } from "../internal/validation.ts";
import type { RefusalCode } from "../protocol/errors.ts";
import { emitEventWithoutRecord } from "../protocol/events.ts";
import { submit } from "../protocol/execute.ts";
import { BodyMemoryBudget } from "./body_memory_budget.ts";
import type { Exchange } from "./exchange.ts";
import { findKey } from "./key.ts";
import { parseTarget } from "./target.ts";

/** Why a request is not submitted. A `Response` comes from `scope` or `key`, and rejects it. */
type Bypass = RefusalCode | Response | "unprotected";

/**
 * Resolves with the handler's response, a replay or a rejection. It awaits only promises, since each
 * `await` is a measurable part of a request's cost.
 */
export async function runPipeline<Req, Res>(exchange: Exchange<Req, Res>): Promise<Res> {
  const { settings, scopeArguments } = exchange;
  const { context, scope: getScope, key: getCustomKey, fingerprint, labels } = settings;
  const budget = new BodyMemoryBudget(settings.maxRequestBytes);
  context.inFlight.increment();
  try {
    if (exchange.shouldDefer) await waitForImmediate();
    let scope = getScope(...scopeArguments);
    if (isPromiseLike(scope)) scope = await scope;
    exchange.outerHeaders = exchange.readOuterHeaders();

    let key: unknown = getCustomKey ? undefined : findKey(exchange);
    let bypass = checkBeforeBody(exchange, scope, key);
    // A bypass is not awaited: it has nothing to record, so `drain` does not wait for it.
    if (bypass) return bypassProtocol(exchange, bypass);

    const reading = exchange.readBody(budget);
    const body = isPromiseLike(reading) ? await reading : reading;
    if (typeof body === "string") return bypassProtocol(exchange, body);
    if (getCustomKey) {
      key = await getCustomKey(exchange.request, toWholeBuffer(body));
      bypass = checkCustomKey(exchange, scope, key);
      if (bypass) return bypassProtocol(exchange, bypass);
    }

    const { path, query } = parseTarget(exchange.url);
    const contentType = exchange.getHeader("content-type");
    let payload = fingerprint
      ? encodeCustomPayload(await fingerprint(exchange.request, toWholeBuffer(body)))
      : encodePayload(query, contentType, body);
    if (isPromiseLike(payload)) payload = await payload;

    const method = exchange.method.toUpperCase();
    return await submit(context, exchange, {
      identity: { scope: scope as string, method, path, key: key as string },
      payload,
      encodeVersion1Payload: fingerprint
        ? undefined
        : () => encodeVersion1Payload(query, contentType, body),
      labels: labels && checkLabels(await labels(...scopeArguments)),
      handle: (operation) => exchange.runHandler(operation),
    });
  } finally {
    budget.release();
    context.inFlight.decrement();
  }
}

/** Checks `scope`, and `key` if that comes from a header. */
function checkBeforeBody<Req, Res>(
  exchange: Exchange<Req, Res>,
  scope: unknown,
  key: unknown,
): Bypass | undefined {
  const { required, key: getCustomKey } = exchange.settings;
  if (exchange.isNested) {
    throw new TypeError(
      "Idempotency is applied twice to this request, and the outer scope would override the " +
        "inner. Apply it to the server or to the route, not to both",
    );
  }
  if (typeof scope === "object" && exchange.isFetchResponse(scope)) return scope;
  // The body of an unidentified caller is read only if the request may be unprotected.
  if (getCustomKey) return !isScope(scope) && required ? "scope_missing" : undefined;

  if (key === undefined && !required) return "unprotected";
  if (!isScope(scope)) return "scope_missing";
  if (key === undefined) return "key_missing";
  return isKey(key) ? undefined : "key_invalid";
}

/** Checks the result of the `key` option. */
function checkCustomKey<Req, Res>(
  exchange: Exchange<Req, Res>,
  scope: unknown,
  key: unknown,
): Bypass | undefined {
  if (exchange.isFetchResponse(key)) return key;
  if (key === undefined || key === null) {
    return exchange.settings.required ? "key_missing" : "unprotected";
  }
  if (!isKey(key)) return "key_invalid";
  return isScope(scope) ? undefined : "scope_missing";
}

/** Rejects the request without a store call, or passes it to the handler unprotected. */
function bypassProtocol<Req, Res>(
  exchange: Exchange<Req, Res>,
  bypass: Bypass,
): Res | Promise<Res> {
  const { context } = exchange.settings;
  if (typeof bypass === "object") return exchange.rejectWith(bypass);
  if (bypass === "unprotected") {
    emitEventWithoutRecord(context, { outcome: "unprotected" });
    return exchange.runHandler(undefined);
  }
  const status = exchange.getRejectionStatus(bypass);
  emitEventWithoutRecord(context, { outcome: "refused", code: bypass, status });
  return exchange.reject(bypass);
}
