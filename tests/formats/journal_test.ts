import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { decodeJournal, encodeEntry, hasValueEntry } from "../../formats/journal.ts";

const createValue = (name) => ({ kind: "value", name, text: "1", attempt: 1, time: 5 });
const createFailure = (name, index, details) => ({
  ...createValue(name),
  kind: "failure",
  index,
  ...details,
});
const roundTrip = (entries) => decodeJournal(entries.map(encodeEntry).join(""));

test("an entry of format version 3 has these bytes", () => {
  assert.equal(
    encodeEntry(createFailure("é", 0, { after: "a" })),
    '[3,"failure","\\u00e9","1",{"attempt":1,"time":5,"index":0,"after":"a"}]\n',
  );
});

test("entries of format version 3 may follow those of version 2", () => {
  const version2 = '["begun","a","1"]\n["value","a","secret",true]\n';
  assert.deepEqual(decodeJournal(version2 + encodeEntry(createValue("b"))), [
    { kind: "begun", name: "a", text: "1" },
    { kind: "value", name: "a", text: "secret", isEncrypted: true },
    createValue("b"),
  ]);
});

test("a failure is ordered behind the value that preceded its delivery", () => {
  const [a, b] = [createValue("a"), createValue("b")];
  const [first, second] = [createFailure("x", 0), createFailure("x", 1, { after: "a" })];
  assert.deepEqual(roundTrip([a, b, first, second]), [first, a, second, b]);
});

test("a step's compensation has entries beside its value", () => {
  const entries = ["compensable", "value", "compensated"]
    .map((kind) => ({ ...createValue("a"), kind }));
  assert.deepEqual(roundTrip(entries), entries);
});

test("property: resent entries change nothing, wherever they are appended", () => {
  const entries = [
    createFailure("a", 0),
    createFailure("a", 1),
    createValue("b"),
    createFailure("a", 2, { after: "b" }),
    createValue("a"),
  ];
  const resends = fc.array(fc.nat(), { minLength: entries.length, maxLength: entries.length });
  const property = fc.property(resends, (indexes) => {
    const appended = entries.flatMap((entry, at) => [entry, entries[indexes[at] % (at + 1)]]);
    assert.deepEqual(roundTrip(appended), entries);
  });
  fc.assert(property, { seed: 6 });
});

test("hasValueEntry matches neither a longer name nor an entry inside a value", () => {
  const text = encodeEntry({ ...createValue("ab"), text: encodeEntry(createValue("a")) });
  assert.deepEqual([hasValueEntry(text, "ab"), hasValueEntry(text, "a")], [true, false]);
});

test("a line that is not an entry is a SyntaxError", () => {
  const lines = ["7", "[]", '["failure","a",""]', '[3,"value","a",""]', '[4,"value","a","",{}]'];
  for (const line of lines) assert.throws(() => decodeJournal(`${line}\n`), SyntaxError, line);
});
