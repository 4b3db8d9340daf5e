// Generates JSON values as trees, and serializes them in random ways. Equal values have equal trees.

import * as fc from "fast-check";

const EDGE_CASE_STRINGS = ["", "a", "b", "1", "__proto__", '"', "\\"];
const UNICODE_STRINGS = ["é", "e\u0301", "\ud800", "\ufffd", "😀"];
const LONG_DIGITS = ["9007199254740993", "9007199254740992", "10000000000000000000001"];
const WHITESPACE = ["", "", " ", "\r\n", "\t", "\n  "];

const text = fc.oneof(
  fc.constantFrom(...EDGE_CASE_STRINGS, ...UNICODE_STRINGS),
  fc.string({ unit: "binary", maxLength: 4 }),
);

/** `digits` has no leading or trailing zero, and is empty for the number 0. */
const number = fc.record({
  sign: fc.constantFrom("", "-"),
  digits: fc.oneof(
    fc.constantFrom("", "1", "15", ...LONG_DIGITS),
    fc.stringMatching(/^[1-9]([0-9]{0,25}[1-9])?$/),
  ),
  exponent: fc.oneof(
    fc.integer({ min: -3, max: 3 }),
    fc.integer({ min: -25, max: 25 }),
    fc.constantFrom(400, -400),
  ),
}).map((parts) => ({ number: { ...parts, exponent: parts.digits ? parts.exponent : 0 } }));

export const { jsonTree } = fc.letrec((tie) => ({
  jsonTree: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom("true", "false", "null").map((literal) => ({ literal })),
    number,
    text.map((string) => ({ string })),
    fc.array(tie("jsonTree"), { maxLength: 3 }).map((items) => ({ items })),
    fc.uniqueArray(fc.tuple(text, tie("jsonTree")), { maxLength: 4, selector: ([name]) => name })
      .map((members) => ({ members: members.sort(([a], [b]) => a < b ? -1 : 1) })),
  ),
}));

/** Returns a seeded `random(limit)`, which returns an integer from 0 to `limit - 1`. */
export function createRandom(seed) {
  return (limit) => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return Math.floor(seed / 2 ** 32 * limit);
  };
}

export function pickItem(items, random) {
  return items[random(items.length)];
}

/** Serializes a tree with random whitespace, member order, escapes and number notation. */
export function serializeTree(node, random) {
  const pad = (token) => pickItem(WHITESPACE, random) + token + pickItem(WHITESPACE, random);
  if ("string" in node) return pad(serializeString(node.string, random));
  if (node.literal) return pad(node.literal);
  if (node.number) return pad(serializeNumber(node.number, random));
  if (node.items) {
    return pad(`[${pad(node.items.map((item) => serializeTree(item, random)).join(","))}]`);
  }
  const members = shuffleItems(node.members, random).map(([name, value]) =>
    `${pad(serializeString(name, random))}:${serializeTree(value, random)}`
  );
  return pad(`{${pad(members.join(","))}}`);
}

function shuffleItems(items, random) {
  const remaining = [...items];
  return items.map(() => remaining.splice(random(remaining.length), 1)[0]);
}

function serializeString(value, random) {
  const escapeUnit = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const encoders = [
    (char) => JSON.stringify(char).slice(1, -1),
    (char) => JSON.stringify(char).slice(1, -1).replace("/", "\\/"),
    (char) => char.split("").map(escapeUnit).join(""),
    (char) => char.split("").map(escapeUnit).join("").toUpperCase().replaceAll("U", "u"),
  ];
  return `"${[...value].map((char) => pickItem(encoders, random)(char)).join("")}"`;
}

function serializeNumber({ sign, digits, exponent }, random) {
  const writtenExponent = random(2) && Math.abs(exponent) < 100 ? 0 : exponent + random(61) - 30;
  const shift = exponent - writtenExponent;
  const padded = "0".repeat(Math.max(0, -shift)) + digits + "0".repeat(Math.max(0, shift));
  const pointIndex = padded.length + Math.min(0, shift);
  const integer = padded.slice(0, pointIndex).replace(/^0+/, "") || "0";
  const fraction = padded.slice(pointIndex) + "0".repeat(random(3));
  const mantissa = sign + integer + (fraction && `.${fraction}`);
  if (writtenExponent === 0 && random(4)) return mantissa;
  const plus = writtenExponent >= 0 && random(2) ? "+" : "";
  return mantissa + pickItem("eE", random) + plus + writtenExponent;
}

/** Returns a copy of the tree with a minimal change to one of its values. */
export function changeOneValue(node, random) {
  const children = node.items ?? node.members;
  if (children?.length && random(4)) {
    const index = random(children.length);
    if (node.items) return { items: children.with(index, changeOneValue(children[index], random)) };
    const [name, value] = children[index];
    return { members: children.with(index, [name, changeOneValue(value, random)]) };
  }
  if (node.number) {
    const { sign, digits, exponent } = node.number;
    const changes = [
      { sign: sign ? "" : "-" },
      { digits: digits || "1", exponent: exponent + 1 },
      { digits: digits ? `${digits}${"0".repeat(30)}1` : "1", exponent: exponent - 31 },
    ];
    return { number: { ...node.number, ...pickItem(changes, random) } };
  }
  if ("string" in node) return { string: node.string + pickItem(" \0\u200b", random) };
  return node.literal ? { string: node.literal } : { items: [node] };
}
