// Bodies of 16 MB that are each a worst case for canonicalization.

import type { Body } from "../bodies.ts";

const SIZE = 16_000_000;
const FORM = "application/x-www-form-urlencoded";
const MULTIPART = "multipart/form-data; boundary=b";

function createBody(text: string, type = "application/json"): Body {
  return { type, bytes: new TextEncoder().encode(text) };
}

function repeatToSize(unit: string): string {
  return unit.repeat(SIZE / unit.length);
}

/** The numbers below `count`, in a deterministic pseudo-random order. */
function shuffleNumbers(count: number): number[] {
  const numbers = Array.from({ length: count }, (_, index) => index);
  let state = 1;
  for (let index = count - 1; index > 0; index--) {
    state = state * 48_271 % (2 ** 31 - 1);
    const otherIndex = state % (index + 1);
    [numbers[index], numbers[otherIndex]] = [numbers[otherIndex]!, numbers[index]!];
  }
  return numbers;
}

/** `count` distinct short names in pseudo-random order, each passed through `format`. */
function listNames(count: number, format: (name: string) => string): string[] {
  return shuffleNumbers(count).map((number) => format(number.toString(36)));
}

/** Members of eight bytes. There are too few names of three characters, so they repeat. */
function listShortMembers(count: number): string[] {
  const characters = Array.from({ length: 95 }, (_, index) => String.fromCharCode(32 + index))
    .filter((character) => !'"\\'.includes(character));
  const base = characters.length;
  return shuffleNumbers(count).map((number) => {
    const name = [1, base, base ** 2].map((unit) => characters[Math.floor(number / unit) % base]);
    return `"${name.join("")}":0`;
  });
}

function createObjectBody(count: number, prefix: string): Body {
  return createBody(`{${listNames(count, (name) => `"${prefix}${name}":0`)}}`);
}

export const WORST_CASE_BODIES: Record<string, () => Body> = {
  "two million short names": () => createBody(`{${listShortMembers(2_000_000)}}`),
  "1,750,000 distinct names": () => createObjectBody(1_750_000, ""),
  "names sharing 150 bytes": () => createObjectBody(100_000, "p".repeat(150)),
  "names sharing 1 MB": () => createObjectBody(16, "p".repeat(1_000_000)),
  "small objects": () => createBody(`[${repeatToSize('{"b":0,"a":0},')}0]`),
  "a string in 64 nested objects": () =>
    createBody(`${'{"b":'.repeat(64)}"${repeatToSize("x")}"${',"a":0}'.repeat(64)}`),
  "escapes": () => createBody(`"${repeatToSize("\\u00e9\\n\\ud800")}"`),
  "short numbers": () => createBody(`[${repeatToSize("1.5,")}0]`),
  "one number": () => createBody(`0.${repeatToSize("10")}`),
  "100,000 fields": () =>
    createBody(listNames(100_000, (name) => `${name}=${"%C3%A9".repeat(25)}`).join("&"), FORM),
  "tiny fields": () => createBody(repeatToSize("b&a&"), FORM),
  "100,000 parts": () =>
    createBody(`${`--b\r\n\r\n${"x".repeat(150)}\r\n`.repeat(100_000)}--b--`, MULTIPART),
  "empty lines": () => createBody(`--b\r\n${repeatToSize("\n")}\r\n--b--`, MULTIPART),
};
