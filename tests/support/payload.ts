// Converts payloads to comparable text, and checks whether two requests have the same fingerprint.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { encodePayload } from "../../formats/payload/mod.ts";
import { MemoryStore, withIdempotency } from "../../mod.ts";
import { assertProblem, createRequestInit, readText, REPLAYED, scope } from "./http.ts";

export const JSON_TYPE = "application/json";
export const FORM_TYPE = "application/x-www-form-urlencoded";

/** Encodes a string as UTF-8, and returns bytes unchanged. */
export function toBytes(body) {
  return typeof body === "string" ? new TextEncoder().encode(body) : body;
}

export function concatPayload(payload) {
  return Buffer.concat(payload.map(toBytes));
}

/** The payload of a small request, with one character per byte. */
export function encodePayloadText(search, contentType, body) {
  return concatPayload(encodePayload(search, contentType, toBytes(body))).toString("latin1");
}

/** The canonical form of a small JSON text, or `undefined` if it is compared as bytes. */
export function canonicalizeJson(json) {
  const [prefix, ...segments] = encodePayload("", JSON_TYPE, toBytes(json));
  const [, , encoding] = JSON.parse(prefix);
  return encoding === "json" ? concatPayload(segments).toString() : undefined;
}

/** Request options for `body` with a Content-Type. */
export function withContentType(contentType, body) {
  return { body, headers: { "content-type": contentType } };
}

/** Sends both requests with one key, and resolves with the second response. */
async function sendRetry(first, retry) {
  let runCount = 0;
  const handler = withIdempotency(
    () => Response.json(++runCount),
    { store: new MemoryStore(), scope, onEvent() {} },
  );
  const send = ({ path = "/orders", ...options }) =>
    handler(new Request(`http://localhost${path}`, createRequestInit(options)));
  await readText(send(first));
  const response = await send(retry);
  assert.equal(runCount, 1);
  return response;
}

export async function assertSamePayload(first, retry) {
  await readText(sendRetry(first, retry), REPLAYED);
}

export async function assertPayloadMismatch(first, retry) {
  await assertProblem(sendRetry(first, retry), 422, "payload_mismatch");
}
