import type { Bytes } from "../../internal/bytes.ts";
import type { Payload } from "../../internal/sha256.ts";
import { parseMediaType } from "../payload/media_type.ts";
import { encodeWithoutForms } from "../payload/mod.ts";
import { WorkBudget } from "../payload/work_budget.ts";

/** Like `encodePayload`, for format version 1, which canonicalizes neither queries nor forms. */
export function encodeVersion1Payload(
  search: string,
  contentType: string | null,
  body: Bytes,
): Payload | Promise<Payload> {
  const budget = new WorkBudget();
  return budget.run(encodeWithoutForms(search, parseMediaType(contentType), body, budget));
}
