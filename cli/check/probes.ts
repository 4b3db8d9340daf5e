// The tests of `check`. From outside, a run of the handler is visible only in its response. So each
// probe also sends a control request with a new key, and passes only if it could have seen a failure.

import { randomUUID } from "node:crypto";
import type { Endpoint, ResponseSummary } from "./endpoint.ts";

interface ProbeResult {
  verdict: "pass" | "fail" | "inconclusive";
  detail: string;
}

/** A race does not occur every time, and the first round is slowed by opening connections. */
const ROUND_COUNT = 3;
const CONTROLS_PER_ROUND = 2;
/** The first request; a retry, a changed payload and a missing key; and a control for those three. */
const SEQUENTIAL_REQUEST_COUNT = 7;

const pass = (detail: string): ProbeResult => ({ verdict: "pass", detail });
const fail = (detail: string): ProbeResult => ({ verdict: "fail", detail });
const inconclusive = (detail: string): ProbeResult => ({ verdict: "inconclusive", detail });

const INDISTINGUISHABLE = inconclusive(
  "Separate runs get identical responses, which hides a rerun",
);

export function countRequests(concurrency: number): number {
  return SEQUENTIAL_REQUEST_COUNT + ROUND_COUNT * (concurrency + CONTROLS_PER_ROUND);
}

export async function runProbes(
  endpoint: Endpoint,
  concurrency: number,
  isKeyOptional: boolean,
): Promise<(ProbeResult & { test: string })[]> {
  const key = randomUUID();
  const first = await endpoint.send(key);
  const probes = {
    "replay": () => probeReplay(endpoint, key, first.content),
    "concurrent duplicates": () => probeConcurrency(endpoint, concurrency),
    "changed payload": () => probeChangedPayload(endpoint, key),
    "missing key": () => probeMissingKey(endpoint, isKeyOptional),
  };
  const results = [];
  for (const [test, probe] of Object.entries(probes)) {
    const result = first.ok
      ? await probe().catch((error) => inconclusive(error.message))
      : reportFailedFirstRequest(first);
    results.push({ test, ...result });
  }
  return results;
}

async function probeReplay({ send }: Endpoint, key: string, content: string): Promise<ProbeResult> {
  // The control comes first, so that a timestamp in the body is not mistaken for a unique id.
  const control = await send(randomUUID());
  const retry = await send(key);
  if (control.isReplay) return fail("A new key got a replay");
  if (!retry.ok) return inconclusive(`The retry got ${retry.status}, and no replay`);
  if (retry.content !== content) return fail("The retry got a different response");
  if (retry.isReplay) return pass("The retry got the first response, marked as a replay");
  if (!control.ok) return reportFailedControl(control);
  return control.content === content ? INDISTINGUISHABLE : pass("The retry got the first response");
}

async function probeConcurrency({ send }: Endpoint, count: number): Promise<ProbeResult> {
  let result: ProbeResult | undefined;
  for (let round = 0; round < ROUND_COUNT; round++) {
    const key = randomUUID();
    const [duplicates, controls] = await Promise.all([
      Promise.all(Array.from({ length: count }, () => send(key))),
      Promise.all(Array.from({ length: CONTROLS_PER_ROUND }, () => send(randomUUID()))),
    ]);
    const successes = duplicates.filter(({ ok }) => ok);
    const runCount = countDistinct(successes);
    if (runCount > 1) return fail(`${count} duplicates got ${runCount} different 2xx responses`);

    const error = duplicates.find(({ ok, status }) => !ok && status !== 409);
    const failedControl = controls.find(({ ok }) => !ok);
    const isAmbiguous = successes.filter(({ isReplay }) => !isReplay).length > 1 &&
      countDistinct([...successes, ...controls]) <= controls.length;
    if (error) result ??= inconclusive(`A duplicate got ${error.status}, and may have run`);
    else if (runCount === 0) result ??= inconclusive("Every request with the key got 409");
    else if (failedControl) result ??= reportFailedControl(failedControl);
    else if (isAmbiguous) result ??= INDISTINGUISHABLE;
  }
  return result ?? pass(`One run in each of ${ROUND_COUNT} rounds of ${count} concurrent requests`);
}

async function probeChangedPayload(endpoint: Endpoint, key: string): Promise<ProbeResult> {
  const { send, changedBody } = endpoint;
  if (!changedBody) return inconclusive("Pass another valid payload with --changed-body");
  const { ok, status } = await send(key, changedBody);
  const detail = `A used key with another payload got ${status}`;
  if (ok) return fail(detail);
  if (![400, 409, 422].includes(status)) return inconclusive(detail);
  const control = await send(randomUUID(), changedBody);
  if (control.ok) return pass(detail);
  return inconclusive(`A new key also got ${control.status}. Pass a valid --changed-body`);
}

async function probeMissingKey({ send }: Endpoint, isOptional: boolean): Promise<ProbeResult> {
  const { ok, status } = await send(undefined);
  const detail = `A request without a key got ${status}`;
  if (ok) return isOptional ? pass(detail) : fail(`${detail}. If intended, add --key-optional`);
  if (![400, 422, 428].includes(status)) return inconclusive(detail);
  if (isOptional) return fail(`${detail}, although the key is optional`);
  const control = await send(randomUUID());
  return control.ok ? pass(detail) : reportFailedControl(control);
}

function reportFailedFirstRequest({ status }: ResponseSummary): ProbeResult {
  const detail = `The first request got ${status}`;
  if (status < 400) return inconclusive(`${detail}, and redirects are not followed`);
  if ([401, 403].includes(status)) return inconclusive(`${detail}. Pass credentials with --header`);
  return inconclusive(`${detail}. Pass a URL, --method and --body that succeed`);
}

function reportFailedControl({ status }: ResponseSummary): ProbeResult {
  return inconclusive(`The control request, with the same payload and a new key, got ${status}`);
}

function countDistinct(responses: ResponseSummary[]): number {
  return new Set(responses.map(({ content }) => content)).size;
}
