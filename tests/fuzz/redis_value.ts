// A Redis value survives a round trip. A corrupted one is rejected, or parsed without loss.

import assert from "node:assert/strict";
import { formatHead, formatTail, parseValue } from "../../stores/redis/value.ts";
import { mutateText } from "./mutate.ts";

const TOKENS = [":", "::", "\n", "0", "1", "2", "9", "-", "b", "r", "d"];
const SHAPES = [
  { state: "running", marks: "" },
  { state: "running", marks: "-n_1" },
  { state: "finished", marks: "" },
  { state: "running", marks: "30000b-n_1" },
  { state: "finished", marks: "0" },
  { state: "free", marks: "0b" },
];

const format = (value) =>
  `${formatHead(value)}${value.created}${formatTail({ ...value, retentionMs: value.retention })}`;

/** Numbers may be padded with zeros, and an empty length means 0, so zeros are not compared. */
const removeZeros = (text) => text.replaceAll("0", "").replaceAll(":-:", "::");

export function fuzzRedisValue(random) {
  const { state, marks } = SHAPES[random(SHAPES.length)];
  const createText = () => random(3) ? mutateText("1:2:x", TOKENS, random) : "";
  const written = {
    state,
    marks,
    fingerprint: "f_1",
    owner: "o-1",
    attempt: 2,
    lapsed: false,
    lapsedForMs: 0,
    labels: createText(),
    progress: createText(),
    result: state === "finished" ? createText() : "",
    created: random(2) ? "-60" : "17",
    retention: "9",
  };
  assert.deepEqual(parseValue("id", format(written)), written);

  const corrupted = mutateText(format(written), TOKENS, random);
  let parsed;
  try {
    parsed = parseValue("id", corrupted);
  } catch (error) {
    assert.equal(error.code, "corrupt");
    return false;
  }
  // The mutation may have produced a valid value of version 1, which is never formatted.
  if (corrupted.startsWith("1:")) return true;
  assert.ok(
    corrupted.startsWith(formatHead(parsed)),
    "a compare-and-swap would not match the value",
  );
  assert.equal(removeZeros(format(parsed)), removeZeros(corrupted));
  return true;
}
