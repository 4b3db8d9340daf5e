import assert from "node:assert/strict";
import { test } from "node:test";
import document from "../../examples/openapi.json" with { type: "json" };
import { parseKey } from "../../http/key.ts";
import { createProblem, getRejectionHeaders } from "../../http/problem.ts";
import { ABORT_CODES, MESSAGES } from "../../protocol/errors.ts";

const PROBLEMS = Object.keys(MESSAGES).filter((code) => !ABORT_CODES.includes(code))
  .map((code) => createProblem(code));
const { parameters, responses } = document.paths["/orders"].post;

function resolveReference({ $ref }) {
  const target = $ref.split("/").slice(1).reduce((parent, name) => parent?.[name], document);
  assert.ok(target, $ref);
  return target;
}

test("openapi.json has each rejection under its status, with its fields and headers", () => {
  const byStatus = Object.groupBy(PROBLEMS, ({ status }) => status);
  assert.deepEqual(Object.keys(responses), ["201", ...Object.keys(byStatus)]);
  for (const [status, problems] of Object.entries(byStatus)) {
    const { description, headers = {}, content } = resolveReference(responses[status]);
    const { schema } = content["application/problem+json"];
    assert.deepEqual(schema.properties.code.enum, problems.map(({ code }) => code));
    assert.equal(description, problems.map(({ code, title }) => `${code}: ${title}.`).join(" "));
    assert.deepEqual(resolveReference(schema).required, Object.keys(problems[0]));

    const expectedHeaders = problems.flatMap(({ code, status }) =>
      getRejectionHeaders(code, status)
    );
    const headerNames = Object.keys(headers).map((name) => name.toLowerCase());
    assert.deepEqual(new Set(headerNames), new Set(expectedHeaders.map(([name]) => name)));
    Object.values(headers).forEach(resolveReference);
  }
});

test("its pattern accepts exactly the keys that need no quotes", () => {
  const pattern = new RegExp(resolveReference(parameters[0]).schema.pattern, "u");
  const characters = Array.from({ length: 256 }, (_, code) => `a${String.fromCharCode(code)}b`);
  for (const key of [...characters, crypto.randomUUID(), "a".repeat(255), "a".repeat(256)]) {
    assert.equal(pattern.test(key), parseKey(key) === key, key);
  }
});
