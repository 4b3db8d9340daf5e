import type { Operation } from "../protocol/operation.ts";

// A global symbol, so that two copies of the package in one application see each other's operations.
const OPERATION = Symbol.for("@oncekey/idempotency.operation");

type WithOperation = { [OPERATION]?: Operation; raw?: WithOperation };

/**
 * The operation of the request that a protected handler was given, or `undefined` if the request is
 * not protected. In Hono, pass `c.req`. In Express, Fastify and NestJS, pass their own request.
 *
 * @example
 * ```ts
 * import { operationOf } from "@oncekey/idempotency";
 *
 * function charge(request: Request): Promise<Response> {
 *   const { id, signal } = operationOf(request)!;
 *   const headers = { "Idempotency-Key": id };
 *   return fetch("https://provider.example/charges", { method: "POST", headers, signal });
 * }
 * ```
 */
export function operationOf(
  request: { method?: string } | { raw: Request },
): Operation | undefined {
  const holder = request as WithOperation | undefined;
  // Middleware on NestJS's Fastify adapter gets only the `raw` request.
  const operation = holder?.[OPERATION] ?? holder?.raw?.[OPERATION];
  if (operation || isRequest(request)) return operation;
  // The caller would misread `undefined` as an unprotected request.
  throw new TypeError(
    "operationOf() takes the handler's request, not its context or its response: pass c.req in " +
      "Hono, req in Express, and request or context.request elsewhere",
  );
}

function isRequest(value: unknown): boolean {
  const { method, raw } = Object(value);
  return typeof (method ?? raw?.method) === "string";
}

export function attachOperation(request: object, operation: Operation | undefined): void {
  (request as WithOperation)[OPERATION] = operation;
}
