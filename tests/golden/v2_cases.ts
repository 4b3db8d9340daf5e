// The handler that wrote each record of v2.json, and the expected result of a retry. The name of a
// case is hashed into its record's id, so never edit a name or a value.

import { once } from "../../middleware/once.ts";
import { operationOf, withIdempotency } from "../../mod.ts";
import { createRequestInit } from "../support/http.ts";

const ENCRYPTION = { encryption: { keys: [btoa("a golden key of thirty-two bytes")] } };
const FORM = {
  body: "b=x+y&a=1",
  headers: { "content-type": "application/x-www-form-urlencoded" },
};
const JSON_TYPE = { "content-type": "application/json" };
const VALUE = { at: new Date("2027-01-02"), n: 7n };

const throwError = () => Promise.reject(new Error("no"));
const failAfterStep = ({ step }) => step("chargé", ({ id }) => [id, VALUE]).then(throwError);
const resumeStep = async ({ step }) => {
  const [id, { n }] = await step("chargé", throwError);
  return new Response(`${id.length} ${n}`);
};

export const CASES = {
  "labelled JSON": {
    request: { path: "/pay/a@b?b=2&a=%31", body: '{ "b": 1.50, "a": "é" }' },
    options: { labels: () => ({ tenant: "Zoë's" }) },
    first: () => new Response('{"id":1}', { status: 201, headers: JSON_TYPE }),
    expected: [201, '{"id":1}'],
  },
  "a form, answered with sealed bytes": {
    request: FORM,
    options: ENCRYPTION,
    first: () => new Response("é", { headers: { "content-type": "text/plain" } }),
    expected: [200, "é"],
  },
  "sealed text": {
    options: ENCRYPTION,
    first: () => Response.json("secret"),
    expected: [200, '"secret"'],
  },
  "a sealed value": { isCall: true, options: ENCRYPTION, first: () => VALUE, expected: VALUE },
  "waiting": { first: failAfterStep, retry: resumeStep, expected: [200, "36 7"] },
  "waiting, sealed": {
    options: ENCRYPTION,
    first: failAfterStep,
    retry: resumeStep,
    expected: [200, "36 7"],
  },
  "a refusing step that began": {
    first: ({ step }) => step("mail", throwError, { onAbandoned: "refuse" }),
    retry: ({ step }) =>
      step("mail", throwError, { onAbandoned: "refuse" }).catch(({ code }) => new Response(code)),
    expected: [200, "outcome_unknown"],
  },
  "unknown, with progress": {
    first: ({ step }) => step("charge", () => Symbol()),
    expected: [500, "outcome_unknown"],
  },
  "erased": { first: () => new Response(), expected: [410, "response_unavailable"] },
};

/** Sends a case's request to `handler`. Resolves with the record's id and the result, if any. */
export async function runCase(store, name, handler) {
  const { isCall, request: { path = "/", ...request } = {}, options } = CASES[name];
  let id;
  const shared = { store, ...options, onEvent: (event) => id = event.id };
  if (isCall) {
    const result = await once(handler, {
      ...shared,
      name,
      key: () => "m1",
      fingerprint: () => "é",
    })();
    return { id, result };
  }
  const wrapped = withIdempotency((request) => handler(operationOf(request)), {
    ...shared,
    scope: () => name,
  });
  const response = await wrapped(new Request(`http://localhost${path}`, createRequestInit(request)))
    .catch(
      () => {},
    );
  const text = await response?.text();
  return { id, result: [response?.status, response?.status >= 400 ? JSON.parse(text).code : text] };
}
