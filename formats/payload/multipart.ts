// Removes the boundary from a multipart body, because a client generates a new one for each retry. The
// parts are not sorted: a streaming handler processes a file with only the fields that precede it.

import type { Bytes } from "../../internal/bytes.ts";
import { toByte } from "./cursor.ts";
import type { MediaType } from "./media_type.ts";
import { encodeIntoSlab } from "./slab.ts";
import { SCAN_COST, SLICE_COST, type Work, type WorkBudget } from "./work_budget.ts";

/** A body with more parts is compared as bytes. This bounds the memory for its segments. */
const MAX_PARTS = 100_000;

const CR = toByte("\r");
const LF = toByte("\n");
const DASH = toByte("-");

const LINE_COST = 4;
const PART_COST = 32;

/** Returns the segments before, between and after the delimiters, or `undefined` if malformed. */
export function* splitMultipart(
  body: Bytes,
  type: MediaType,
  budget: WorkBudget,
): Work<Bytes[] | undefined> {
  const boundaries = type.parameters.filter(([name]) => name === "boundary");
  if (boundaries.length !== 1) return undefined;
  const delimiter = encodeIntoSlab(`--${boundaries[0]![1]}`);
  const segments: Bytes[] = [];
  let segmentStart = 0;
  // `indexOf` has no end index, so it searches a prefix of the body that grows by one slice at a time.
  let window = body.subarray(0, SLICE_COST);

  for (let index = 0; index < body.length && segments.length <= MAX_PARTS;) {
    if (budget.isExhausted) yield;
    if (isDelimiterLine(body, index, delimiter)) {
      const end = index + delimiter.length;
      const isLast = body[end] === DASH && body[end + 1] === DASH;
      const isBeforeCrlf = body[end] === CR && body[end + 1] === LF;
      const isAfterCrlf = index === 0 || body[index - 2] === CR;
      // Parsers disagree on whether any other line is a delimiter.
      if (!isAfterCrlf || !(isLast || isBeforeCrlf)) return undefined;

      segments.push(body.subarray(segmentStart, index));
      if (isLast) return [...segments, body.subarray(end)];
      segmentStart = end;
      budget.spend(PART_COST);
    }
    if (index === window.length) window = body.subarray(0, index + SLICE_COST);
    index = skipToDashLine(window, index, budget);
  }
  return undefined;
}

/** Returns the index of the next line that starts with a dash, or where `window` or `budget` ends. */
function skipToDashLine(window: Bytes, index: number, budget: WorkBudget): number {
  do {
    const lineFeedIndex = window.indexOf(LF, index);
    const nextIndex = lineFeedIndex === -1 ? window.length : lineFeedIndex + 1;
    budget.spend(LINE_COST + (nextIndex - index) * SCAN_COST);
    index = nextIndex;
  } while (index < window.length && window[index] !== DASH && !budget.isExhausted);
  return index;
}

/** A delimiter contains no line break, so over all lines each byte is compared at most once. */
function isDelimiterLine(body: Bytes, start: number, delimiter: Bytes): boolean {
  if (start > 0 && body[start - 1] !== LF) return false;
  for (let index = 0; index < delimiter.length; index++) {
    if (body[start + index] !== delimiter[index]) return false;
  }
  return true;
}
