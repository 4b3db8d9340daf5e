// Reads the body of a node:http request: from its stream, or from the value that a parser has produced.

import type { IncomingMessage } from "node:http";
import type { BodyMemoryBudget } from "../../http/body_memory_budget.ts";
import type { BodyResult } from "../../http/exchange.ts";
import type { Bytes } from "../../internal/bytes.ts";
import { peekBody } from "../runtime/node_request.ts";
import { serializeParsedBody } from "./parsed_body.ts";

export const EMPTY_BODY: Bytes = new Uint8Array();

/** Returns `undefined` if the body has been consumed, and `parsed` does not represent all of it. */
export function readRequestBody(
  request: IncomingMessage,
  parsed: unknown,
  budget: BodyMemoryBudget,
): BodyResult | Promise<BodyResult> | undefined {
  const lengthHeader = request.headers["content-length"];
  const length = lengthHeader === undefined ? undefined : Number(lengthHeader);
  if (isBodiless(request, length)) return EMPTY_BODY;
  if (!isConsumed(request)) return peekBody(request, length, budget);
  const bytes = serializeParsedBody(parsed, request.headers["content-type"] ?? "", length);
  return bytes && (budget.reserve(bytes.length) ?? bytes);
}

/** Whether the headers declare no body. A request that was created in code may still have had one. */
function isBodiless(request: IncomingMessage, declaredLength: number | undefined): boolean {
  if (request.readableDidRead) return false;
  if (declaredLength !== undefined) return declaredLength === 0;
  return request.httpVersionMajor === 1 && request.headers["transfer-encoding"] === undefined;
}

/** Whether earlier code has started to read the body. */
function isConsumed(request: IncomingMessage): boolean {
  return request.readableDidRead || request.readableEnded || request.readableFlowing === true;
}
