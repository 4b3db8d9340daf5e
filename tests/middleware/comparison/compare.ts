// Differential tests: an app must respond in the same way with and without idempotency protection.

import assert from "node:assert/strict";
import { gunzipSync } from "node:zlib";
import { keepNativeResponse } from "../../support/serve.ts";
import { findHeader, sendRaw } from "../client.ts";
import { createOptions } from "../fixtures.ts";

// @hono/node-server's lazy `Response` changes its default Content-Type when any code accesses its body.
keepNativeResponse();

/** These depend on the connection or the time, so two responses may differ in them. */
const TRANSPORT_HEADERS = [
  "date",
  "connection",
  "keep-alive",
  "transfer-encoding",
  "content-length",
];
/** These are never replayed. */
const CREDENTIAL_HEADERS = [
  "set-cookie",
  "authorization",
  "www-authenticate",
  "authentication-info",
];

function toComparable(response, ignoredHeaders = []) {
  const length = findHeader(response, "content-length");
  if (length !== undefined) assert.equal(Number(length), response.body.length);
  // `Headers` merges repeated lines into an equivalent list, except for cookies.
  const headers = new Headers(response.headers);
  for (const name of [...TRANSPORT_HEADERS, ...ignoredHeaders]) headers.delete(name);
  return {
    status: `${response.status} ${response.statusText}`,
    headers: [...headers],
    body: response.body.toString("latin1"),
  };
}

/**
 * Serves an app twice, by `serveApp(undefined)` and `serveApp(options)`, and asserts that the protected
 * app's first response and replay equal the unprotected app's response.
 *
 * - `variableHeaders` names the headers whose values differ in each response.
 * - `normalizeReplay` reverts a change that outer middleware makes only to a replay.
 * - `decompresses` compares gzip bodies after decompression, which does not depend on chunk sizes.
 */
export async function compareApp(serveApp, request, options) {
  using unprotectedApp = await serveApp(undefined);
  using protectedApp = await serveApp(createOptions());
  await compareServers(unprotectedApp, protectedApp, request, options);
}

/** Like `compareApp`, but any number of handlers share the two servers from `serveWith(handler, options)`. */
export async function startHandlerComparison(serveWith) {
  let currentHandler;
  const dispatch = (argument) => currentHandler(argument);
  const servers = [
    await serveWith(dispatch, undefined),
    await serveWith(dispatch, createOptions()),
  ];
  return {
    compareHandler(handler, request, options) {
      currentHandler = handler;
      return compareServers(...servers, request, options);
    },
    [Symbol.dispose]() {
      for (const server of servers) server[Symbol.dispose]();
    },
  };
}

async function compareServers(unprotectedApp, protectedApp, request = {}, options = {}) {
  const { variableHeaders = [], normalizeReplay = (replay) => replay, decompresses } = options;
  const requestHeaders = { ...request.headers, "idempotency-key": crypto.randomUUID() };
  async function send({ port }) {
    const response = await sendRaw(port, { ...request, headers: requestHeaders });
    for (const header of response.headers) {
      if (variableHeaders.includes(header[0])) header[1] = "variable";
    }
    if (!decompresses || findHeader(response, "content-encoding") !== "gzip") return response;
    const headers = response.headers.filter(([name]) => name !== "content-length");
    return { ...response, headers, body: gunzipSync(response.body) };
  }
  const expected = await send(unprotectedApp);
  const first = await send(protectedApp);
  const replay = await send(protectedApp);

  assert.deepEqual(toComparable(first), toComparable(expected));
  assert.equal(findHeader(replay, "idempotent-replayed"), "true");
  assert.deepEqual(
    toComparable(normalizeReplay(replay, expected), [...CREDENTIAL_HEADERS, "idempotent-replayed"]),
    toComparable(expected, CREDENTIAL_HEADERS),
  );
}
